"""The devices that can run a bundle."""

from dataclasses import dataclass

import torch

from attnc._runtime import native


@dataclass(frozen=True)
class Device:
    name: str
    """'cuda:N', 'cpu' or 'emulator'."""
    description: str
    memory: torch.device
    """Where its tensors must live."""
    processors: int
    """A GPU's SMs, or the CPU's threads."""


def describe(pointer: object) -> Device:
    info = native.read(pointer)
    on_gpu = info.memory_type == native.MEMORY_CUDA
    memory = torch.device("cuda", info.memory_index) if on_gpu else torch.device("cpu")
    return Device(info.name, info.description, memory, info.processors)


def devices() -> list[Device]:
    """The devices present, fastest first."""
    found: list[Device] = []
    with native.no_fork:
        while info := native.runtime().attn_device_at(len(found)):
            found.append(describe(info))
    return found
