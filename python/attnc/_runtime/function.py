"""Calling a bundle's functions."""

import numbers
import uuid
import weakref
from dataclasses import dataclass
from itertools import chain
from types import SimpleNamespace
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from attnc._ir.types import BY_CODE_AND_BITS
from attnc._runtime import devices, native
from attnc._runtime.errors import ArgumentError, NoKernelError
from attnc._runtime.guard import picker
from attnc._runtime.ops import Op, go_direct, tensors_in

Value = torch.Tensor | int | float


@dataclass(frozen=True)
class Argument:
    name: str
    dtype: torch.dtype
    is_tensor: bool
    is_written: bool
    shape: tuple[int | None, ...]
    """None where the caller chooses."""
    strides: tuple[int | None, ...]
    """None where the caller chooses."""


def _describe(info: SimpleNamespace) -> Argument:
    return Argument(
        name=info.name,
        dtype=BY_CODE_AND_BITS[info.code, info.bits],
        is_tensor=bool(info.is_tensor),
        is_written=bool(info.is_written),
        shape=tuple(None if size < 0 else size for size in info.shape[: info.rank]),
        strides=tuple(None if step < 0 else step for step in info.strides[: info.rank]),
    )


_READ, _WRITTEN, _INTEGERS, _REALS = range(4)


def _find_group(argument: Argument) -> int:
    if argument.is_tensor:
        return _WRITTEN if argument.is_written else _READ
    return _REALS if argument.dtype.is_floating_point else _INTEGERS


class _Loaded(native.Handle):
    """A function's code on one device."""

    def __init__(self, bundle: native.Handle, name: str, device: str, target: str | None) -> None:
        runtime = native.runtime()
        super().__init__(
            runtime.attn_function_load,
            runtime.attn_function_release,
            bundle.pointer,
            name.encode(),
            device.encode(),
            target.encode() if target else None,
        )
        self.address = self.pointer.value
        self.memory = devices.describe(runtime.attn_function_device(self.pointer)).memory


