"""vLLM's names for cache types, and its old cache layouts."""

import torch
from torch import Tensor

from attnc._adapters.adapt import scale_of
from attnc._launch.operands import refuse

Scale = Tensor | float | None

PLAIN = ("auto", "float16", "bfloat16")
QUANTISED = {
    "fp8": torch.float8_e4m3fn,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
}


def typed(cache: Tensor, kv_cache_dtype: str) -> Tensor:
    """vLLM keeps FP8 caches as bytes."""
    if kv_cache_dtype in PLAIN:
        return cache
    if kv_cache_dtype not in QUANTISED:
        refuse("kv_cache_dtype", f"one of {', '.join((*PLAIN, *QUANTISED))}", kv_cache_dtype)
    if cache.element_size() != 1:
        refuse("kv_cache_dtype", f"'auto' for a cache of {cache.dtype}", f"'{kv_cache_dtype}'")
    return cache.view(QUANTISED[kv_cache_dtype])


def scales_of(keys: Tensor, values: Tensor, k_scale: Scale, v_scale: Scale) -> tuple[Scale, Scale]:
    """A lone scale serves keys and values."""
    return scale_of(keys, k_scale), scale_of(values, k_scale if v_scale is None else v_scale)


def legacy_pools(key_cache: Tensor, value_cache: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """Views [pages, page, heads, ...] of caches whose heads come before their tokens."""
    if key_cache.ndim not in (4, 5) or value_cache.ndim != 4:
        refuse(
            "key_cache",
            "[blocks, heads, size / x, block, x] with values [blocks, heads, size, block], "
            "or both [blocks, heads, block, size]",
            f"shapes {list(key_cache.shape)} and {list(value_cache.shape)}",
        )
    keys, values = typed(key_cache, name), typed(value_cache, name)
    if keys.ndim == 4:
        return keys.transpose(1, 2), values.transpose(1, 2)
    return keys.permute(0, 3, 1, 2, 4), values.permute(0, 3, 1, 2)
