"""The devices that can run a bundle."""

from dataclasses import dataclass

import torch

from attnc import _native


@dataclass(frozen=True)
class Device:
    name: str
    """'cuda:N', 'cpu' or 'emulator'."""
    description: str
    memory: torch.device
    """Where its tensors must live."""
    processors: int
    """Streaming multiprocessors, or CPU threads."""


def describe(info: _native.DeviceInfo) -> Device:
    on_gpu = info.memory_type == _native.MEMORY_CUDA
    return Device(
        name=_native.text(info.name),
        description=_native.text(info.description),
        memory=torch.device("cuda", info.memory_index) if on_gpu else torch.device("cpu"),
        processors=info.processors,
    )


def devices() -> list[Device]:
    """The devices present, fastest first."""
    found: list[Device] = []
    with _native.no_fork:
        while info := _native.runtime().attn_device_at(len(found)):
            found.append(describe(info.contents))
    return found
