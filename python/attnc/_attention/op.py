"""`torch.ops.attnc.attention`, which is what torch's compilers, tracers and modes see."""

from typing import Any

from torch import Tensor

from attnc._attention import mods
from attnc._attention.binder import Binder, result_type
from attnc._attention.call import SCHEMA, Call
from attnc._attention.program import Program
from attnc._launch.operands import Operands
from attnc._launch.plan import launch
from attnc._runtime.ops import Op

_FIELDS, _OUT = len(Call._fields), Call._fields.index("out")


def _bind(operands: Operands) -> list[Program]:
    return [Program(Binder(operands).bind())]


def _run(*values: Any) -> Tensor | None:
    names, fixed, changing = mods.as_operands(*values[_FIELDS:])
    return launch(_bind, Call._fields + names, values[:_FIELDS] + fixed, changing)


class _Attention(Op):
    """Takes the fields of `Call` and then the mods, and returns `out` if it had to make that."""

    def dispatch(self, *values: Any) -> Any:
        # The op only ever writes to its arguments.
        call = Call(*values[:_FIELDS])
        q, k, v, out = call.q, call.k, call.v, call.out
        if out is None:
            if v is None:
                size = call.v_head_size or 0
            else:
                size = v.shape[-2] * v.shape[-1] if v.ndim == 5 else v.shape[-1]
            out = q.new_empty((*q.shape[:-1], size), dtype=result_type(q, k))
        super().dispatch(*values[:_OUT], out, *values[_OUT + 1 :])
        return out


attention_op = _Attention("attention", f"{SCHEMA}, {mods.SCHEMA}", _run)
