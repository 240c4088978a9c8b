"""vLLM's NVFP4 pages: the keys' codes, their scales, the values' codes, and their scales."""

import functools

from torch import Tensor

from attnc import records
from attnc._launch.operands import refuse

NAME = "nvfp4"

get_record = functools.cache(records.nvfp4)


def split(kv_cache: Tensor) -> tuple[Tensor, Tensor]:
    """The records of keys and of values in a cache [blocks, 2 * Hk, block, bytes]."""
    blocks, slots, block, size = kv_cache.shape
    if kv_cache[:1].is_contiguous():
        keys, values = kv_cache.transpose(1, 2).chunk(2, 2)
        return keys, values
    rows = kv_cache.transpose(1, 2)
    if not rows[:1].is_contiguous():
        refuse("kv_cache", f"dense pages in {NAME}", f"strides {kv_cache.stride()}")
    keys, values = rows.view(blocks, 2, block, slots // 2, size).unbind(1)
    return keys, values
