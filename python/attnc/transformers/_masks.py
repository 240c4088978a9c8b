"""The masks that models get, and what kernels may assume of them."""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree
from transformers import masking_utils
from transformers.utils import is_tracing

from attnc.transformers import _models


class Band(NamedTuple):
    """All that a mask holds, in the terms of `attnc.attention`."""

    keys: int
    """Those in use; a static cache has more."""
    causal: bool
    window: tuple[int, int] | None
    is_real: Tensor | None = None
    """[B, keys], if some are padding."""
    left_padding: Tensor | None = None
    """[B], if all the padding is on the left."""
    is_blind: Tensor | None = None
    """[B, Sq], if some queries see no key."""


def _on_elements(method: str) -> Any:
    return lambda mask, *args, **kwargs: getattr(mask.elements(), method)(*args, **kwargs)


class LazyMask(Tensor):
    """A mask whose elements are computed when something first needs them.

    Until then nothing can have changed them, so a band describes the mask. From then on anything
    may have, through any view, so only the elements do.
    """

    band: Band | None
    _compute: Callable[[], Tensor]
    _elements: Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls, band: Band, compute: Callable[[], Tensor], shape: Sequence[int], **like: Any
    ) -> "LazyMask":
        mask = Tensor._make_wrapper_subclass(cls, shape, **like)
        mask.band, mask._compute = band, compute
        return mask

    def elements(self) -> Tensor:
        if self.band is not None:
            self.band, self._elements = None, self._compute().contiguous()
        return self._elements

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = _pytree.tree_map_only(cls, cls.elements, (args, kwargs or {}))
        return op(*args, **kwargs)

    # torch.compile follows only methods that are written in Python.
    __getitem__ = _on_elements("__getitem__")
    # These reach for memory without an operator.
    __deepcopy__, __reduce_ex__ = _on_elements("__deepcopy__"), _on_elements("__reduce_ex__")
    data_ptr, numpy, tolist = map(_on_elements, ("data_ptr", "numpy", "tolist"))


def band_of(mask: Tensor | None) -> Band | None:
    return mask.band if isinstance(mask, LazyMask) else None


def elements_of(mask: Tensor) -> Tensor:
    return mask.elements() if isinstance(mask, LazyMask) else mask


def is_shown(mask: Tensor) -> Tensor:
    """A NaN hides nothing: it reaches the result."""
    return mask if mask.dtype == torch.bool else ~(mask <= torch.finfo(mask.dtype).min)


def as_arguments(mask: Tensor | None, bias: Tensor | None) -> dict[str, Tensor | None]:
    """The `mask` and `bias` with which a kernel reads the elements."""
    mask = None if mask is None else elements_of(mask)
    if mask is None or mask.dtype == torch.bool:
        return {"mask": mask, "bias": bias}
    return {"bias": mask if bias is None else mask + bias}


def spread_blind(out: Tensor, v: Tensor, is_blind: Tensor) -> Tensor:
    """As eager attention does, spreads a query that sees no key over all keys.

    It is padding, but the recurrent and convolutional layers of some models carry its result into
    real tokens. `is_blind` is [B, Sq, heads], for any number of heads that divides those of `out`.
    """
    heads = out.shape[2]
    mean = v.mean(1, keepdim=True).repeat_interleave(heads // v.shape[2], 2)
    is_blind = is_blind.repeat_interleave(heads // is_blind.shape[2], 2)
    return torch.where(is_blind[..., None], mean, out)


def make_mask(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    allow_is_causal_skip: bool = True,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    **options: Any,
) -> Tensor | None:
    """SDPA's boolean mask for models that take it, else eager attention's additive one.

    A causal mask is never left out, as it is for SDPA: models slice, extend and read their masks.
    """
    is_boolean = _models.supports_sdpa(options.get("config"))
    compute: Callable[..., Tensor] = functools.partial(
        masking_utils.sdpa_mask if is_boolean else masking_utils.eager_mask,
        batch_size=batch_size,
        q_length=q_length,
        kv_length=kv_length,
        q_offset=q_offset,
        kv_offset=kv_offset,
        mask_function=mask_function,
        attention_mask=attention_mask,
        allow_is_causal_skip=False,
        dtype=dtype,
        device=device,
        **options,
    )
    # Neither is allowed where the model needs the elements, or a compiled step of decoding does.
    may_skip = allow_is_causal_skip or options.get("allow_is_bidirectional_skip")
    if not may_skip or is_tracing(attention_mask):
        return compute()

    # The caller may change its padding, and a static cache its offset, before the mask is read.
    q_offset = int(q_offset)
    band = _band(
        mask_function, options.get("local_size"), q_offset + q_length - kv_offset, kv_length
    )
    if band is None:
        return compute()
    if attention_mask is not None:
        attention_mask = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
        attention_mask = attention_mask.to(torch.bool, copy=True)
        is_real = attention_mask[:batch_size, kv_offset : kv_offset + band.keys]
        band = _with_padding(band, is_real.expand(batch_size, -1), q_length)
    if not band.causal and band.window is None and band.is_real is None:
        return None
    return LazyMask(
        band,
        functools.partial(
            compute,
            q_offset=q_offset,
            attention_mask=attention_mask,
            allow_is_bidirectional_skip=False,
        ),
        (batch_size, 1, q_length, kv_length),
        dtype=torch.bool if is_boolean else dtype,
        device=device,
    )


def _band(function: object, size: int | None, end: int, keys: int) -> Band | None:
    """The band of a mask function whose last query is at key `end - 1`, if it has one."""
    if function is masking_utils.bidirectional_mask_function:
        return Band(keys, causal=False, window=None)
    if not 0 < end <= keys:
        return None
    if function is masking_utils.causal_mask_function:
        return Band(end, causal=True, window=None)
    if size is None or size < 1:
        return None
    if _is_same(function, masking_utils.sliding_window_causal_mask_function(size)):
        return Band(end, causal=True, window=(size - 1, 0))
    two_sided = masking_utils.sliding_window_bidirectional_mask_function(size)
    # A window that hides nothing is none, so that models get no mask where eager's get none.
    if end == keys and _is_same(function, two_sided):
        return Band(keys, causal=False, window=(size, size) if keys >= size else None)
    return None


def _is_same(a: object, b: object) -> bool:
    """Compares closures by their code and by what they capture."""
    if isinstance(a, FunctionType) and isinstance(b, FunctionType):
        captured = (tuple(cell.cell_contents for cell in f.__closure__ or ()) for f in (a, b))
        return a.__code__ is b.__code__ and _is_same(*captured)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return isinstance(a, int) and a == b


def _with_padding(band: Band, is_real: Tensor, queries: int) -> Band:
    if is_real.all():
        return band
    real_before = torch.nn.functional.pad(is_real.cumsum(1), (1, 0))
    reach = band.keys + queries
    left, right = band.window or (reach, 0 if band.causal else reach)
    at = torch.arange(band.keys - queries, band.keys, device=is_real.device)
    first, end = (at - left).clamp(0, band.keys), (at + right + 1).clamp(0, band.keys)
    is_blind = real_before[:, first] == real_before[:, end]
    is_on_the_left = (is_real[:, :-1] <= is_real[:, 1:]).all()
    on_the_left, some_blind = torch.stack([is_on_the_left, is_blind.any()]).tolist()
    return band._replace(
        is_real=is_real,
        left_padding=(~is_real).sum(1, dtype=torch.int32) if on_the_left else None,
        is_blind=is_blind if some_blind else None,
    )
