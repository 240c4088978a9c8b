"""Runs every test that takes `backend` on each device and target under test."""

import os

import pytest
import torch
from calls import using

import attnc
from harness import Backend
from harness.backend import native_target
from harness.compiler import cache_directory

KINDS = ("cpu", "emulator", "cuda")


def pytest_addoption(parser):
    parser.addoption(
        "--device", action="append", choices=KINDS, help="repeatable; default: all that are present"
    )
    parser.addoption(
        "--target",
        action="append",
        help="a GPU target, repeatable; default: the GPU's own, and sm_80 and sm_90a emulated",
    )


def pytest_configure(config):
    if "ATTN_CACHE_DIR" not in os.environ:
        attnc.kernels.configure(cache_dir=cache_directory())
    if "PYTEST_XDIST_WORKER" in os.environ:
        torch.set_num_threads(1)


def backends(config):
    kinds = config.getoption("device")
    if not kinds:
        present = {device.name.partition(":")[0] for device in attnc.devices()}
        if not torch.cuda.is_available():
            present.discard("cuda")
        kinds = [kind for kind in KINDS if kind in present]
    for kind in kinds:
        if kind == "cpu":
            yield Backend("cpu", "cpu")
            continue
        targets = config.getoption("target")
        for target in targets or ([native_target()] if kind == "cuda" else ["sm_80", "sm_90a"]):
            yield Backend(kind, target)


@pytest.fixture
def device(backend, monkeypatch):
    """Where tensors go for `backend` to run the calls that the package compiles for itself."""
    if backend.kind == "emulator" and "ATTN_PTXAS" not in os.environ:
        # It reads only the PTX. The release checks assemble these kernels too.
        monkeypatch.setenv("ATTN_PTXAS", "none")
    torch.manual_seed(0)
    with using(backend):
        yield backend.memory


@pytest.fixture
def unchecked(monkeypatch):
    """Calls on CPU tensors go unchecked, and repeat only their launch, as those on a GPU do."""
    monkeypatch.setattr("attnc._launch.plan._CHECKED_DEVICES", ())
    with attnc.kernels.configure():
        yield


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", list(backends(metafunc.config)), ids=str)


def pytest_itemcollected(item):
    backend = getattr(item, "callspec", None) and item.callspec.params.get("backend")
    is_other_target = backend and backend.kind == "emulator" and backend.target != "sm_90a"
    if is_other_target and item.get_closest_marker("sweep"):
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    def applies(item):
        marker = item.get_closest_marker("devices")
        backend = marker and item.callspec.params["backend"]
        if not marker or backend.kind in marker.args:
            return True
        return backend.kind == "emulator" and backend.target in marker.args

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
