"""The calls that the vLLM backends make. Nothing here needs vLLM."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from attnc import cache
from attnc._adapters import adapt
from attnc._adapters.qv import join_columns
from attnc._adapters.shards import Shard
from attnc._attention.api import attention
from attnc.vllm_ops import _formats

PER_TOKEN = {"int8_per_token_head": torch.int8, "fp8_per_token_head": torch.float8_e4m3fn}

# A head's two scales follow its keys and values, padded to keep the next head aligned.
SCALE_BYTES = 16


class Scales(Protocol):
    """Of vLLM's attention layer."""

    _k_scale: Tensor
    _v_scale: Tensor


@dataclass
class Batch:
    """One step, for all layers. A CUDA graph replays with whatever the tensors then hold."""

    query_start_loc: Tensor
    seq_lens: Tensor
    """Of the keys that this rank has."""
    block_table: Tensor
    slot_mapping: Tensor | None
    max_query_len: int
    causal: bool | Tensor = True
    shard: Shard | None = None

    def arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {
            "q_starts": self.query_start_loc,
            "max_queries": self.max_query_len,
            "page_table": self.block_table,
            "lengths": self.seq_lens,
        }
        if self.shard is None:
            arguments["causal"] = self.causal
        elif isinstance(self.causal, Tensor):
            adapt.unsupported("the cache is sharded", causal=self.causal)
        elif self.causal:
            arguments["mask_mod"] = self.shard.causal_mask(self.seq_lens)
        return arguments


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

    def write(
        self, scales: Scales, key: Tensor, value: Tensor, kv_cache: Tensor, slots: Tensor
    ) -> None:
        keys, values, quantisation = self._split(scales, kv_cache)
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
        if batch.shard is not None:
            adapt.unsupported(
                "the cache is sharded for context parallelism",
                sliding_window=self.sliding_window,
                alibi_slopes=self.alibi_slopes,
                sinks=self.sinks,
            )
        keys, values, quantisation = self._split(scales, kv_cache)
        return self._attend(query, keys, values, out, lse=lse, **quantisation, **batch.arguments())

    def encode(self, query: Tensor, key: Tensor, value: Tensor, batch: Batch, out: Tensor) -> None:
        """An encoder's tokens see each other, and are not cached."""
        starts, longest = batch.query_start_loc, batch.max_query_len
        self._attend(query, key, value, out, q_starts=starts, k_starts=starts, max_queries=longest)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, **more: Any) -> Tensor:
        if self.alibi_slopes is not None and self.alibi_slopes.device != q.device:
            self.alibi_slopes = self.alibi_slopes.to(q.device)
        reach = -1 if self.sliding_window is None else self.sliding_window - 1
        return attention(
            q,
            k,
            v,
            scale=self.scale,
            out=out,
            window=(reach, reach),
            softcap=self.softcap,
            alibi_slopes=self.alibi_slopes,
            sinks=self.sinks,
            invariant=self.invariant,
            **more,
        )

    def _split(self, scales: Scales, kv_cache: Tensor) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """The keys, the values, and the arguments that give their scales."""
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
        **batch.arguments(),
    )
    return out, lse
