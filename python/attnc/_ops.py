"""`torch.ops.attnc.attention`, which is what torch's compilers, tracers and modes see."""

from typing import Any

from torch import Tensor
from torch._C import _increment_version

from attnc import _mods, _plan
from attnc._binder import result_type
from attnc._call import TENSORS, WRITTEN, Call
from attnc._dispatch import Op, go_direct
from attnc._mods import Mods

_OUT = Call._fields.index("out")
_TENSORS = tuple(map(Call._fields.index, TENSORS))
_WRITTEN = tuple(map(Call._fields.index, WRITTEN))

_SCHEMA_TYPES = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    int: "SymInt",
    int | None: "SymInt?",
    float | None: "float?",
    bool: "bool",
}


def _schema() -> str:
    types = {name: _SCHEMA_TYPES[kind] for name, kind in Call.__annotations__.items()}
    types |= {name: f"Tensor(a{number}!)?" for number, name in enumerate(WRITTEN)}
    arguments = ", ".join(f"{kind} {name}" for name, kind in types.items())
    return f"{arguments}, {_mods.SCHEMA}"


def _implement(*arguments: Any) -> None:
    count = len(Call._fields)
    _plan.run(arguments[:count], Mods(*arguments[count:]))


_op = Op("attention", _schema(), _implement)


def run(call: tuple[Any, ...], mods: Mods) -> Tensor:
    """As `_plan.run`, but with torch's knowledge."""
    tensors = [call[place] for place in _TENSORS if call[place] is not None]
    if mods.score_captured or mods.mask_captured:
        tensors += [*mods.score_captured, *mods.mask_captured]
    if go_direct(tensors):
        result = _plan.run(call, mods)
        if written := [call[place] for place in _WRITTEN if call[place] is not None]:
            _increment_version(written)
        return result

    # The op only ever writes to its arguments.
    named = Call(*call)
    out = named.out
    if out is None:
        q, k, v = named.q, named.k, named.v
        if v is None:
            size = named.v_head_size or 0
        else:
            size = v.shape[-2] * v.shape[-1] if v.ndim == 5 else v.shape[-1]
        out = q.new_empty((*q.shape[:-1], size), dtype=result_type(q, k))
    _op.dispatch(*call[:_OUT], out, *call[_OUT + 1 :], *mods)
    return out
