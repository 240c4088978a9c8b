"""Makes attnc PyTorch's flash attention, under `scaled_dot_product_attention` and `varlen_attn`.

Only forward kernels are replaced. The LSE has the form that PyTorch's backward kernel reads, since
a compiled graph does not show whether it will be differentiated.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.attention
from torch import Tensor

from attnc._adapters import adapt
from attnc._runtime.errors import Error

__all__ = ["NAME", "activate"]

NAME = "attnc"
"""Among `torch.nn.attention.list_flash_attention_impls()`."""

_Results = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


def activate() -> None:
    """Holds for the process, until `torch.nn.attention.restore_flash_attention_impl()`."""
    if not hasattr(torch.nn.attention, "restore_flash_attention_impl"):
        raise Error(f"attnc.sdpa needs torch 2.11 or later, but this is {torch.__version__}")
    torch.nn.attention.register_flash_attention_impl(NAME, register_fn=_Override)
    torch.nn.attention.activate_flash_attention_impl(NAME)


def _attend_into(
    out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_starts: Tensor | None,
    k_starts: Tensor | None,
    max_q: int,
    max_k: int,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
) -> Tensor:
    """Has the arguments of `aten::_flash_attention_forward_no_dropout_inplace`. Returns the LSE."""
    adapt.unsupported("it needs dropout", dropout_p=dropout_p, return_debug_mask=return_debug_mask)
    adapt.require_rank(q, 4 if q_starts is None else 3)
    layout: dict[str, Any] = {}
    if q_starts is None:
        adapt.unsupported(
            "it needs 'cum_seq_q'", cum_seq_k=k_starts, seqused_k=seqused_k, block_table=block_table
        )
    else:
        layout = {"q_starts": q_starts, "max_queries": max_q}
        if block_table is not None:
            lengths = k_starts.diff() if seqused_k is None and k_starts is not None else seqused_k
            layout |= {"page_table": block_table, "lengths": lengths}
        elif seqused_k is None or k_starts is None:
            layout["k_starts"] = k_starts
        else:
            layout |= adapt.used_keys(k_starts, seqused_k)
            k, v = k[None], v[None]

    left, right = (-1 if side is None else side for side in (window_size_left, window_size_right))
    lse = adapt.new_lse(q)
    adapt.flash(
        q, k, v, out=out, key_lse=lse.mT, scale=scale, causal=is_causal, window=(left, right),
        alibi_slopes=alibi_slopes, invariant=num_splits == 1, **layout,
    )  # fmt: skip
    return lse


def _forward(previous: Callable[..., _Results], *arguments: Any, **options: Any) -> _Results:
    """`aten::_flash_attention_forward`, whose tensors have their tokens before their heads."""
    q, k, v, *_, dropout_p, _, return_debug_mask = arguments
    if _is_for_training(q, k, v, dropout_p, return_debug_mask):
        return previous(*arguments, **options)
    out = torch.empty_like(q)
    lse = _attend_into(out, *arguments, **options)
    # The state of the random numbers is read only with dropout.
    state, unused = (q.new_empty(shape, dtype=torch.uint64) for shape in ((2,), ()))
    return out, lse, state, unused, q.new_empty(0)


def _is_for_training(q: Tensor, k: Tensor, v: Tensor, dropout_p: float, wants_mask: bool) -> bool:
    # The grad mode says nothing here: it is off inside the op of `varlen_attn`.
    return dropout_p != 0 or wants_mask or q.requires_grad or k.requires_grad or v.requires_grad


def _scaled_dot_product(
    previous: Callable[..., _Results],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    """PyTorch's own also calls the op above, but with views that have lost `requires_grad`."""
    is_training = _is_for_training(q, k, v, dropout_p, return_debug_mask)
    forward = previous if is_training else functools.partial(_forward, previous)
    sizes = q.shape[2], k.shape[2]
    views = (tensor.transpose(1, 2) for tensor in (q, k, v))
    out, lse, *rest = forward(
        *views, None, None, *sizes, dropout_p, is_causal, return_debug_mask, scale=scale
    )
    return out.transpose(1, 2), lse, None, None, *sizes, *rest


class _Override:
    """attnc's kernels for one dispatch key. PyTorch keeps it for as long as they are active."""

    def __init__(self, key: str = "CUDA") -> None:
        previous = torch.library.get_kernel("aten::_flash_attention_forward", key)
        keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
        hand_back = functools.partial(previous.call_boxed, keys)
        kernels: dict[str, Callable[..., Any]] = {
            "_flash_attention_forward": functools.partial(_forward, hand_back),
            "_flash_attention_forward_no_dropout_inplace": _attend_into,
            "_scaled_dot_product_flash_attention": functools.partial(
                _scaled_dot_product, hand_back
            ),
        }
        library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        self._library = library
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, kernel in kernels.items():
                if hasattr(torch.ops.aten, name):
                    # Code that dynamo has left to Python may call the op.
                    eager = torch.compiler.disable(kernel)  # type: ignore[no-untyped-call]
                    self._library.impl(name, eager, key)

    def remove(self) -> None:
        self._library._destroy()
