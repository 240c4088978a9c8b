"""`unified_attention`, the entry point of vLLM's Triton kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnc._adapters.adapt import quantise_into, scale_of, unsupported
from attnc._attention.api import attention
from attnc._launch.operands import refuse
from attnc._launch.replay import replayed
from attnc._mods.trace import MaskMod, ScoreMod

# Values of vLLM's KVQuantMode.
_PER_TENSOR_MODES = (0, 1)
_PER_TOKEN_MODES = (2, 3)


@replayed(hints=["max_seqlen_k", "softmax_segm_output", "softmax_segm_max", "softmax_segm_expsum"])
def unified_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    seqused_k: Tensor,
    max_seqlen_k: int,
    softmax_scale: float,
    causal: bool | Tensor,
    window_size: Sequence[int],
    block_table: Tensor,
    softcap: float,
    q_descale: Tensor | None,
    k_descale: Tensor | None,
    v_descale: Tensor | None,
    seq_threshold_3D: int | None = None,
    num_par_softmax_segments: int | None = None,
    softmax_segm_output: Tensor | None = None,
    softmax_segm_max: Tensor | None = None,
    softmax_segm_expsum: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    output_scale: Tensor | None = None,
    qq_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    mm_prefix_range: Tensor | None = None,
    rswa_prefix_lens: Tensor | None = None,
    rswa_window: int | None = None,
    use_alibi_sqrt: bool = False,
    kv_quant_mode: int = 0,
    k_scale_cache: Tensor | None = None,
    v_scale_cache: Tensor | None = None,
    chunk_lookback: int = -1,
    use_td: bool = False,
    mm_prefix_clamp_sliding_window: bool = False,
    window_aware_segments: bool = True,
) -> None:
    """Attention of q [T, H, D] over caches [blocks, block, Hk, D], into `out`.

    `causal` may be False, or a tensor with a flag for each sequence. As in vLLM, the window
    reaches `window_size[0]` keys to the left, and as far to the right unless it is causal.
    """
    options: dict[str, Any] = {}
    if kv_quant_mode in _PER_TOKEN_MODES:
        if k_scale_cache is None or v_scale_cache is None:
            refuse("kv_quant_mode", "'k_scale_cache' and 'v_scale_cache' with it", None)
        # vLLM keeps each scale in four more columns of its head.
        k, v = k[..., : q.shape[-1]], v[..., : out.shape[-1]]
        options = {"k_token_scales": k_scale_cache, "v_token_scales": v_scale_cache}
    elif kv_quant_mode in _PER_TENSOR_MODES:
        unsupported(
            "'kv_quant_mode' has no scales for each token",
            k_scale_cache=k_scale_cache,
            v_scale_cache=v_scale_cache,
        )
        options = {"k_scale": scale_of(k, k_descale), "v_scale": scale_of(v, v_descale)}
    else:
        refuse("kv_quant_mode", "no quantisation, or one of 8 bits", repr(kv_quant_mode))

    left = window_size[0]
    has_rswa = rswa_prefix_lens is not None and rswa_window is not None
    limit: MaskMod | None = None
    if left >= 0 and chunk_lookback >= 0:
        unsupported("'chunk_lookback' is given too", rswa_window=has_rswa)
        limit = _chunks(left + 1, chunk_lookback)
    elif rswa_prefix_lens is not None and rswa_window is not None:
        limit = _prefix_and_window(rswa_prefix_lens, rswa_window)
    window = left if limit is None else -1
    if mm_prefix_range is None:
        options |= {"causal": causal, "window": (window, window), "mask_mod": limit}
    else:
        reach = left if mm_prefix_clamp_sliding_window else -1
        options["mask_mod"] = _with_ranges(causal, window, limit, mm_prefix_range, reach)

    if alibi_slopes is not None:
        # With only earlier keys and no sink, vLLM's bias is the usual one plus a constant.
        if causal is True and sinks is None and mm_prefix_range is None and not use_alibi_sqrt:
            options["alibi_slopes"] = alibi_slopes
        else:
            options["score_mod"] = _alibi(alibi_slopes, use_alibi_sqrt, cu_seqlens_q, seqused_k)

    result = attention(
        q,
        k,
        v,
        scale=softmax_scale,
        out=out if output_scale is None else None,
        q_starts=cu_seqlens_q,
        max_queries=max_seqlen_q,
        page_table=block_table,
        lengths=seqused_k,
        q_scale=scale_of(q, q_descale),
        softcap=softcap,
        tree_bias=qq_bias,
        sinks=sinks,
        **options,
    )
    if output_scale is not None:
        quantise_into(out, result, output_scale)


def _chunks(window: int, lookback: int) -> MaskMod:
    size = window // (lookback + 1)
    if size == 0:
        refuse("chunk_lookback", f"fewer chunks than the window's {window} keys", lookback)
    return lambda seq, head, qpos, kpos: kpos >= qpos // size * size - lookback * size


def _prefix_and_window(prefixes: Tensor, window: int) -> MaskMod:
    return lambda seq, head, qpos, kpos: (kpos < prefixes[seq]) | (qpos - kpos < window)


def _with_ranges(
    causal: bool | Tensor, window: int, limit: MaskMod | None, ranges: Tensor, reach: int
) -> MaskMod:
    """Tokens of one of the inclusive `ranges` also see each other, `reach` keys back at most."""
    if ranges.ndim != 3 or ranges.shape[2] != 2:
        refuse("mm_prefix_range", "shape [sequences, ranges, 2]", list(ranges.shape))

    def mask(seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
        visible = (kpos <= qpos) | (causal[seq] == 0 if isinstance(causal, Tensor) else not causal)
        if window >= 0:
            visible &= abs(qpos - kpos) <= window
        if limit is not None:
            visible &= limit(seq, head, qpos, kpos)
        low, high = torch.minimum(qpos, kpos), torch.maximum(qpos, kpos)
        for index in range(ranges.shape[1]):
            first, last = ranges[seq, index, 0], ranges[seq, index, 1]
            together = (first < last) & (first <= low) & (high <= last)
            visible |= together if reach < 0 else together & (qpos - kpos <= reach)
        return visible

    return mask


def _alibi(slopes: Tensor, sqrt: bool, q_starts: Tensor, lengths: Tensor) -> ScoreMod:
    def score(s: Any, seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
        if sqrt:
            return s - slopes[head] * torch.sqrt(torch.relu(qpos - kpos).float())
        context = lengths[seq] - (q_starts[seq + 1] - q_starts[seq])
        return s + slopes[head] * (kpos - context)

    return score
