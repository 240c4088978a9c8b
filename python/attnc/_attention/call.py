"""The arguments of `attention` but its mods, flat: each is a tensor, a number or None."""

from typing import NamedTuple

from torch import Tensor


class Call(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor | None
    out: Tensor | None
    lse: Tensor | None
    scale: float | None
    q_starts: Tensor | None
    max_queries: int | None
    lengths: Tensor | None
    page_table: Tensor | None
    page_starts: Tensor | None
    last_page: Tensor | None
    k_starts: Tensor | None
    rows: Tensor | None
    left_padding: Tensor | None
    v_head_size: int | None
    kv_head_map: Tensor | None
    q_scale: Tensor | None
    k_scale: Tensor | None
    v_scale: Tensor | None
    k_token_scales: Tensor | None
    v_token_scales: Tensor | None
    causal: bool
    causal_each: Tensor | None
    left: int
    right: int
    chunk: int | None
    mask: Tensor | None
    tree_mask: Tensor | None
    bit_mask: Tensor | None
    bit_mask_starts: Tensor | None
    block_mask: Tensor | None
    block_rows: int
    block_columns: int
    softcap: float | None
    alibi_slopes: Tensor | None
    bias: Tensor | None
    tree_bias: Tensor | None
    sinks: Tensor | None
    invariant: bool
    partial_out: Tensor | None
    partial_max: Tensor | None
    partial_sum: Tensor | None
    partition_size: int


WRITTEN = ("out", "lse", "partial_out", "partial_max", "partial_sum")
