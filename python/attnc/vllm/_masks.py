"""Says which keys of a step a layer's queries see, in the arguments of `attention`."""

import functools
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnc._adapters.adapt import unsupported
from attnc._adapters.shards import Shard
from attnc._launch.operands import refuse
from attnc._mods.trace import MaskMod, trace_mask_mod
from attnc.vllm._batch import FAR, Batch
from attnc.vllm._images import cut_at_images


class Sight(NamedTuple):
    """A layer's part of the mask."""

    window: int | None = None
    """Its keys include the query's own. Unless a query is causal, it reaches right as well."""
    chunk_lookback: int = -1
    """If not negative, a query sees its chunk and so many before it, which all fit the window."""
    sees_images: bool = True
    clamps_images: bool = False
    """Whether the window's left edge holds within an image too."""

    @property
    def reach(self) -> int:
        return FAR if self.window is None else min(self.window - 1, FAR)

    @property
    def has_chunks(self) -> bool:
        return self.window is not None and self.chunk_lookback >= 0

    @property
    def reach_ahead(self) -> int:
        return FAR if self.has_chunks else self.reach

    def bounds(self) -> tuple[int, int]:
        """The `window` of `attention`."""
        left, right = (-1 if reach == FAR else reach for reach in (self.reach, self.reach_ahead))
        return left, right


def arguments(batch: Batch, sight: Sight) -> dict[str, Any]:
    """The layout of the queries and keys, and their mask."""
    if not (batch.shard or batch.reference or batch.requests or sight.has_chunks):
        return _plain(batch, sight)
    if sight not in batch.prepared:
        batch.prepared[sight] = _prepare(batch, sight)
    return batch.prepared[sight]


def _plain(batch: Batch, sight: Sight) -> dict[str, Any]:
    prefixes = batch.prefixes if sight.window is None else None
    return batch.layout() | {"causal": batch.causal, "window": sight.bounds(), "prefixes": prefixes}


def _prepare(batch: Batch, sight: Sight) -> dict[str, Any]:
    masks = []
    if batch.reference:
        unsupported("the model has a reference window", sliding_window=sight.window)
    if batch.requests and sight.sees_images:
        unsupported("the tokens of an image see each other", chunk_lookback=sight.has_chunks)
        batch, mask = cut_at_images(batch, batch.requests, sight.reach, sight.clamps_images)
        prepared, masks = batch.layout(), [mask]
    elif batch.shard:
        prepared, masks = batch.layout(), _across_shards(batch, batch.shard, sight)
    else:
        prepared = _plain(batch, sight)
    if sight.has_chunks:
        masks.append(_chunks(batch, sight))
    if batch.reference:
        masks.append(_prefix_or_window(batch, *batch.reference))
    if masks:
        prepared["mask_mod"] = trace_mask_mod(
            lambda *place: functools.reduce(operator.and_, [mask(*place) for mask in masks])
        )
    return prepared


def _of_query(batch: Batch, seq: Any, qpos: Any) -> Any:
    return qpos if batch.shard is None else batch.shard.of_query(seq, qpos, batch.seq_lens)


def _across_shards(batch: Batch, shard: Shard, sight: Sight) -> list[MaskMod]:
    """Causality and the window, which `attention` would apply to this rank's own positions."""
    causal = batch.causal

    def begin(seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
        return shard.is_from(kpos, _of_query(batch, seq, qpos) - sight.reach)

    def end(seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
        ahead: Any = sight.reach_ahead
        if isinstance(causal, Tensor):
            ahead = torch.where(causal[seq] != 0, 0, ahead)
        return shard.is_up_to(kpos, _of_query(batch, seq, qpos) + ahead)

    masks: list[MaskMod] = [] if sight.reach == FAR else [begin]
    if causal is True:
        masks.append(shard.causal_mask(batch.seq_lens))
    elif isinstance(causal, Tensor) or sight.reach_ahead != FAR:
        masks.append(end)
    return masks


def _chunks(batch: Batch, sight: Sight) -> MaskMod:
    window, lookback = sight.reach + 1, sight.chunk_lookback
    if (size := window // (lookback + 1)) == 0:
        refuse("chunk_lookback", f"fewer chunks than the window's {window} keys", lookback)

    def mask(seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
        first = _of_query(batch, seq, qpos) // size * size - lookback * size
        return kpos >= first if batch.shard is None else batch.shard.is_from(kpos, first)

    return mask


def _prefix_or_window(batch: Batch, prefix_lens: Tensor, window: int) -> MaskMod:
    def mask(seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
        return (kpos < prefix_lens[seq]) | (_of_query(batch, seq, qpos) - kpos < window)

    return mask
