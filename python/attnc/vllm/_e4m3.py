"""Stands in for those Triton kernels of DeepSeek V3.2 that need e4m3, which sm_89 brought.

vLLM rounds the scales of FP8 values up to powers of two. attnc does not: their readers take any.
Nothing here needs vLLM.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from attnc import cache, records
from attnc._adapters import adapt
from attnc.vllm._sparse import write_latent
from attnc.vllm_ops._formats import PLAIN

# Among the positional arguments of vLLM's `fused_norm_rope`.
_INDEX_KEYS = 9


def _as_rotary(cos_sin: Tensor, is_interleaved: bool) -> cache.Rotary:
    cos, sin = cos_sin.chunk(2, -1)
    return cache.Rotary(cos, sin, is_interleaved)


def fused_indexer_q_rope_quant(
    positions: Tensor,
    q: Tensor,
    cos_sin_cache: Tensor,
    weights: Tensor,
    softmax_scale: float,
    head_scale: float,
    is_neox: bool,
) -> tuple[Tensor, Tensor]:
    """Returns the rotated queries [T, H, D] in FP8, and weights [T, H] that have their scales."""
    codes = q.new_empty(q.shape, dtype=torch.float8_e4m3fn)
    scales = q.new_empty(q.shape[:2], dtype=torch.float32)
    # The results are a cache with a page for each token.
    cache.write(
        q,
        None,
        codes[:, None],
        None,
        torch.arange(len(q), device=q.device),
        k_token_scales=scales[:, None],
        rotary=_as_rotary(cos_sin_cache, not is_neox),
        positions=positions,
    )
    return codes, scales.mul_(weights).mul_(softmax_scale * head_scale)


def fused_q(
    positions: Tensor,
    q_pe: Tensor,
    q_pe_cos_sin_cache: Tensor,
    index_q: Tensor,
    index_q_cos_sin_cache: Tensor,
    ql_nope: Tensor,
    q_scale: Tensor,
    index_weights: Tensor,
    index_weights_softmax_scale: float,
    index_weights_head_scale: float,
    has_indexer: bool = True,
    index_rope_interleave: bool = False,
    quantize_mqa: bool = True,
) -> tuple[Tensor | None, Tensor | None, Tensor]:
    """Returns the indexer's queries and weights, and the rotated part of attention's queries."""
    adapt.unsupported("attnc's queries keep their 16 bits", quantize_mqa=quantize_mqa)
    rotated = cache.rotate(q_pe, _as_rotary(q_pe_cos_sin_cache, True), positions)
    if not has_indexer:
        return None, None, rotated
    factors = (index_weights_softmax_scale, index_weights_head_scale)
    codes, weights = fused_indexer_q_rope_quant(
        positions,
        index_q,
        index_q_cos_sin_cache,
        index_weights,
        *factors,
        not index_rope_interleave,
    )
    return codes, weights, rotated


def write_index_keys(keys: Tensor, kv_cache: Tensor, slots: Tensor) -> None:
    cache.write_records(keys, kv_cache, slots, records.INDEXER)


def write_fp8_apart(fused_norm_rope: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """vLLM's kernel has no FP8 in it unless it is given such a cache."""

    @functools.wraps(fused_norm_rope)
    def normalise_and_write(*args: Any, **options: Any) -> Tensor:
        adapt.unsupported("that is ROCm's", shuffled=options.get("indexer_cache_shuffled"))
        index_cache, latent_cache = options.pop("indexer_k_cache", None), None
        if (kind := options.get("mla_kv_cache_dtype", "auto")) not in PLAIN:
            latent_cache, options["mla_kv_cache_dtype"] = options.pop("mla_kv_cache", None), "auto"
        if index_cache is not None:
            # In 16 bits they would be rounded twice.
            options["index_k_out"] = torch.empty_like(args[_INDEX_KEYS], dtype=torch.float32)
        queries = fused_norm_rope(*args, **options)

        if index_cache is not None:
            write_index_keys(options["index_k_out"], index_cache, options["indexer_slot_mapping"])
        if latent_cache is not None:
            token, slots = (options["kv_c_out"], options["k_pe_out"]), options["slot_mapping"]
            scale = None if options["skip_scale"] else options["mla_k_scale"]
            write_latent(*token, latent_cache, slots, kind, scale)
        return queries

    return normalise_and_write


def pack_as_bytes(pack: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For `pack_seq_triton`, which pads the queries of requests to one number."""

    @functools.wraps(pack)
    def pack_any(x: Tensor, lengths: Tensor, *args: Any, **options: Any) -> Tensor:
        if x.dtype != torch.float8_e4m3fn:
            return pack(x, lengths, *args, **options)
        return pack(x.view(torch.uint8), lengths, pad_value=0).view(x.dtype)

    return pack_any