class Function:
    """One function of a bundle. Its code is loaded on a device at the first call there."""

    def __init__(
        self, bundle: native.Handle, index: int, device: str | None, target: str | None
    ) -> None:
        runtime = native.runtime()
        info = native.read(runtime.attn_bundle_function(bundle.pointer, index))
        self.name: str = info.name
        self.arguments: tuple[Argument, ...] = tuple(
            _describe(native.read(runtime.attn_bundle_argument(bundle.pointer, index, position)))
            for position in range(info.argument_count)
        )
        self._names = tuple(argument.name for argument in self.arguments)
        self._groups: tuple[list[int], ...] = ([], [], [], [])
        """The places of the arguments that each list of the op holds."""
        for place, argument in enumerate(self.arguments):
            self._groups[_find_group(argument)].append(place)
        self._tensors = picker(self._groups[_READ] + self._groups[_WRITTEN])
        self._written = picker(self._groups[_WRITTEN])
        self._key = f"{self.name} {uuid.uuid4()}"
        _functions[self._key] = self
        self._bundle, self._device, self._target = bundle, device, target
        self._binding = native.binding()
        self._loaded: dict[str | torch.device, _Loaded] = {}

    def __repr__(self) -> str:
        return f"<attnc.Function {self.name}({', '.join(self._names)})>"

    def __call__(self, /, *args: Value, **kwargs: Value | None) -> None:
        """Runs the function on torch's current stream; results go to the tensors passed.

        The workspace comes from torch's allocator, unless `workspace=` gives a
        contiguous tensor of at least `workspace_bytes(...)` bytes.
        """
        workspace = None if "workspace" in self._names else kwargs.pop("workspace", None)
        values, own = self._order(args, kwargs), () if workspace is None else (workspace,)
        # torch.compile cannot follow a picker.
        if go_direct((values if is_dynamo_compiling() else self._tensors(values)) + own):
            self._run(values, workspace)
            torch._C._increment_version(tensors_in(self._written(values) + own))
        else:
            lists = ([values[place] for place in group] for group in self._groups)
            _op.dispatch(self._key, *lists, workspace)

    def _run(self, values: tuple[Value, ...], workspace: object) -> None:
        loaded = self._load_for(values)
        if workspace is None:
            size = self.check(self._binding.workspace_bytes(loaded.address, *values), values)
            # Freeing it at once is safe: the allocator reuses it only on this stream.
            space = torch.empty(size, dtype=torch.uint8, device=loaded.memory) if size else None
        else:
            space = self._check_workspace(workspace, loaded.memory)
            size = space.nbytes
        address = 0 if space is None else space.data_ptr()
        self.check(self._binding.run(loaded.address, address, size, *values), values)

    def workspace_bytes(self, /, *args: Value, **kwargs: Value) -> int:
        """The workspace that a call needs. Tensors' contents do not matter."""
        values = self._order(args, kwargs)
        loaded = self._load_for(values)
        return self.check(self._binding.workspace_bytes(loaded.address, *values), values)

    def _order(self, args: tuple[Value, ...], kwargs: dict[str, Any]) -> tuple[Value, ...]:
        """Puts named arguments in their places."""
        rest = self._names[len(args) :]
        if len(args) + len(kwargs) == len(self._names):
            try:
                return (*args, *[kwargs[name] for name in rest]) if rest else args
            except KeyError:
                pass
        if len(args) > len(self._names):
            cause = f"takes {len(self._names)} arguments, but got {len(args)}"
        elif stray := [name for name in kwargs if name not in rest]:
            kind = "a repeated" if stray[0] in self._names else "an unknown"
            cause = f"got {kind} argument '{stray[0]}'"
        else:
            cause = f"is missing {', '.join(repr(name) for name in rest if name not in kwargs)}"
        raise TypeError(f"{self.name}({', '.join(self._names)}) {cause}")

    def _load_for(self, values: tuple[Value, ...]) -> _Loaded:
        for value in values:
            if isinstance(value, torch.Tensor):
                return self.load(value.device)
        return self.load("cpu")

    def load(self, where: str | torch.device) -> _Loaded:
        """Internal: the code for tensors on `where`."""
        device = self._device or where
        if (loaded := self._loaded.get(device)) is None:
            # Plans keep its address, so a thread that comes second must not replace it.
            fresh = _Loaded(self._bundle, self.name, str(device), self._target)
            loaded = self._loaded.setdefault(device, fresh)
        return loaded

    def _check_workspace(self, workspace: object, memory: torch.device) -> torch.Tensor:
        if not isinstance(workspace, torch.Tensor):
            raise TypeError(f"{self.name}: the workspace must be a tensor")
        if workspace.device != memory or not workspace.is_contiguous():
            raise ArgumentError(
                f"{self.name}: expected a contiguous workspace on {memory}, but got one on "
                f"{workspace.device} with strides {workspace.stride()}"
            )
        return workspace

    def check(self, result: int, values: tuple[object, ...]) -> int:
        """Internal: passes on a result of the binding, or raises the error it stands for."""
        if result >= 0:
            return result
        # The runtime cannot name what did not reach it.
        for name, value in zip(self._names, values, strict=True):
            place = f"{self.name}: argument '{name}'"
            if not isinstance(value, numbers.Real) and not hasattr(value, "__dlpack__"):
                raise TypeError(f"{place} cannot be of type {type(value).__name__}")
            if isinstance(value, int) and not -(2**63) <= value < 2**63:
                raise ArgumentError(f"{place}: {value} does not fit in 64 bits")
        raise native.last_error(-result)


_functions: weakref.WeakValueDictionary[str, Function] = weakref.WeakValueDictionary()
"""By the keys that stand for them in a graph."""


def _run_by_key(key: str, *arguments: Any) -> None:
    if (function := _functions.get(key)) is None:
        raise NoKernelError(f"a graph calls '{key.split()[0]}', whose bundle is no longer open")
    *lists, workspace = arguments
    values = dict(zip(chain(*function._groups), chain(*lists), strict=True))
    function._run(tuple(values[place] for place in sorted(values)), workspace)


_op = Op(
    "call",
    "str function, Tensor[] read, Tensor(a!)[] written, SymInt[] integers, float[] reals, "
    "Tensor(b!)? workspace",
    _run_by_key,
)
