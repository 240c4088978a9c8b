"""What all cache operations do: write a program over their operands, and be a torch op."""

from collections.abc import Callable, Sequence

from attnc._ir.function import FunctionBuilder
from attnc._ir.types import ELEMENTS, buffer_type
from attnc._launch.operands import Operands, refuse
from attnc._launch.plan import Bind, launch
from attnc._launch.replay import replayed
from attnc._runtime.ops import Op, names_in

_WIDEST_HEAD = 1024


class Program(FunctionBuilder):
    """Takes the types of its arguments from a call's operands."""

    def __init__(self, operands: Operands, *words: str) -> None:
        super().__init__(*words)
        self.operands = operands

    def declare(self, name: str, shape: Sequence[object], unit: int | None = -1) -> str:
        """Makes an operand an argument, and returns its type."""
        operand = self.operands.values[self.aliases.get(name, name)]
        kind = self.arguments[name] = buffer_type(shape, ELEMENTS[operand.dtype], unit)
        return kind

    def buffer(self, name: str, shape: Sequence[object], unit: int | None = None) -> str:
        """An operand and its type, for a clause."""
        return f"%{name} : {self.declare(name, shape, unit)}"

    def heads(self, name: str, *, written: bool = False) -> str:
        """Declares a [tokens, heads, size] operand, or one whose tokens have two dimensions."""
        tensor = self.operands.values[name]
        heads, size = tensor.shape[-2:]
        if heads == 0 or not 0 < size <= _WIDEST_HEAD or size % 8:
            expected = f"heads whose size is a multiple of 8 up to {_WIDEST_HEAD}"
            refuse(name, expected, f"shape {list(tensor.shape)}")
        self.operands.token_rows(name, batched=tensor.ndim == 4, heads=True, written=written)
        self.words.append(f"{size}{ELEMENTS[tensor.dtype]}")
        return self.declare(name, ["?", heads, size])


def define(name: str, schema: str, bind: Bind, with_tail: str = "") -> Callable[..., None]:
    """A torch op whose operands are its arguments, by the names in `schema`.

    The argument `with_tail` holds records, and so is a second operand too.
    """
    names = names_in(schema)
    if with_tail:
        place, names = names.index(with_tail), [*names, f"{with_tail}_tail"]
        op = Op(name, schema, lambda *values: launch(bind, names, (*values, values[place])))
    else:
        op = Op(name, schema, lambda *values: launch(bind, names, values))

    # For the calls that their front end cannot replay.
    return replayed()(lambda *values: op(*values))
