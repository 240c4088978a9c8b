"""The element types, and how MLIR spells the types of the programs that the package writes."""

from collections.abc import Sequence

import torch

# Each with its name in the package's programs, if they take it, and its code in DLPack.
_ELEMENT_TYPES = (
    (torch.bool, "i8", 6),
    (torch.uint8, "i8", 1),
    (torch.int8, "i8", 0),
    (torch.int16, "i16", 0),
    (torch.int32, "i32", 0),
    (torch.int64, "i64", 0),
    (torch.float8_e4m3fn, "f8E4M3FN", 10),
    (torch.float8_e5m2, "f8E5M2", 12),
    (torch.float16, "f16", 2),
    (torch.bfloat16, "bf16", 4),
    (torch.float32, "f32", 2),
    (torch.float64, None, 2),
)

ELEMENTS = {dtype: name for dtype, name, _ in _ELEMENT_TYPES if name}
BY_CODE_AND_BITS = {(code, 8 * dtype.itemsize): dtype for dtype, _, code in _ELEMENT_TYPES}
REALS = tuple(dtype for dtype in ELEMENTS if dtype.is_floating_point and dtype.itemsize > 1)
FP8 = tuple(dtype for dtype in ELEMENTS if dtype.is_floating_point and dtype.itemsize == 1)
BYTES = (*FP8, torch.int8)
"""Those of a quantised cache."""

INT_LIST = "memref<?xi32>"

PLAN_COLUMNS = 16
PLAN = f"memref<?x{PLAN_COLUMNS}xi32>"
"""What `attn.plan_prefixes` writes."""


def buffer_type(shape: Sequence[object], element: str, unit: int | None = -1) -> str:
    """Dimension `unit`, if any, is dense, and the other strides are free."""
    strides = ["?"] * len(shape)
    if unit is not None:
        strides[unit] = "1"
    return f"memref<{'x'.join(map(str, shape))}x{element}, strided<[{', '.join(strides)}]>>"


def strided(element: str, rank: int) -> str:
    """The type of a buffer with any shape and strides."""
    return buffer_type(["?"] * rank, element, None) if rank else f"memref<{element}>"
