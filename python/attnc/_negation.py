"""Refuses lazily negated tensors, which DLPack hands to a kernel without their sign.

Fingerprints miss the sign too, and to ask every tensor for it would slow every call. So a call
that is repeated asks only those that lie in memory as `z.conj().imag` does, which is how torch's
public API makes such tensors.
"""

from torch import Tensor

from attnc._errors import ArgumentError


def may_be_negated(tensor: Tensor) -> bool:
    """Whether it, or another tensor with its fingerprint, may be negated."""
    if tensor.is_neg():
        return True
    return (
        tensor.is_floating_point()
        and tensor.itemsize > 1
        and tensor.data_ptr() % (2 * tensor.itemsize) != 0
        and all(n == 1 or s % 2 == 0 for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    )


def require_unnegated(name: str, tensor: Tensor) -> Tensor:
    if tensor.is_neg():
        raise ArgumentError(f"argument '{name}' is lazily negated: pass its resolve_neg()")
    return tensor
