"""The arguments of `attention` but its mods, flat: each is a tensor, a number or None."""

import collections
from typing import Any, cast

from attnc._runtime.ops import names_in

SCHEMA = (
    "Tensor q, Tensor k, Tensor? v, Tensor(a0!)? out, Tensor(a1!)? lse, float? scale, "
    "Tensor? q_starts, SymInt? max_queries, Tensor? lengths, Tensor? page_table, "
    "Tensor? page_starts, Tensor? last_page, Tensor? k_starts, Tensor? rows, Tensor? left_padding, "
    "SymInt? v_head_size, Tensor? kv_head_map, Tensor? q_scale, Tensor? k_scale, Tensor? v_scale, "
    "Tensor? k_token_scales, Tensor? v_token_scales, bool causal, Tensor? causal_each, "
    "SymInt left, SymInt right, SymInt? chunk, Tensor? mask, Tensor? tree_mask, Tensor? bit_mask, "
    "Tensor? bit_mask_starts, Tensor? block_mask, SymInt block_rows, SymInt block_columns, "
    "float? softcap, Tensor? alibi_slopes, Tensor? bias, Tensor? tree_bias, Tensor? sinks, "
    "bool invariant, Tensor(a2!)? partial_out, Tensor(a3!)? partial_max, "
    "Tensor(a4!)? partial_sum, SymInt partition_size"
)

Call = cast(Any, collections.namedtuple("Call", names_in(SCHEMA)))
