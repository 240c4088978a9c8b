"""Runs SGLang's classes, on CPU tensors if there is no GPU. See scripts/test-sglang.sh."""

import sys
from pathlib import Path

import pytest
import torch
from sglang.srt.plugins import load_plugins

sys.path.append(str(Path(__file__).parents[1] / "python"))
load_plugins()


@pytest.fixture
def device():
    with torch.no_grad():
        yield "cuda" if torch.cuda.is_available() else "cpu"
