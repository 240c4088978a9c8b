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

from attnc._ir.dispatcher import META, Refusal
from attnc._ir.lowering import READ, RESULT, step_dtype

F = TypeVar("F", bound=Callable[..., Any])

_SEQUENCES = (tuple, list)
_INTEGERS = (int, torch.SymInt, numbers.Integral)
_REALS = (float, torch.SymFloat, numbers.Real)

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


class Recording(NamedTuple):
    text: str
    tensors: list[Tensor]
    numbers: list[float]


class _Row(NamedTuple):
    """A captured tensor whose leading dimensions have an index, but not the others."""

    tensor: Tensor
    indices: tuple[Any, ...]


class _StandIn(Tensor):
    """Refuses `h in {0, 1}`, which for a plain tensor would quietly be False."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __hash__(self) -> NoReturn:
        raise Refusal("a traced value cannot be looked up in a set or a dict")


class Recorder(TorchFunctionMode):
    """`kind` is 'score' or 'mask'. What a mod makes beside its arguments goes to `device`."""

    def __init__(self, kind: str, device: torch.device) -> None:
        super().__init__()
        self.kind, self.device, self.default = kind, device, torch.get_default_dtype()
        self.lines: list[str] = []
        self.tensors: list[Tensor] = []
        self.numbers: list[float] = []
        self.traced: dict[object, tuple[str | _Row, Tensor]] = {}
        """What each meta tensor stands for: a step, as it is spelled, or a row."""
        self.is_compiled = torch.compiler.is_dynamo_compiling()

    def record(self, mod: Callable[..., Any]) -> Recording:
        # Mods that only look alike must not pass for one whose numbers change.
        code = getattr(mod, "__code__", None)
        origin = "" if code is None else f"{code.co_name}:{code.co_firstlineno}"
        self.lines.append(f"{self.kind} {self.default} {origin}")
        # The arguments count as steps -4 to 0.
        score = [self.result_of(-4, torch.float32)] if self.kind == "score" else []
        place = [self.result_of(step, torch.int64) for step in range(-3, 1)]
        try:
            with self:
                result = mod(*score, *place)
            self.add(RESULT, (result,))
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
            entry = self.traced.get(id(tensor))
            if entry is None and type(tensor) is _StandIn:
                raise Refusal("it uses a traced value of another call")
            return None if entry is None else entry[0]
        if tensor in self.traced:
            return self.traced[tensor][0]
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
        if name == "frexp":
            mantissa, exponent = (self.add(f"{path}[{part}]", args, kwargs) for part in (0, 1))
            return torch.return_types.frexp((mantissa, exponent))
        return self.add(path, args, kwargs)

    def add(self, function: str, args: Sequence[Any], kwargs: Any = None) -> Tensor:
        listed = self.spell(args)
        named = ",".join([f'"{k}":{self.spell(v)}' for k, v in kwargs.items()]) if kwargs else ""
        step = f'["{function}",{listed},{{{named}}}]'
        self.lines.append(step)
        return self.result_of(len(self.lines) - 1, _dtype(step, self.default))

    def result_of(self, step: int, dtype: torch.dtype) -> Tensor:
        return self.stand_in(f'{{"$step":{step},"type":"{dtype}"}}', (), dtype)

    def stand_in(self, meaning: str | _Row, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        if self.is_compiled:
            tensor = torch.empty(shape, dtype=dtype, device=META)
            self.traced[tensor] = meaning, tensor
        else:
            tensor = Tensor._make_subclass(_StandIn, _meta_tensor(shape, dtype))
            self.traced[id(tensor)] = meaning, tensor
        return tensor

    def spell(self, argument: Any) -> str:
        if isinstance(argument, Tensor):
            meaning = self.find(argument) or _Row(argument, ())
            return meaning if isinstance(meaning, str) else self.spell(self.read(*meaning))
        if isinstance(argument, _SEQUENCES):
            return f"[{','.join([self.spell(item) for item in argument])}]"
        if isinstance(argument, bool):
            return "true" if argument else "false"
        if isinstance(argument, _INTEGERS):
            return self.add_number("int", argument)
        if isinstance(argument, _REALS):
            return self.add_number("float", argument)
        if argument is None:
            return "null"
        if isinstance(argument, (str, torch.device)):
            return f'"{argument}"'
        if isinstance(argument, (torch.dtype, torch.layout, torch.memory_format)):
            return f'{{"$name":"{argument}"}}'
        raise Refusal(f"it computes with a {type(argument).__name__}")

    def add_number(self, kind: str, number: Any) -> str:
        if type(number) not in (int, float, torch.SymInt, torch.SymFloat):
            number = int(number) if kind == "int" else float(number)
        self.numbers.append(number)
        return f'{{"${kind}":{len(self.numbers) - 1}}}'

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
        return self.add(READ, (f"{places[0]}", tensor.dtype, indices + (0,) * len(rest)))


@functools.lru_cache(maxsize=256)
def _meta_tensor(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    with _disable_current_modes(), torch.inference_mode(False):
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
def _dtype(step: str, default: torch.dtype) -> torch.dtype:
    return step_dtype(step, default)


def _is_index(key: object) -> bool:
    return not (key is None or key is Ellipsis or isinstance(key, slice))
