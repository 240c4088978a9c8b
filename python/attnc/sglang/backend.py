"""The attention backend. SGLang's pools write the cache, and attnc reads it where it lies."""

from typing import Any

import torch
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.radix_attention import AttentionType
from sglang.srt.mem_cache.memory_pool import KVWriteLoc, window_write_locs
from sglang.srt.runtime_context import get_exec, get_parallel
from torch import Tensor

from attnc._adapters.adapt import unsupported
from attnc._attention.api import attention
from attnc._runtime.errors import ArgumentError
from attnc.sglang._step import WINDOW, Planner, Step, read_tree

_LAYER_TYPES = (AttentionType.DECODER, AttentionType.ENCODER_ONLY)
_CACHE_TYPES = (
    *(torch.float16, torch.bfloat16, torch.float32),
    *(torch.float8_e4m3fn, torch.float8_e5m2),
)


def _refuse(needs: dict[str, object]) -> None:
    for what, is_needed in needs.items():
        if is_needed:
            raise ArgumentError(f"SGLang's attention backend 'attnc' does not serve {what}")


class AttncBackend(AttentionBackend):  # type: ignore[misc]
    forward_metadata: Step

    def __init__(self, runner: Any) -> None:
        super().__init__()
        pool, parallel = runner.token_to_kv_pool, get_parallel()
        _refuse({
            "a draft model: set --speculative-draft-attention-backend": runner.is_draft_worker,
            "cross-attention": runner.model_config.is_encoder_decoder,
            "diffusion language models": get_exec().dllm.dllm_algorithm,
            "context parallelism": parallel.attn_dcp_size > 1 or parallel.attn_cp_size > 1,
            "--enable-unified-memory": runner.runner_ids.is_translating,
            f"a cache in {runner.kv_cache_dtype}": runner.kv_cache_dtype not in _CACHE_TYPES,
        })  # fmt: skip
        # SGLang reads these three.
        self.token_to_kv_pool, self.req_to_token_pool = pool, runner.req_to_token_pool
        self.runner_ids = runner.runner_ids
        self._is_mla, self._chunk = runner.use_mla_backend, runner.attention_chunk_size
        self._is_invariant = get_exec().deterministic.enable_deterministic_inference
        self._planner = Planner(
            self.req_to_token_pool.req_to_token,
            runner.page_size,
            self.runner_ids,
            has_window_pool=pool.layer_router.routes_to(WINDOW),
        )

    def init_forward_metadata(self, forward_batch: Any) -> None:
        _refuse({
            "blocks of tokens that see each other": forward_batch.bidir_blocks is not None,
            "drafts of differing lengths": forward_batch.ragged_verify_layout is not None,
        })  # fmt: skip
        self.forward_metadata = self._planner.plan(forward_batch, for_graph=False)

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        self._planner.reserve(max_bs, max_num_tokens)

    def get_cuda_graph_seq_len_fill_value(self) -> int:
        return 1

    def init_forward_metadata_out_graph(self, forward_batch: Any, in_capture: bool = False) -> None:
        is_prefill = forward_batch.forward_mode.is_extend_without_speculative()
        _refuse({"prefill in full CUDA graphs: use breakable ones, the default": is_prefill})
        self.forward_metadata = self._planner.plan(forward_batch, for_graph=True)

    def update_verify_buffers_to_fill_after_draft(
        self, spec_info: Any, cuda_graph_bs: int | None
    ) -> None:
        """A step may be planned on another stream, before its tree is known."""
        step = self.forward_metadata
        if step.tree_mask is not None:
            step.tree_mask.copy_(read_tree(spec_info, step.lengths))

    def forward_extend(
        self,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        sinks: Tensor | None = None,
        pack_gqa: bool | None = None,
        **others: Any,
    ) -> Tensor:
        """Returns [tokens, heads * size]."""
        unsupported("attnc's backend for SGLang has no such variant", **others)
        step = self.forward_metadata
        if save_kv_cache and k is not None and v is not None:
            self._store(layer, forward_batch, k, v)
        q = q.reshape(-1, layer.tp_q_head_num, layer.qk_head_dim)
        keys = self._find_keys(layer, forward_batch, k, v, save_kv_cache)
        # The invariant mode gives the same bits only among calls with `q_starts`.
        if self._is_invariant or not forward_batch.forward_mode.is_decode():
            keys |= {"q_starts": step.q_starts, "max_queries": step.max_queries}
        variant = self._describe(layer, step)
        out = attention(q, sinks=sinks, invariant=self._is_invariant, **keys, **variant)
        return out.flatten(1).to(layer.out_dtype or out.dtype)

    forward_decode = forward_extend

    def _store(self, layer: Any, batch: Any, k: Tensor, v: Tensor) -> None:
        own = window_write_locs(self.runner_ids, self.forward_metadata.window_slots)
        slots = KVWriteLoc.for_batch(batch, window_locs=own)
        pool = self.kv_layers.layer(layer.layer_id)
        if not self._is_scaled(layer):
            pool.store(layer, slots, k, v)
        elif self._is_mla:
            pool.store(layer, slots, k / layer.k_scale, v)
        else:
            # The pool divides in place.
            pool.store(layer, slots, k.clone(), v.clone(), layer.k_scale, layer.v_scale)

    def _is_scaled(self, layer: Any) -> bool:
        return layer.k_scale is not None and self.token_to_kv_pool.dtype.itemsize == 1

    def _find_keys(
        self, layer: Any, batch: Any, k: Tensor | None, v: Tensor | None, is_saved: bool
    ) -> dict[str, Any]:
        """The arguments of `attention` that say where the keys and values are."""
        step, pool = self.forward_metadata, self.kv_layers.read(layer.layer_id)
        keys = pool.key()
        _refuse({"a cache that is not [slots, heads, size]": keys.ndim != 3})
        # MLA expands the heads of a new prompt, and an encoder may keep nothing.
        is_expanded = self._is_mla and keys.shape[1:] != (layer.tp_k_head_num, layer.qk_head_dim)
        if is_expanded or (layer.attn_type == AttentionType.ENCODER_ONLY and not is_saved):
            _refuse({"a cached prefix beside uncached keys": any(batch.extend_prefix_lens_cpu)})
            return {"k": k, "v": v, "k_starts": step.q_starts}

        has_own_pool = self.kv_layers.plays(layer.layer_id, WINDOW)
        table = step.window_table if has_own_pool else step.table
        found = {"k": self._in_pages(keys), "page_table": table, "lengths": step.lengths}
        if self._is_mla:
            found["v_head_size"] = layer.v_head_dim
        else:
            found["v"] = self._in_pages(pool.value())
        if self._is_scaled(layer):
            found["k_scale"] = layer.k_scale
            found["v_scale"] = None if self._is_mla else layer.v_scale
        return found

    def _in_pages(self, rows: Tensor) -> Tensor:
        size = self._planner.page_size
        return torch.unflatten(rows[: len(rows) // size * size], 0, (-1, size))

    def _describe(self, layer: Any, step: Step) -> dict[str, Any]:
        """The arguments of `attention` that give the layer's scores and mask."""
        _refuse({
            f"layers of the type '{layer.attn_type.value}'": layer.attn_type not in _LAYER_TYPES,
            "a temperature that depends on the length": layer.xai_temperature_len > 0,
            "a window that is anchored at the start": layer.window_anchor_at_start,
            "a cap of logits other than tanh": layer.logit_capping_method != "tanh",
        })  # fmt: skip
        is_causal = layer.attn_type == AttentionType.DECODER and step.tree_mask is None
        # SGLang's window counts the earlier keys only.
        reach = layer.sliding_window_size
        return {
            "scale": layer.scaling,
            "softcap": layer.logit_cap or None,
            "causal": is_causal,
            "window": (reach, 0 if is_causal else reach) if reach > -1 else None,
            "chunk": self._chunk if layer.use_irope else None,
            "tree_mask": step.tree_mask,
        }
