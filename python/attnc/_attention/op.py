"""`torch.ops.attnc.attention`, which is what torch's compilers, tracers and modes see."""

import collections
import operator
from typing import Any, cast

from torch import Tensor

from attnc._attention import mods
from attnc._attention.binder import Binder, result_type
from attnc._attention.program import Program
from attnc._launch.operands import Operands
from attnc._launch.plan import launch
from attnc._runtime.ops import Op, names_in
from attnc.records import Record

_SCHEMA = (
    "Tensor q, Tensor k, Tensor? v, Tensor(a0!)? out, Tensor(a1!)? lse, float? scale, "
    "Tensor? q_starts, SymInt? max_queries, Tensor? lengths, Tensor? page_table, "
    "Tensor? page_starts, Tensor? last_page, Tensor? k_starts, Tensor? rows, Tensor? left_padding, "
    "SymInt? v_head_size, Tensor? kv_head_map, Tensor? q_scale, Tensor? k_scale, Tensor? v_scale, "
    "Tensor? k_token_scales, Tensor? v_token_scales, bool causal, Tensor? causal_each, "
    "SymInt left, SymInt right, SymInt? chunk, Tensor? mask, Tensor? tree_mask, Tensor? bit_mask, "
    "Tensor? bit_mask_starts, Tensor? block_mask, SymInt block_rows, SymInt block_columns, "
    "float? softcap, Tensor? alibi_slopes, Tensor? bias, Tensor? tree_bias, Tensor? sinks, "
    "bool invariant, Tensor(a2!)? partial_out, Tensor(a3!)? partial_max, "
    "Tensor(a4!)? partial_sum, SymInt partition_size, Tensor? indices, Tensor? slots, "
    "Tensor? counts, SymInt granule, bool skip_outside, str? record, Tensor? extra_k, "
    "Tensor? extra_slots, Tensor? extra_counts, str? extra_record, Tensor(a5!)? key_lse, "
    "Tensor(a6!)? key_max, Tensor? prefixes, str? v_record"
)

Call = cast(Any, collections.namedtuple("Call", names_in(_SCHEMA)))
"""The arguments of `attention` but its mods, flat: each is a tensor, a number, a string or None."""

_FIELDS, _OUT = len(Call._fields), Call._fields.index("out")

# A cache of records may be two buffers.
_NAMES = (*Call._fields, "k_tail", "v_tail", "extra_k_tail")
_CACHES = operator.itemgetter(*map(Call._fields.index, ("k", "v", "extra_k")))


def _bind(operands: Operands) -> list[Program]:
    return [Program(Binder(operands).bind())]


def as_operands(*values: Any) -> tuple[tuple[str, ...], tuple[Any, ...], tuple[float, ...]]:
    """What `launch` takes, from the op's arguments."""
    names, fixed, changing = mods.as_operands(*values[_FIELDS:])
    return _NAMES + names, values[:_FIELDS] + _CACHES(values) + fixed, changing


def _run(*values: Any) -> Tensor | None:
    return launch(_bind, *as_operands(*values))


class _Attention(Op):
    """Takes the fields of `Call` and then the mods, and returns `out` if it had to make that."""

    def dispatch(self, *values: Any) -> Any:
        # The op only ever writes to its arguments.
        call = Call(*values[:_FIELDS])
        q, k, v, out = call.q, call.k, call.v, call.out
        if out is None:
            if v is None:
                size = call.v_head_size or 0
            elif call.record:
                size = Record.from_key(call.v_record or call.record).columns
            else:
                size = v.shape[-2] * v.shape[-1] if v.ndim == 5 else v.shape[-1]
            out = q.new_empty((*q.shape[:-1], size), dtype=result_type(q, k))
        super().dispatch(*values[:_OUT], out, *values[_OUT + 1 :])
        return out


attention_op = _Attention("attention", f"{_SCHEMA}, {mods.SCHEMA}", _run)
