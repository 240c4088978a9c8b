import pytest

from harness import Backend


@pytest.fixture(params=["sm_80", "sm_90a"])
def emulator(request):
    return Backend("emulator", request.param)
