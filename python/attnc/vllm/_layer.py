"""The calls that the vLLM backends make. Nothing here needs vLLM."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from attnc import cache
from attnc._adapters import adapt
from attnc._adapters.qv import join_columns
from attnc._attention.api import attention
from attnc.vllm import _nvfp4
from attnc.vllm._batch import Batch
from attnc.vllm._masks import Sight, arguments
from attnc.vllm_ops import _formats

PER_TOKEN = {"int8_per_token_head": torch.int8, "fp8_per_token_head": torch.float8_e4m3fn}

# A head's two scales follow its keys and values, padded to keep the next head aligned.
SCALE_BYTES = 16


class Scales(Protocol):
    """Of vLLM's attention layer."""

    _k_scale: Tensor
    _v_scale: Tensor


@dataclass
class Layer:
    """Attention over a cache [blocks, Hk, block, keys and then values] with any strides."""

    head_size: int
    scale: float
    kv_cache_dtype: str = "auto"
    sliding_window: int | None = None
    softcap: float | None = None
    alibi_slopes: Tensor | None = None
    sinks: Tensor | None = None
    invariant: bool = False
    chunk_lookback: int = -1

    @property
    def shares_prefixes(self) -> bool:
        """Whether a plan is of any use to it."""
        return self.sliding_window is None and self.alibi_slopes is None and not self.invariant

    def write(
        self, scales: Scales, key: Tensor, value: Tensor, kv_cache: Tensor, slots: Tensor
    ) -> None:
        keys, values, quantisation = self._split(scales, kv_cache)
        if record := quantisation.get("record"):
            cache.write_records(key, keys, slots, record, scale=scales._k_scale)
            cache.write_records(value, values, slots, record, scale=scales._v_scale)
        else:
            cache.write(key, value, keys, values, slots, **quantisation)

    def attend(
        self,
        scales: Scales,
        query: Tensor,
        kv_cache: Tensor,
        batch: Batch,
        out: Tensor | None = None,
        lse: Tensor | None = None,
    ) -> Tensor:
        """If the batch is a shard, `query` has the heads of all ranks, in their order."""
        sight, sinks = self._get_sight(scales), self.sinks
        if self.alibi_slopes is not None:
            _require_true_distances(batch, sight)
        if sinks is not None and batch.shard is not None:
            # Each head's sink must count on one rank only, and its own rank has it.
            before, heads = batch.shard.rank * len(sinks), query.shape[1]
            sinks = pad(sinks, (before, heads - before - len(sinks)), value=-math.inf)
        keys, values, options = self._split(scales, kv_cache)
        options |= arguments(batch, sight)
        return self._attend(query, keys, values, out, lse=lse, sinks=sinks, **options)

    def encode(self, query: Tensor, key: Tensor, value: Tensor, batch: Batch, out: Tensor) -> None:
        """An encoder's tokens see each other, and are not cached."""
        starts, window = batch.query_start_loc, Sight(self.sliding_window).bounds()
        layout = {"q_starts": starts, "k_starts": starts, "max_queries": batch.max_query_len}
        self._attend(query, key, value, out, window=window, sinks=self.sinks, **layout)

    def _get_sight(self, layer: object) -> Sight:
        # A model may change these attributes after it has made the layer.
        sees_images = getattr(layer, "use_mm_prefix", True)
        clamps_images = getattr(layer, "mm_prefix_clamp_sliding_window", False)
        return Sight(self.sliding_window, self.chunk_lookback, sees_images, clamps_images)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, **more: Any) -> Tensor:
        if self.alibi_slopes is not None and self.alibi_slopes.device != q.device:
            self.alibi_slopes = self.alibi_slopes.to(q.device)
        return attention(
            q,
            k,
            v,
            scale=self.scale,
            out=out,
            softcap=self.softcap,
            alibi_slopes=self.alibi_slopes,
            invariant=self.invariant,
            **more,
        )

    def _split(self, scales: Scales, kv_cache: Tensor) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """The keys, the values, and the arguments that give their scales."""
        if self.kv_cache_dtype == _nvfp4.NAME:
            given = {"k_scale": scales._k_scale, "v_scale": scales._v_scale}
            return *_nvfp4.split(kv_cache), given | {"record": _nvfp4.get_record(self.head_size)}
        rows, size = kv_cache.transpose(1, 2), self.head_size
        if self.kv_cache_dtype in PER_TOKEN:
            rows = rows.view(PER_TOKEN[self.kv_cache_dtype])
            factors = rows[..., -SCALE_BYTES:].view(torch.float32)
            quantisation = {"k_token_scales": factors[..., 0], "v_token_scales": factors[..., 1]}
            return rows[..., :size], rows[..., size:-SCALE_BYTES], quantisation
        quantisation = {}
        if self.kv_cache_dtype not in _formats.PLAIN:
            rows = _formats.typed(rows, self.kv_cache_dtype)
            quantisation = {"k_scale": scales._k_scale, "v_scale": scales._v_scale}
        keys, values = rows.tensor_split((size,), -1)
        return keys, values, quantisation


def _require_true_distances(batch: Batch, sight: Sight) -> None:
    """These give `attention` other positions than the model's."""
    causes = {
        "the cache is sharded for context parallelism": batch.shard,
        "the model has a reference window": batch.reference,
        "the tokens of an image see each other": batch.requests and sight.sees_images,
    }
    for cause, applies in causes.items():
        adapt.unsupported(cause, alibi_slopes=applies)


def attend_latent(
    query: Tensor | tuple[Tensor, Tensor],
    kv_cache: Tensor,
    batch: Batch,
    *,
    latent_size: int,
    scale: float,
    k_scale: Tensor,
    with_lse: bool,
    invariant: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """MLA over a cache [blocks, block, latent and then rotary columns]. The LSE is [T, H]."""
    if not isinstance(query, Tensor):
        query = join_columns(*query)
    lse = query.new_empty(query.shape[:2], dtype=torch.float32) if with_lse else None
    out = attention(
        query,
        kv_cache.unsqueeze(2),
        v_head_size=latent_size,
        scale=scale,
        lse=lse,
        k_scale=adapt.scale_of(kv_cache, k_scale),
        invariant=invariant,
        **arguments(batch, Sight()),
    )
    return out, lse
