"""Keeps torch's books for calls that only write to their arguments.

The dispatcher alone takes longer than most launches. So a call goes round it, unless something
there has to see the call: a tracer, a mode, a transform, or a tensor that is more than its memory.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from attnc._runtime.errors import ArgumentError
from attnc._runtime.guard import MOST_GUARDS, Guard, has_function_mode, make_guard, picker

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def tensors_in(values: Iterable[object]) -> list[Tensor]:
    """Those in lists too."""
    found: list[Tensor] = []
    for value in values:
        if value is not None:
            if isinstance(value, Tensor):
                found.append(value)
            elif isinstance(value, list):
                found += tensors_in(value)
    return found


def _has_tangent(tensor: Tensor) -> bool:
    if tensor.is_inference():
        return False
    # Inside an op, the dispatcher has turned off the key that unpacks a tensor.
    with _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.ADInplaceOrView, False):
        _, tangent = forward_ad.unpack_dual(tensor)  # type: ignore[no-untyped-call]
    return tangent is not None


def refuse_gradients(values: Sequence[object]) -> None:
    """Raises if autograd would expect a derivative through any tensor among `values`."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors_in(values)):
        raise ArgumentError("attnc computes no gradients: call it under torch.no_grad()")
    has_tangents = forward_ad._current_level >= 0 and _C._is_fwd_grad_enabled()
    if has_tangents and any(map(_has_tangent, tensors_in(values))):
        raise ArgumentError("attnc computes no tangents: pass a dual tensor's primal")


def _is_lazy(tensor: Tensor) -> bool:
    """Whether its values are not those in its memory."""
    return tensor.is_neg() or tensor._is_zerotensor()


def _needs_dispatcher(tensors: Sequence[Tensor]) -> bool:
    if (
        torch.compiler.is_compiling()
        or _C._len_torch_dispatch_stack()
        or _C._is_tracing()
        or _C._are_functorch_transforms_active()
        or has_function_mode()
    ):
        return True
    # A default device would be consulted, in Python, about each of these questions.
    with _C.DisableTorchFunction():
        for tensor in tensors:
            if type(tensor) not in PLAIN_TYPES or _is_lazy(tensor):
                return True
    return False


_guards: defaultdict[int, list[Guard]] = defaultdict(list)
"""By the number of tensors, the latest first."""


def go_direct(values: Sequence[object]) -> bool:
    """Whether a call on `values` may go round the dispatcher. Refuses derivatives."""
    if not torch.compiler.is_dynamo_compiling():
        for guard in _guards[len(values)]:
            if guard(values):
                return True
    tensors = tensors_in(values)
    refuse_gradients(tensors)
    if _needs_dispatcher(tensors):
        return False
    if new := make_guard(tensors):
        _guards[len(tensors)] = [new, *_guards[len(tensors)]][:MOST_GUARDS]
    return True


class _Opaque(torch.autograd.Function):
    """A call for torch.jit.trace, which drops an op that writes to a list, and fails on others."""

    @staticmethod
    def forward(context: Any, op: Callable[..., None], structure: Any, *leaves: Any) -> Tensor:
        trace = _C._get_tracing_state()
        _C._set_tracing_state(None)  # type: ignore[attr-defined]
        try:
            op(*tree_unflatten(leaves, structure))
        finally:
            _C._set_tracing_state(trace)  # type: ignore[attr-defined]
        return torch.empty(0)


def names_in(schema: str) -> list[str]:
    return [argument.split()[-1] for argument in schema.split(",")]


class Op:
    """`run`, which writes only to the arguments that `schema` marks, as torch.ops.attnc.`name`."""

    def __init__(self, name: str, schema: str, run: Callable[..., Any]) -> None:
        torch.library.define(f"attnc::{name}", f"({schema}) -> ()")
        torch.library.impl(f"attnc::{name}", "CompositeExplicitAutograd", self._implement)
        torch.library.impl(f"attnc::{name}", ("Negative", "ZeroTensor"), self._materialize)
        torch.library.register_fake(f"attnc::{name}", lambda *_: None)
        self._op = getattr(torch.ops.attnc, name).default
        self._run = run
        arguments = self._op._schema.arguments
        self._written = picker([place for place, a in enumerate(arguments) if a.alias_info])

    def __call__(self, *values: Any) -> Any:
        if not go_direct(tensors_in(values)):
            return self.dispatch(*values)
        # A default device would be consulted, in Python, about each step.
        with _C.DisableTorchFunction():
            return self._run_and_count(values)

    def dispatch(self, *values: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and _C._is_tracing():
            leaves, structure = tree_flatten(values)
            _Opaque.apply(self._op, structure, *leaves)  # type: ignore[no-untyped-call]
        else:
            self._op(*values)

    def _run_and_count(self, values: tuple[Any, ...]) -> Any:
        result = self._run(*values)
        _C._increment_version(tensors_in(self._written(values)))
        return result

    def _implement(self, *values: Any) -> None:
        # A graph may be run on other tensors than it was traced with.
        refuse_gradients(values)
        self._run_and_count(values)

    def _materialize(self, *values: Any) -> None:
        """torch's own fallback for lazy tensors writes back only what an op returns."""
        copies = tree_map_only(Tensor, lambda t: t.clone() if _is_lazy(t) else t, values)
        self._op(*copies)
        written = (tensors_in(self._written(each)) for each in (values, copies))
        for given, copy in zip(*written, strict=True):
            if copy is not given:
                given.copy_(copy)
