"""The attention of MiniMax M3's sparse layers: each KV head has its own list of blocks."""

# vLLM is not installed where types are checked.
# mypy: allow-subclassing-any

from typing import Any

import torch
from torch import Tensor
from vllm.forward_context import get_forward_context
from vllm.models.minimax_m3.common.sparse_attention import (
    MiniMaxM3SparseBackend,
    MiniMaxM3SparseImpl,
    MiniMaxM3SparseMetadataBuilder,
)

from attnc._launch.operands import refuse
from attnc.vllm._sparse import attend_to_blocks
from attnc.vllm.backend import make_example
from attnc.vllm_ops._formats import PLAIN, QUANTISED


class AttncMiniMaxBackend(MiniMaxM3SparseBackend):
    @staticmethod
    def get_impl_cls() -> type["AttncMiniMaxImpl"]:
        return AttncMiniMaxImpl

    @staticmethod
    def get_builder_cls() -> type["AttncMiniMaxMetadataBuilder"]:
        return AttncMiniMaxMetadataBuilder


class AttncMiniMaxMetadataBuilder(MiniMaxM3SparseMetadataBuilder):
    def __init__(self, spec: Any, layer_names: list[str], config: Any, device: Any) -> None:
        super().__init__(spec, layer_names, config, device)
        # So that no kernel is compiled later, even if vLLM's own warm-up is turned off.
        kv_cache, batch = make_example(spec, device)
        for name in layer_names:
            layer = config.compilation_config.static_forward_context[name]
            impl, dtype = layer.impl, config.model_config.dtype
            q = kv_cache.new_zeros(1, impl.num_heads, impl.head_size, dtype=dtype)
            blocks = torch.full_like(layer.topk_indices_buffer[:1], -1)
            impl.attend(layer, q, kv_cache, blocks, None, **batch.layout())
            layout = {"page_table": batch.block_table, "lengths": batch.seq_lens}
            impl.attend(layer, q[None], kv_cache, blocks[None], None, **layout)


class AttncMiniMaxImpl(MiniMaxM3SparseImpl):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.kv_cache_dtype not in (kinds := (*PLAIN, *QUANTISED)):
            refuse("kv_cache_dtype", f"one of {', '.join(kinds)}", self.kv_cache_dtype)

    def forward(self, layer: Any, query: Tensor, kv_cache: Tensor, output: Tensor) -> Tensor:
        if not isinstance(step := get_forward_context().attn_metadata, dict):
            return output
        batch = step[layer.layer_name]
        q, out = (rows.view(len(rows), self.num_heads, -1) for rows in (query, output))
        tokens, decodes = (q, layer.topk_indices_buffer, out), batch.num_decode_tokens
        if part := batch.decode:
            q, blocks, out = (
                rows[:decodes].unflatten(0, (batch.num_decodes, -1)) for rows in tokens
            )
            layout = {"page_table": part.block_table, "lengths": part.seq_lens}
            self.attend(layer, q, kv_cache, blocks, out, **layout)
        if part := batch.prefill:
            q, blocks, out = (rows[decodes : batch.num_actual_tokens] for rows in tokens)
            layout = {"page_table": part.block_table, "lengths": part.seq_lens}
            layout |= {"q_starts": part.cu_seqlens_q, "max_queries": part.max_query_len}
            self.attend(layer, q, kv_cache, blocks, out, **layout)
        return output

    def attend(
        self,
        layer: Any,
        q: Tensor,
        kv_cache: Tensor,
        blocks: Tensor,
        out: Tensor | None,
        **layout: Any,
    ) -> None:
        # The indexer leaves the lists of padding as they were.
        lists = {"indices": blocks, "granule": self.block_size, "skip_outside": True}
        attend_to_blocks(
            layer, q, kv_cache, self.kv_cache_dtype, scale=self.scale, out=out, **lists, **layout
        )
