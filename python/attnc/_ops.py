"""`torch.ops.attnc.attention`, which is what torch.compile and torch.export see."""

from typing import Any

import torch
from torch import Tensor

from attnc import _mods, _plan
from attnc._binder import result_type
from attnc._call import WRITTEN, Call
from attnc._mods import Mods

_OUT = Call._fields.index("out")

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
    return f"({arguments}, {_mods.SCHEMA}) -> ()"


def _implement(*arguments: Any) -> None:
    count = len(Call._fields)
    _plan.run(arguments[:count], Mods(*arguments[count:]))


torch.library.define("attnc::attention", _schema())
torch.library.impl("attnc::attention", "CompositeExplicitAutograd", _implement)
torch.library.register_fake("attnc::attention", lambda *arguments: None)


def run(call: tuple[Any, ...], mods: Mods) -> Tensor:
    """As `_plan.run`, through the dispatcher. The op only ever writes to its arguments."""
    named = Call(*call)
    out = named.out
    if out is None:
        q, k, v = named.q, named.k, named.v
        if v is None:
            size = named.v_head_size or 0
        else:
            size = v.shape[-2] * v.shape[-1] if v.ndim == 5 else v.shape[-1]
        out = q.new_empty((*q.shape[:-1], size), dtype=result_type(q, k))
    torch.ops.attnc.attention(*call[:_OUT], out, *call[_OUT + 1 :], *mods)
    return out
