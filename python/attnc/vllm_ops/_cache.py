"""The ops that write, copy and merge."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from attnc import cache
from attnc._adapters.adapt import quantise_into, scale_of, unsupported
from attnc._launch.operands import refuse
from attnc._launch.replay import replayed
from attnc.vllm_ops._formats import Scale, legacy_pools, scales_of, typed

BlockMapping = Tensor | Mapping[int, int] | Mapping[int, Sequence[int]]


@replayed()
def reshape_and_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str = "auto",
    k_scale: Scale = None,
    v_scale: Scale = None,
    interleaved_v: bool = False,
    *,
    kv_scale: Scale = None,
) -> None:
    """Writes tokens [T, Hk, D] into caches laid out for `paged_attention_v1`.

    A lone scale serves keys and values. A negative slot is skipped.
    """
    unsupported("that layout is ROCm's", interleaved_v=interleaved_v)
    if kv_scale is not None:
        unsupported("'kv_scale' is given too", k_scale=k_scale, v_scale=v_scale)
        k_scale = kv_scale
    keys, values = legacy_pools(key_cache, value_cache, kv_cache_dtype)
    k_scale, v_scale = scales_of(keys, values, k_scale, v_scale)
    cache.write(key, value, keys, values, slot_mapping, k_scale=k_scale, v_scale=v_scale)


@replayed()
def reshape_and_cache_flash(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str = "auto",
    k_scale: Scale = None,
    v_scale: Scale = None,
) -> None:
    """As `reshape_and_cache`, for caches [blocks, block, Hk, D] with any strides."""
    keys, values = typed(key_cache, kv_cache_dtype), typed(value_cache, kv_cache_dtype)
    k_scale, v_scale = scales_of(keys, values, k_scale, v_scale)
    cache.write(key, value, keys, values, slot_mapping, k_scale=k_scale, v_scale=v_scale)


@replayed()
def concat_and_cache_mla(
    kv_c: Tensor,
    k_pe: Tensor,
    kv_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str = "auto",
    scale: Scale = None,
    skip_scale: bool = False,
) -> None:
    """Writes each token's `kv_c` and then its `k_pe` into a cache [blocks, block, size]."""
    rows = typed(kv_cache, kv_cache_dtype)
    cache.write_mla(
        kv_c, k_pe, rows, slot_mapping, scale=None if skip_scale else scale_of(rows, scale)
    )


def _pairs(block_mapping: BlockMapping, device: torch.device | str) -> Tensor:
    if isinstance(block_mapping, Tensor):
        return block_mapping.to(device)
    pairs = [
        (source, target)
        for source, targets in block_mapping.items()
        for target in (targets if isinstance(targets, Sequence) else (targets,))
    ]
    return torch.tensor(pairs, dtype=torch.int64, device=device).view(-1, 2)


def copy_blocks(
    key_caches: Sequence[Tensor], value_caches: Sequence[Tensor], block_mapping: BlockMapping
) -> None:
    """Copies blocks in every layer. The mapping is [n, 2], or a dict from sources to targets."""
    copy_blocks_mla([*key_caches, *value_caches], block_mapping)


def copy_blocks_mla(kv_caches: Sequence[Tensor], block_mapping: BlockMapping) -> None:
    if kv_caches:
        cache.copy_blocks(kv_caches, _pairs(block_mapping, kv_caches[0].device))


def swap_blocks(
    src: Tensor,
    dst: Tensor,
    block_size_in_bytes: int | BlockMapping | None = None,
    block_mapping: BlockMapping | None = None,
) -> None:
    """Copies blocks between caches, on one device or two. Old releases pass no block size."""
    if isinstance(block_size_in_bytes, int):
        src = _byte_blocks("src", src, block_size_in_bytes)
        dst = _byte_blocks("dst", dst, block_size_in_bytes)
    elif block_mapping is None:
        block_mapping = block_size_in_bytes
    elif block_size_in_bytes is not None:
        refuse("block_size_in_bytes", "an int", type(block_size_in_bytes).__name__)
    if block_mapping is None:
        raise TypeError("swap_blocks() needs a 'block_mapping'")
    cache.swap_blocks([src], [dst], _pairs(block_mapping, "cpu"))


def _byte_blocks(name: str, blocks: Tensor, size: int) -> Tensor:
    """vLLM addresses the memory as blocks of `size` bytes, whatever its shape."""
    by_stride = blocks.permute(sorted(range(blocks.ndim), key=blocks.stride, reverse=True))
    if size < 1 or not by_stride.is_contiguous() or blocks.nbytes % size:
        got = f"shape {list(blocks.shape)} and strides {list(blocks.stride())}"
        refuse(name, f"dense blocks of {size} bytes", got)
    return by_stride.view(-1).view(torch.uint8).view(-1, size)


def merge_attn_states(
    output: Tensor,
    prefix_output: Tensor,
    prefix_lse: Tensor,
    suffix_output: Tensor,
    suffix_lse: Tensor,
    output_lse: Tensor | None = None,
    prefill_tokens_with_context: int | None = None,
    output_scale: Tensor | None = None,
) -> None:
    """Merges attention over two sets of keys: outputs [T, H, D] with LSEs [H, T].

    An LSE of either infinity marks an empty side. Tokens from `prefill_tokens_with_context` on
    have no prefix. With `output_scale`, `output` is FP8.
    """
    merged = output if output_scale is None else torch.empty_like(suffix_output)
    count = len(output) if prefill_tokens_with_context is None else prefill_tokens_with_context
    cache.merge_states(
        prefix_output[:count],
        prefix_lse.T[:count],
        suffix_output[:count],
        suffix_lse.T[:count],
        out=merged[:count],
        out_lse=None if output_lse is None else output_lse.T[:count],
    )
    if count < len(output):
        merged[count:] = suffix_output[count:]
        if output_lse is not None:
            output_lse[:, count:] = suffix_lse[:, count:]
    if output_scale is not None:
        quantise_into(output, merged, output_scale)
