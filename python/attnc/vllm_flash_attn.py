"""Stands in for `vllm.vllm_flash_attn`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnc._adapters import adapt
from attnc._adapters.shards import Shard
from attnc._launch.operands import refuse
from attnc._launch.replay import replayed

__all__ = [
    "fa_version_unsupported_reason",
    "flash_attn_varlen_func",
    "get_scheduler_metadata",
    "is_fa_version_supported",
]

DEFAULT_FA_VERSION = 2


def _check_version(fa_version: int) -> None:
    if fa_version not in (2, 3, 4):
        refuse("fa_version", "2, 3 or 4", fa_version)


def fa_version_unsupported_reason(fa_version: int) -> str | None:
    _check_version(fa_version)
    return "attnc does not run FlashAttention-4's CuTe mask_mod" if fa_version == 4 else None


def is_fa_version_supported(fa_version: int) -> bool:
    return fa_version_unsupported_reason(fa_version) is None


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Tensor,
    qkv_dtype: torch.dtype = torch.bfloat16,
    headdim_v: int | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_size: int | None = None,
    max_seqlen_k_new: int = 0,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    has_softcap: bool = False,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Tensor:
    """An empty tensor: attnc's kernels divide their work themselves, on the device."""
    return torch.empty(0, dtype=torch.int32, device=cache_seqlens.device)


@replayed(hints=["max_seqlen_k", "scheduler_metadata"])
def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    max_seqlen_q: int | Tensor,
    cu_seqlens_q: Tensor,
    max_seqlen_k: int | Tensor,
    cu_seqlens_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    q_v: Tensor | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | None = None,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    return_softmax_lse: bool = False,
    out: Tensor | None = None,
    scheduler_metadata: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    num_splits: int = 0,
    output_scale: Tensor | None = None,
    fa_version: int = DEFAULT_FA_VERSION,
    s_aux: Tensor | None = None,
    cp_world_size: int = 1,
    cp_rank: int = 0,
    cp_tot_seqused_k: Tensor | None = None,
    mask_mod: object = None,
    block_sparse_tensors: object = None,
    aux_tensors: object = None,
    aux_tensor_leading_dims: object = None,
    dynamic_causal: Tensor | None = None,
    gather_kv_indices: Tensor | None = None,
    gather_kv_valid_length: Tensor | None = None,
) -> Any:
    """Returns the output [T, H, D], and with `return_softmax_lse` also the LSE [H, T].

    Every feature works under every `fa_version`, which only selects the LSE of a query that sees
    no key: +inf under 2, else -inf. `num_splits=1` makes results independent of the batch.
    """
    # One test keeps the usual call cheap.
    if (
        dropout_p
        or return_attn_probs
        or fa_version not in (2, 3, 4)
        or not (mask_mod is block_sparse_tensors is aux_tensors is aux_tensor_leading_dims is None)
        or not (output_scale is gather_kv_indices is gather_kv_valid_length is None)
    ):
        _check_version(fa_version)
        adapt.unsupported("attnc is for inference", dropout_p=dropout_p)
        adapt.unsupported("probabilities are never stored", return_attn_probs=return_attn_probs)
        adapt.unsupported(
            "it is FlashAttention-4's own",
            mask_mod=mask_mod,
            block_sparse_tensors=block_sparse_tensors,
            aux_tensors=aux_tensors,
            aux_tensor_leading_dims=aux_tensor_leading_dims,
            output_scale=output_scale,
            gather_kv_indices=gather_kv_indices,
            gather_kv_valid_length=gather_kv_valid_length,
        )

    options: dict[str, Any]
    if block_table is not None:
        if seqused_k is None or cu_seqlens_k is not None:
            refuse("block_table", "'seqused_k' and no 'cu_seqlens_k' with it", "otherwise")
        options = {"page_table": block_table, "lengths": seqused_k}
    elif seqused_k is None:
        if cu_seqlens_k is None:
            refuse("cu_seqlens_k", "a tensor, as 'seqused_k' is None", None)
        options = {"k_starts": cu_seqlens_k}
    elif cu_seqlens_k is None:
        options = {"lengths": seqused_k}
    else:
        options, k, v = {**adapt.used_keys(cu_seqlens_k, seqused_k)}, k[None], v[None]

    if cp_world_size != 1:
        if seqused_k is None or cp_tot_seqused_k is None:
            refuse("cp_world_size", "'seqused_k' and 'cp_tot_seqused_k' with it", None)
        if not 0 <= cp_rank < cp_world_size:
            refuse("cp_rank", f"a number below cp_world_size, {cp_world_size}", cp_rank)
        adapt.unsupported(
            "the keys are sharded, as cp_world_size is not 1",
            window_size=window_size is not None and max(window_size) >= 0,
            alibi_slopes=alibi_slopes,
            dynamic_causal=dynamic_causal,
        )
        if causal:
            shard = Shard(cp_rank, cp_world_size, 1, cp_tot_seqused_k)
            options["mask_mod"] = shard.causal_mask(seqused_k)
        causal = False

    lse = adapt.new_lse(q) if return_softmax_lse else None
    out = adapt.flash(
        q, k, v, q_v, q_descale, k_descale, v_descale,
        scale=q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale,
        out=out,
        lse=None if lse is None else lse.mT,
        q_starts=cu_seqlens_q,
        max_queries=max_seqlen_q,
        causal=causal if dynamic_causal is None else dynamic_causal,
        window=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        sinks=s_aux,
        invariant=num_splits == 1,
        **options,
    )  # fmt: skip
    if lse is None:
        return out
    return out, adapt.mark_empty_rows(lse) if fa_version == 2 else lse
