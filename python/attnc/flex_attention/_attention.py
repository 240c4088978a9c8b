"""`flex_attention`, in terms of `attnc.attention`."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as flex
from torch.nn.attention.flex_attention import AuxOutput, AuxRequest, BlockMask, FlexKernelOptions

from attnc._adapters.adapt import flash, new_lse
from attnc._attention.explain import Explanation, explain_call
from attnc._attention.mods import as_traced, record
from attnc._ir.types import REALS
from attnc._launch.operands import refuse, refuse_type, require_tensor
from attnc._mods import compose
from attnc._mods.recorder import Recording
from attnc._mods.trace import ScoreMod, Traced
from attnc.flex_attention._create import split_block_size
from attnc.flex_attention._states import find_states

_UNBOUNDED = (1 << 30, 1 << 30)
"""The size of the one block of a mask that suits any lengths."""


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: ScoreMod | Traced | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: FlexKernelOptions | None = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """As torch's, compiled: tensors are [B, H, tokens, D], and mods count queries from 0.

    Returns the output; with `return_lse` also the log-sum-exp, or with `return_aux` an AuxOutput.
    `kernel_options` are ignored.
    """
    _check_shapes(query, key, value, enable_gqa)
    if return_lse and return_aux is not None:
        refuse("return_aux", "None with 'return_lse'", return_aux)
    device = query.device
    if torch.is_autocast_enabled(device.type):
        dtype = torch.get_autocast_dtype(device.type)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    (sequences, _, queries, _), (rows, _, keys, _) = query.shape, key.shape
    q, first = query.transpose(1, 2), None if keys == queries else keys - queries

    options: dict[str, Any] = {"scale": scale}
    if score_mod is not None:
        score = compose.count_queries(record("score", score_mod, device), first)
        options["score_mod"] = as_traced("score", score)
    if block_mask is not None:
        options["mask_mod"] = as_traced("mask", _record_mask(block_mask, query, keys, first))
    if rows != sequences:
        options["rows"] = torch.zeros(sequences, dtype=torch.int32, device=device)
    lse = greatest = None
    if return_lse or (return_aux is not None and return_aux.lse):
        lse = new_lse(q)
        options["lse"] = lse.mT
    if return_aux is not None and return_aux.max_scores:
        greatest = new_lse(q)
        options["key_max"] = greatest.mT

    # As in torch, the output's dimensions have the order of the query's. Kernels take that of
    # [B, H, tokens, D] only where the tokens of all sequences are evenly spaced.
    has_outer_heads = query.stride(1) >= query.stride(2)
    if has_outer_heads and sequences == 1 and query.dtype in REALS:
        options["out"] = query.new_empty((*query.shape[:3], value.shape[3])).transpose(1, 2)
    out = flash(q, key.transpose(1, 2), value.transpose(1, 2), **options).transpose(1, 2)
    if has_outer_heads:
        out = out.contiguous()
    if out.dtype != query.dtype:
        out = out.to(query.dtype)
    if return_aux is not None:
        return out, AuxOutput(lse, greatest)
    return (out, lse) if return_lse else out


def explain(*args: Any, **kwargs: Any) -> Explanation:
    """As `attnc.explain`, for the arguments of `flex_attention`."""
    return explain_call(lambda: flex_attention(*args, **kwargs))


def _check_shapes(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> None:
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        if require_tensor(name, tensor).ndim != 4:
            refuse(name, "[sequences, heads, tokens, size]", f"shape {list(tensor.shape)}")
    (sequences, heads, _, _), (rows, kv_heads, _, _) = query.shape, key.shape
    if kv_heads != heads and not enable_gqa:
        refuse("key", f"{heads} heads like 'query', or else 'enable_gqa'", kv_heads)
    if rows != sequences and rows != 1:
        refuse("key", f"{sequences} sequences like 'query', or one for all", rows)


def _record_mask(mask: BlockMask, query: Tensor, keys: int, first: int | None) -> Recording:
    if not isinstance(mask, BlockMask):
        refuse_type("block_mask", "a BlockMask", mask)
    if mask.mask_mod is flex._sliced_mask_mod_error:
        refuse("block_mask", "a 'mask_mod' to be set after slicing it", "none")
    if mask.kv_indices.device != query.device:
        got = f"one on {mask.kv_indices.device}"
        refuse("block_mask", f"a mask on {query.device}, like 'query'", got)
    (sequences, heads, queries, _), size = query.shape, split_block_size(mask.BLOCK_SIZE)
    if size != _UNBOUNDED and tuple(mask.seq_lengths) != (queries, keys):
        refuse("block_mask", f"'seq_lengths' of {(queries, keys)}", mask.seq_lengths)

    states = find_states(mask, -(-keys // size[1]))
    batch, mask_heads, rows, _ = states.shape
    if (batch != 1 and batch < sequences) or (mask_heads != 1 and mask_heads < heads):
        expected = f"lists for 1 or {sequences} sequences, and for 1 or {heads} heads"
        refuse("block_mask", expected, f"{batch} and {mask_heads}")
    if rows * size[0] < queries:
        refuse("block_mask", f"rows for {queries} queries", f"{rows} of {size[0]} each")

    kinds: Literal["whole", "partial", "both"] = "both"
    if mask.mask_mod is flex.noop_mask:
        kinds = "whole"
    elif mask.full_kv_num_blocks is None:
        kinds = "partial"
    recording = compose.count_queries(record("mask", mask.mask_mod, query.device), first)
    spans = (True if batch > 1 else False, True if mask_heads > 1 else False)  # noqa: SIM210
    return compose.in_blocks(recording, states, size, spans, kinds=kinds)
