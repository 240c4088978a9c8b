"""Attention over the blocks of keys that a layer of MiniMax-M3 picks for each query."""

from typing import Any

import torch
from torch import Tensor

from attnc._adapters import adapt
from attnc._launch.operands import refuse
from attnc.transformers import _lists
from attnc.transformers._masks import elements_of
from attnc.transformers._models import NAME, picks_blocks

_LAYER_MASK = "attnc_layer_mask"


def watch(model: torch.nn.Module) -> None:
    """Such a layer withholds its mask from attention, though only that tells of the padding."""
    for layer in model.modules():
        is_watched = _pass_mask_on in layer._forward_pre_hooks.values()
        if any(map(picks_blocks, type(layer).__mro__)) and not is_watched:
            layer.register_forward_pre_hook(_pass_mask_on, with_kwargs=True)


def _pass_mask_on(layer: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if layer.config._attn_implementation == NAME and layer.indexer is not None:
        kwargs = kwargs | {_LAYER_MASK: args[2] if len(args) > 2 else kwargs.get("attention_mask")}
    return args, kwargs


def attend_to_blocks(
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    rest: dict[str, Any],
    **options: Any,
) -> Tensor:
    """`block_indices` is [B, Hk, Sq, K], with -1 in unused places and no block twice."""
    if _LAYER_MASK not in rest:
        expected = "a layer of a MiniMax-M3 that was loaded for attnc, or switched to it"
        refuse("block_indices", expected, type(module).__name__)
    blocks, size = rest["block_indices"], module.indexer.block_size
    if mask is not None:
        # Older releases pass a mask, in which every term but 0 hides its key.
        mask = elements_of(mask)
        keys = (blocks[..., None] * size + torch.arange(size, device=q.device)).flatten(-2)
        is_shown = mask if mask.dtype == torch.bool else mask == 0
        return _lists.attend_to_listed(q, k, v, keys, is_shown, None, **options)

    counts = rest[_LAYER_MASK]
    if counts is None or counts.dim() != 2 or "cache_position" not in rest:
        refuse("attention_mask", "a mask, or the counts of `create_compression_mask`", "neither")
    # The counts of real tokens before each key follow a negative entry for each unused slot.
    places = torch.arange(k.shape[1], device=q.device) - counts[:, :1]
    is_real = counts.diff().gather(1, places.clamp(max=counts.shape[1] - 2)) > 0
    out = adapt.flash(
        q,
        k,
        v,
        indices=blocks.transpose(1, 2),
        granule=size,
        lengths=(rest["cache_position"][-1] + 1).expand(len(q)),
        causal=True,
        mask=is_real[:, None, None],
        **options,
    )
    # A block is picked only if the query sees one of its keys.
    return _lists.fill_blind(out, v, blocks >= 0, options["sinks"])
