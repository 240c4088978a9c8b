"""How MLIR spells the types of the programs that the package writes."""

from collections.abc import Sequence

import torch

ELEMENTS = {
    torch.bool: "i8",
    torch.uint8: "i8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e5m2: "f8E5M2",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
}

INT_LIST = "memref<?xi32>"


def buffer_type(shape: Sequence[object], element: str, unit: int | None = -1) -> str:
    """Dimension `unit`, if any, is dense, and the other strides are free."""
    strides = ["?"] * len(shape)
    if unit is not None:
        strides[unit] = "1"
    return f"memref<{'x'.join(map(str, shape))}x{element}, strided<[{', '.join(strides)}]>>"


def strided(element: str, rank: int) -> str:
    """The type of a buffer with any shape and strides."""
    return buffer_type(["?"] * rank, element, None) if rank else f"memref<{element}>"
