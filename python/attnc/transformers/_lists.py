"""Attention over the keys that a sparse layer picks for each query.

A list is [B, heads, Sq, K], with one head or one for each KV head.
"""

from typing import Any

import torch
from torch import Tensor
from transformers.utils import is_tracing

from attnc._adapters import adapt
from attnc.transformers._masks import as_arguments, elements_of, is_shown, spread_blind


def hides_lists_in_mask(module: Any, mask: Tensor | None) -> bool:
    """Whether a layer picks few keys but passes no list, as DeepSeek-V4's and Kolibri's do.

    This only chooses the faster way: `list_shown` is right for any mask.
    """
    parts = (getattr(module, name, None) for name in ("indexer", "compressor"))
    is_sparse = any(isinstance(part, torch.nn.Module) for part in parts)
    return is_sparse and mask is not None and mask.dim() == 4 and mask.shape[1] == 1


def list_shown(mask: Tensor) -> Tensor:
    """The keys that the mask shows to each query, and then numbers that are no key."""
    ranks = is_shown(elements_of(mask)).cumsum(-1, dtype=torch.int32)
    width = ranks.shape[-1] if is_tracing(ranks) else max(1, int(ranks[..., -1].max()))
    wanted = torch.arange(1, width + 1, dtype=torch.int32, device=ranks.device)
    wanted = wanted.expand(*ranks.shape[:-1], -1).contiguous()
    return torch.searchsorted(ranks.contiguous(), wanted, out_int32=True)


def attend_to_listed(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lists: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    **options: Any,
) -> Tensor:
    """A query sees the keys that it lists, as far as the mask shows them."""
    lists = lists[:, None] if lists.dim() == 3 else lists
    lists, counts = _as_sets(lists.expand(len(q), -1, q.shape[1], -1), k.shape[1])
    is_seen = lists >= 0
    if mask is not None:
        mask = elements_of(mask)
        is_seen, is_changed = _look_up(lists, mask)
        # Most layers make their mask from their lists, and then it adds nothing.
        if not is_tracing(is_changed) and not is_changed.any():
            mask = None
    options |= as_arguments(mask, bias)
    out = adapt.flash(q, k, v, indices=lists.transpose(1, 2), counts=counts, **options)
    return fill_blind(out, v, is_seen, options["sinks"])


def fill_blind(out: Tensor, v: Tensor, is_seen: Tensor, sinks: Tensor | None) -> Tensor:
    """`is_seen` has a flag for each entry of the lists. Reads the values only if it must."""
    is_blind = ~is_seen.any(-1)
    if sinks is not None or not (is_tracing(is_blind) or is_blind.any()):
        return out
    return spread_blind(out, v, is_blind.transpose(1, 2))


def _as_sets(lists: Tensor, keys: int) -> tuple[Tensor, Tensor]:
    """Puts -1 for what is no key or repeats one. Also counts the entries to read, [B, Sq]."""
    lists = lists.masked_fill((lists < 0) | (lists > keys), keys).int().sort().values
    is_key = lists < keys
    is_new = lists != torch.nn.functional.pad(lists[..., :-1], (1, 0), value=-1)
    return lists.where(is_key & is_new, -1), is_key.sum(-1, dtype=torch.int32).amax(1)


def _look_up(lists: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """For each entry, whether it is a key that is shown, and one that the mask hides or shifts."""
    mask = mask[(None,) * (4 - mask.dim())]
    lists = lists.repeat_interleave(max(1, mask.shape[1] // lists.shape[1]), 1)
    terms = mask.expand(*lists.shape[:-1], -1).gather(-1, lists.clamp(min=0).long())
    is_key, is_changed = lists >= 0, ~terms if terms.dtype == torch.bool else terms != 0
    return is_key & is_shown(terms), is_key & is_changed
