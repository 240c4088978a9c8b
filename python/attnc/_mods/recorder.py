"""Records the calls of torch that a mod makes.

That is all that happens to a function at every call, and all that torch.compile must follow. The
mod gets meta tensors, which have the right types and stand for the results of the steps so far.

A recording is a heading and then one line of JSON for each step: a function, its arguments and its
keywords. It refers to tensors and numbers by their place, so it is the same whatever they hold.
"""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from attnc._mods.dispatcher import META, Refusal
from attnc._mods.lowering import READ, RESULT, step_dtype

F = TypeVar("F", bound=Callable[..., Any])

_SEQUENCES = (tuple, list)
_INTEGERS = (int, torch.SymInt, numbers.Integral)

# What a meta tensor can answer for itself.
_QUERIES = {
    *("__format__", "__get__", "__len__", "__repr__", "dim", "element_size", "is_complex"),
    *("is_floating_point", "is_signed", "ndimension", "numel", "result_type", "size"),
}
READERS = {
    *("__array__", "__bool__", "__complex__", "__contains__", "__float__", "__index__", "__int__"),
    *("allclose", "equal", "is_nonzero", "item", "numpy", "tolist"),
}
"""These hand what a tensor holds to Python."""
_OPERATORS = ("add", "sub", "mul", "div", "floordiv", "mod", "pow", "and", "or", "xor")
_IN_PLACE = {"__setitem__", *(f"__i{name}__" for name in (*_OPERATORS, "lshift", "rshift"))}


def _spell_step(step: int, dtype: torch.dtype) -> str:
    return f'{{"$step":{step},"type":"{dtype}"}}'


_ARGUMENTS = [
    (_spell_step(step, dtype), dtype)
    for step, dtype in enumerate([torch.float32, *[torch.int64] * 4], -4)
]
"""They count as steps -4 to 0."""


class Recording(NamedTuple):
    text: str
    tensors: list[Tensor]
    numbers: list[float]


class _Row(NamedTuple):
    """A captured tensor whose leading dimensions have an index, but not the others."""

    tensor: Tensor
    indices: tuple[Any, ...]


class _StandIn(Tensor):
    """A traced value outside torch.compile."""

    __slots__ = ("meaning", "recorder")
    meaning: str | _Row
    recorder: "Recorder"

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __hash__(self) -> NoReturn:
        """For a plain tensor, `h in {0, 1}` would quietly be False."""
        raise Refusal("a traced value cannot be looked up in a set or a dict")


def _add_shortcut(name: str) -> None:
    """Has an operator record itself, as the way through torch and the mode takes far longer."""
    method, path = getattr(Tensor, name), f"torch.Tensor.{name}"

    def operate(self: _StandIn, other: Any) -> Any:
        if type(self.meaning) is str:
            if type(other) in (int, float):
                return self.recorder.add(path, f"{self.meaning},{self.recorder.add_number(other)}")
            is_like = type(other) is _StandIn and other.recorder is self.recorder
            if is_like and type(other.meaning) is str:
                return self.recorder.add(path, f"{self.meaning},{other.meaning}")
        return method(self, other)

    setattr(_StandIn, name, operate)


for _operator in (*_OPERATORS, "truediv", "eq", "ne", "lt", "le", "gt", "ge"):
    _add_shortcut(f"__{_operator}__")


