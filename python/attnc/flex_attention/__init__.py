"""Stands in for `torch.nn.attention.flex_attention`, forward only. Its classes are torch's own."""

from torch.nn.attention.flex_attention import (
    _DEFAULT_SPARSE_BLOCK_SIZE,  # noqa: F401
    AuxOutput,
    AuxRequest,
    BlockMask,
    FlexKernelOptions,
    _identity,  # noqa: F401
    _mask_mod_signature,  # noqa: F401
    _score_mod_signature,  # noqa: F401
    and_masks,
    create_mask,
    noop_mask,
    or_masks,
)

from attnc.flex_attention._attention import explain, flex_attention
from attnc.flex_attention._create import create_block_mask

__all__ = [
    "AuxOutput",
    "AuxRequest",
    "BlockMask",
    "FlexKernelOptions",
    "and_masks",
    "create_block_mask",
    "create_mask",
    "explain",
    "flex_attention",
    "noop_mask",
    "or_masks",
]
