"""Gives torch's ops on meta tensors their meaning as scalars of a region.

Torch finds the types, and its decompositions take each op down to `PRIMITIVES`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from attnc._ir.scalar import Scalar
from attnc._mods.builder import HALVES, Builder
from attnc._mods.primitives import DIVISIONS, PRIMITIVES

META = torch.device("meta")

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# The ops that only convert a value, and its place among their arguments.
_COPIES = {
    **dict.fromkeys(("_to_copy", "clone", "convert_element_type", "scalar_tensor"), 0),
    **dict.fromkeys(("copy_", "copy_to", "fill", "fill_", "full"), 1),
}
_MISSING_DECOMPOSITIONS: dict[str, Callable[..., Tensor]] = {
    "__lshift__": torch.bitwise_left_shift,
    "__rshift__": torch.bitwise_right_shift,
    "full_like": lambda x, value, **options: torch.empty_like(x, **options).fill_(value),
    "angle": lambda x: torch.where(x.isnan(), x, (x < 0) * math.pi),
}


class Refusal(Exception):
    """No TypeError, which an operator would take for NotImplemented, and `==` then for False."""


class Dispatcher(TorchDispatchMode):
    """Keeps the scalar that each meta tensor stands for. Views share theirs."""

    def __init__(self, builder: Builder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.builder = builder
        self.scalars: dict[torch.UntypedStorage, Scalar] = {}

    def bind(self, tensor: Tensor, scalar: Scalar) -> Tensor:
        if tensor.numel() != 1:
            raise Refusal(f"it gives {tensor.numel()} elements, and a mod works on one")
        self.scalars[tensor.untyped_storage()] = scalar
        return tensor

    def new(self, scalar: Scalar, dtype: torch.dtype, shape: Sequence[int] = (1,)) -> Tensor:
        with _disable_current_modes():
            return self.bind(torch.empty(shape, dtype=dtype, device=META), scalar)

    def get(self, value: Any, dtype: torch.dtype) -> Scalar:
        if not isinstance(value, Tensor):
            return self.builder.number(value, dtype)
        if not value.is_meta:
            with _disable_current_modes():
                return self.builder.number(value.item(), dtype)
        if (scalar := self.scalars.get(value.untyped_storage())) is None:
            raise Refusal("it reads an uninitialised tensor")
        return scalar if value.dtype == dtype else self.builder.convert(scalar, dtype)

    def __torch_dispatch__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = {k: META if k == "device" else v for k, v in (kwargs or {}).items()}
        name = op.overloadpacket.__name__
        if op.namespace not in ("aten", "prims"):
            with self:
                return self.follow(op, args, kwargs)
        if name == "floor_divide":
            op, name, kwargs = torch.ops.aten.div.Tensor_mode, "div", {"rounding_mode": "floor"}
        # The compiler knows this op as the start of a chunk, and would not know its decomposition.
        if kwargs.get("rounding_mode") == "floor" and not op(*args, **kwargs).is_floating_point():
            return self.apply(op, "floor_divide", args, kwargs)
        if (op.is_view and name != "to") or name.startswith(("empty", "new_empty")):
            result = op(*args, **kwargs)
            if op.is_view and result.dtype != args[0].dtype:
                raise Refusal("it views a value as another type")
            return result
        if name in _COPIES:
            result = op(*args, **kwargs)
            return self.bind(result, self.get(args[_COPIES[name]], result.dtype))
        if op is torch.ops.prims.where.default:
            result = op(*args)
            chosen, otherwise = (self.get(a, result.dtype) for a in args[1:])
            return self.bind(
                result, self.builder.where(self.get(args[0], torch.bool), chosen, otherwise)
            )
        if name == "_local_scalar_dense":
            raise Refusal("it takes a Python number where it got a tensor")
        if name in PRIMITIVES and (op.namespace == "prims" or op not in decomposition_table):
            return self.apply(op, name, args, kwargs)
        with self:
            return self.decompose(op, name, args, kwargs)

    def follow(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A custom op means what its implementation for all devices does, whatever its name."""
        for key in (DispatchKey.CompositeExplicitAutograd, DispatchKey.CompositeImplicitAutograd):
            if op.has_kernel_for_dispatch_key(key):
                return op._op_dk(key, *args, **kwargs)
        raise Refusal(f"the custom op '{op}' has no implementation for all devices")

    def apply(self, op: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        results = tree_leaves(result)
        dtype = results[0].dtype
        if dtype == torch.bool:
            dtype = next(a.dtype for a in args if isinstance(a, Tensor))
        operands = [self.get(a, dtype) for a in args]
        if name == "nextafter" and dtype in HALVES:
            raise Refusal("it is only there for float32")
        if name in DIVISIONS and not dtype.is_floating_point:
            self.builder.note_divisor(operands[1])
        scalars = PRIMITIVES[name](*operands)
        for tensor, scalar in zip(results, scalars if len(results) > 1 else [scalars], strict=True):
            self.bind(tensor, self.builder.convert(scalar, tensor.dtype))
        return result

    def decompose(self, op: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op._schema.is_mutable and name.endswith("_"):
            pure = name.replace("__i", "__") if name.startswith("__") else name.removesuffix("_")
            result = getattr(torch.ops.aten, pure)(*args, **kwargs)
            if not torch.can_cast(result.dtype, args[0].dtype):
                raise Refusal(f"{result.dtype} cannot be cast to {args[0].dtype} in place")
            return self.bind(args[0], self.get(result, args[0].dtype))
        if torch.Tag.pointwise in op.tags:
            args = self.round_operands(name, args)
        if name in _MISSING_DECOMPOSITIONS:
            return _MISSING_DECOMPOSITIONS[name](*args, **kwargs)
        if op in decomposition_table:
            return decomposition_table[op](*args, **kwargs)
        if (result := op.decompose(*args, **kwargs)) is NotImplemented:
            raise Refusal(f"attnc has no '{name}'")
        return result

    def round_operands(self, name: str, args: Sequence[Any]) -> Sequence[Any]:
        """Torch's kernels round operands to a common 16-bit type, but its decompositions do not."""
        values = [a for a in args if isinstance(a, Tensor) and a.ndim]
        common = functools.reduce(torch.promote_types, [v.dtype for v in values], torch.bool)
        if common not in HALVES:
            return args

        def is_rounded(a: object) -> bool:
            if isinstance(a, Tensor) and a.ndim:
                return a.dtype != torch.bool
            return name in _COMPARISONS

        return [self.new(self.get(a, common), common) if is_rounded(a) else a for a in args]