class Recorder(TorchFunctionMode):
    """`kind` is 'score' or 'mask'. What a mod makes beside its arguments goes to `device`."""

    def __init__(self, kind: str, device: torch.device) -> None:
        super().__init__()
        self.kind, self.device, self.default = kind, device, torch.get_default_dtype()
        self.lines: list[str] = []
        self.tensors: list[Tensor] = []
        self.numbers: list[float] = []
        self.traced: dict[Tensor, str | _Row] = {}
        """Under torch.compile, what each meta tensor stands for: a spelled step, or a row."""
        self.is_compiled = torch.compiler.is_dynamo_compiling()

    def record(self, mod: Callable[..., Any]) -> Recording:
        # Mods that only look alike must not pass for one whose numbers change.
        code = getattr(mod, "__code__", None)
        origin = "" if code is None else f"{code.co_name}:{code.co_firstlineno}"
        self.lines.append(f"{self.kind} {self.default} {origin}")
        arguments = _ARGUMENTS if self.kind == "score" else _ARGUMENTS[1:]
        values = [self.stand_in(meaning, (), dtype) for meaning, dtype in arguments]
        try:
            with self:
                result = mod(*values)
            if result is None:
                raise TypeError(f"argument '{self.kind}_mod': expected a result, but got None")
            self.add_step(RESULT, self.spell(result))
        except Refusal as refusal:
            raise TypeError(f"argument '{self.kind}_mod' cannot be traced: {refusal}") from refusal
        return Recording("\n".join(self.lines), self.tensors, self.numbers)

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = _name(function), kwargs or {}
        if not self.is_traced(args) and not self.is_traced(list(kwargs.values())):
            kwargs = {key: self.locate(value) for key, value in kwargs.items()}
            return self.evaluate(function, [self.locate(value) for value in args], kwargs)
        if name in ("__getitem__", "getitem"):
            return self.index(args[0], args[1] if isinstance(args[1], tuple) else (args[1],))
        if name in _QUERIES:
            if isinstance(answer := function(*args, **kwargs), Tensor):
                raise Refusal("a traced value has no attribute that is a tensor, such as 'T'")
            return answer
        if name == "__bool__":
            raise Refusal(
                "a traced value has no truth value: use &, |, ~ and torch.where "
                "instead of and, or, not and if"
            )
        if name in READERS:
            raise Refusal(
                f"'{name}' needs a value that only the kernel has: use torch's functions "
                "instead of Python's, and tensors instead of lists"
            )
        if name == "unbind" and args[0].ndim and list(args[1:]) in ([], [0]) and not kwargs:
            return [self.index(args[0], (index,)) for index in range(len(args[0]))]
        if name in ("to", "type_as") and self.find(args[0]) is None:
            return self.evaluate(Tensor.to, (args[0], args[1].dtype), {})
        if name == "new_tensor" and not self.is_traced(args[1:]):
            like = {"dtype": args[0].dtype, "device": self.device}
            return self.evaluate(torch.tensor, args[1:], like | kwargs)
        return self.call(function, args, kwargs)

    def is_traced(self, items: Sequence[Any]) -> bool:
        for item in items:
            if isinstance(item, Tensor):
                if self.find(item) is not None:
                    return True
            elif isinstance(item, _SEQUENCES) and self.is_traced(item):
                return True
            elif isinstance(item, slice) and self.is_traced((item.start, item.stop, item.step)):
                raise Refusal("a traced value cannot bound a slice")
        return False

    def find(self, tensor: Tensor) -> str | _Row | None:
        """What `tensor` stands for, unless it is a captured one."""
        if not self.is_compiled:
            if not isinstance(tensor, _StandIn):
                return None
            if tensor.recorder is not self:
                raise Refusal("it uses a traced value of another call")
            return tensor.meaning
        if tensor in self.traced:
            return self.traced[tensor]
        # torch.compile unpacks a row without asking a mode, and so makes views of it.
        row = self.find(tensor._base) if tensor.is_meta and tensor._base is not None else None
        if isinstance(row, _Row):
            return _Row(row.tensor, (*row.indices, int(_place_in_base(tensor))))
        return None

    def locate(self, argument: object) -> object:
        return self.device if isinstance(argument, torch.device) and argument == META else argument

    def evaluate(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs a function on captured tensors alone."""
        return function(*args, **kwargs)

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, path = _name(function), _path(function)
        is_in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        if kwargs.get("out") is not None:
            raise Refusal(f"'{name}' cannot take 'out'")
        if (is_in_place or kwargs.get("inplace")) and not isinstance(self.find(args[0]), str):
            raise Refusal(f"'{name}' would write to a captured tensor")
        listed = ",".join([self.spell(argument) for argument in args])
        named = ",".join([f'"{key}":{self.spell(value)}' for key, value in kwargs.items()])
        if name == "frexp":
            mantissa, exponent = (self.add(f"{path}[{part}]", listed, named) for part in (0, 1))
            return torch.return_types.frexp((mantissa, exponent))
        return self.add(path, listed, named)

    def add_step(self, function: str, listed: str, named: str = "") -> tuple[str, torch.dtype]:
        """Takes its arguments as they are spelled. Returns its result's spelling and type."""
        step = f'["{function}",[{listed}],{{{named}}}]'
        self.lines.append(step)
        return _describe_result(len(self.lines) - 1, step, self.default)

    def add(self, function: str, listed: str, named: str = "") -> Tensor:
        meaning, dtype = self.add_step(function, listed, named)
        return self.stand_in(meaning, (), dtype)

    def stand_in(self, meaning: str | _Row, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        if self.is_compiled:
            tensor = torch.empty(shape, dtype=dtype, device=META)
            self.traced[tensor] = meaning
            return tensor
        value = Tensor._make_subclass(_StandIn, _meta_tensor(shape, dtype))
        value.meaning, value.recorder = meaning, self
        return value

    def spell(self, argument: Any) -> str:
        if isinstance(argument, Tensor):
            meaning = self.find(argument) or _Row(argument, ())
            return meaning if isinstance(meaning, str) else self.spell(self.read(*meaning))
        if isinstance(argument, _SEQUENCES):
            return f"[{','.join([self.spell(item) for item in argument])}]"
        if isinstance(argument, bool):
            return "true" if argument else "false"
        if isinstance(argument, (int, float, torch.SymInt, torch.SymFloat, numbers.Real)):
            return self.add_number(argument)
        if argument is None:
            return "null"
        if isinstance(argument, (str, torch.device)):
            return f'"{argument}"'
        if isinstance(argument, (torch.dtype, torch.layout, torch.memory_format)):
            return f'{{"$name":"{argument}"}}'
        raise Refusal(f"it computes with a {type(argument).__name__}")

    def add_number(self, number: Any) -> str:
        kind = int if isinstance(number, _INTEGERS) else float
        is_plain = type(number) in (int, float, torch.SymInt, torch.SymFloat)
        self.numbers.append(number if is_plain else kind(number))
        return f'{{"${kind.__name__}":{len(self.numbers) - 1}}}'

    def index(self, tensor: Tensor, key: tuple[Any, ...]) -> Tensor:
        meaning = self.find(tensor)
        indices = tuple([k for k in key if _is_index(k)])
        if isinstance(meaning, str):
            if indices:
                raise IndexError(f"argument '{self.kind}_mod': a traced value takes no index")
            return tensor
        if meaning is not None:
            return self.index(meaning.tensor, meaning.indices + key)
        if len(indices) < len(key):
            tensor = self.apply_slices(tensor, key)
        if len(indices) >= tensor.ndim:
            return self.read(tensor, indices)
        return self.stand_in(_Row(tensor, indices), tensor.shape[len(indices) :], tensor.dtype)

    def apply_slices(self, tensor: Tensor, key: tuple[Any, ...]) -> Tensor:
        """Gives a view in which the dimensions that `key` has an index for come first."""
        spread = tensor.ndim - len([k for k in key if k is not None and k is not Ellipsis])
        dims, dim = [], 0
        for k in key:
            if _is_index(k):
                dims.append(dim)
            dim += spread if k is Ellipsis else 1
        slices = tuple([slice(None) if _is_index(k) else k for k in key])
        view = self.evaluate(Tensor.__getitem__, (tensor, slices), {})
        moved: Tensor = self.evaluate(torch.movedim, (view, dims, list(range(len(dims)))), {})
        return moved

    def read(self, tensor: Tensor, indices: tuple[Any, ...]) -> Tensor:
        shape = list(tensor.shape)
        rest = shape[len(indices) :]
        if len(indices) > len(shape) or rest != [1] * len(rest):
            raise IndexError(
                f"argument '{self.kind}_mod': a captured tensor of shape {shape} needs "
                f"{len(shape)} indices, but got {len(indices)}"
            )
        for dim, index in enumerate(indices):
            if isinstance(index, _INTEGERS) and not -shape[dim] <= indices[dim] < shape[dim]:
                raise IndexError(
                    f"argument '{self.kind}_mod': index {index} is out of bounds for dimension "
                    f"{dim} of a captured tensor of shape {shape}"
                )
        places = [place for place, known in enumerate(self.tensors) if known is tensor]
        if not places:
            places.append(len(self.tensors))
            self.tensors.append(tensor)
        spelled = self.spell(indices + (0,) * len(rest))
        return self.add(READ, f'"{places[0]}",{{"$name":"{tensor.dtype}"}},{spelled}')


@functools.lru_cache(maxsize=256)
def _meta_tensor(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.inference_mode(False):
        return torch.empty(shape, dtype=dtype, device=META)


def _constant_result(function: F) -> F:
    """As `torch.compiler.assume_constant_result`, which would take seconds to import."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@_constant_result
def _name(function: Any) -> str:
    return str(function.__name__)


@_constant_result
def _path(function: Any) -> str:
    """The dotted name by which `function` is found again."""
    module = getattr(function, "__module__", None) or "torch._tensor"
    owner = "torch.Tensor" if module == "torch._tensor" else module.replace("._ops", ".ops")
    return f"{owner}.{function.__name__}"


@_constant_result
def _place_in_base(view: Tensor) -> int:
    return int(view.storage_offset()) // view.numel()


@_constant_result
def _describe_result(number: int, step: str, default: torch.dtype) -> tuple[str, torch.dtype]:
    return _type_step(number, step, default)


@functools.lru_cache(maxsize=16384)
def _type_step(number: int, step: str, default: torch.dtype) -> tuple[str, torch.dtype]:
    dtype = step_dtype(step, default)
    return _spell_step(number, dtype), dtype


def _is_index(key: object) -> bool:
    return not (key is None or key is Ellipsis or isinstance(key, slice))
