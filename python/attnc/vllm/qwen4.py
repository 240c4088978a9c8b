"""The attention of Qwen4's sparse layers: listed blocks, and the block that is still unfinished."""

# vLLM is not installed where types are checked.
# mypy: allow-subclassing-any

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.models.qwen4_exp.nvidia.qsa import (
    Qwen4ExpQSABackend,
    Qwen4ExpQSAImpl,
    Qwen4ExpQSANvidiaMetadata,
    Qwen4ExpQSANvidiaMetadataBuilder,
)

from attnc._adapters import adapt
from attnc.vllm._sparse import add_open_blocks, attend_to_blocks
from attnc.vllm.backend import make_example


def adopt(layer: Any) -> None:
    """Gives attnc's kernel to a layer that has just been made."""
    stock = layer.impl
    adapt.unsupported(
        "attnc reads Qwen4's keys in 16 or 8 bits, on the device",
        nvfp4=stock.is_nvfp4,
        hisparse_config=stock.index_group is not None,
    )
    shape = (stock.num_heads, stock.head_size, stock.scale, stock.num_kv_heads)
    layer.impl = AttncQwen4Impl(*shape, stock.kv_cache_dtype)
    layer.attn_backend, layer.flashinfer_qsa_supported = AttncQwen4Backend, False


class AttncQwen4Backend(Qwen4ExpQSABackend):
    @staticmethod
    def get_impl_cls() -> type["AttncQwen4Impl"]:
        return AttncQwen4Impl

    @staticmethod
    def get_builder_cls() -> type["AttncQwen4MetadataBuilder"]:
        return AttncQwen4MetadataBuilder


@dataclass(kw_only=True)
class AttncQwen4Metadata(Qwen4ExpQSANvidiaMetadata):
    query_start_loc: Tensor


class AttncQwen4MetadataBuilder(Qwen4ExpQSANvidiaMetadataBuilder):
    def __init__(self, spec: Any, layer_names: list[str], config: Any, device: Any) -> None:
        super().__init__(spec, layer_names, config, device)
        self.use_flashinfer = False
        # So that no kernel is compiled later, even if vLLM's own warm-up is turned off.
        kv_cache, batch = make_example(spec, device)
        for name in layer_names:
            layer = config.compilation_config.static_forward_context[name]
            q = kv_cache.new_zeros(1, layer.num_heads, layer.head_dim, dtype=torch.bfloat16)
            blocks, starts = (
                torch.full_like(layer.topk_indices_buffer[:1], -1),
                batch.query_start_loc,
            )
            lists = add_open_blocks(blocks, starts[:1], starts, layer.indexer.compress_ratio)
            layer.impl.attend_to_lists(
                layer, q.to(layer.q_dtype), kv_cache, q, batch.block_table, 1, lists
            )

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> AttncQwen4Metadata:
        common = common_attn_metadata
        stock = super().build(common_prefix_len, common, fast_build)
        starts = common.query_start_loc[: common.num_reqs + 1]
        return AttncQwen4Metadata(**vars(stock), query_start_loc=starts)


class AttncQwen4Impl(Qwen4ExpQSAImpl):
    def forward(
        self,
        layer: Any,
        query: Tensor,
        kv_cache: Tensor,
        attn_metadata: AttncQwen4Metadata,
        output: Tensor,
        *,
        token_to_req: Tensor,
        use_prefill_config: bool,
        output_gate: Tensor,
        block_indices: Tensor,
        positions: Tensor,
    ) -> Tensor:
        batch = attn_metadata
        if tokens := batch.num_actual_tokens:
            starts, size, out = batch.query_start_loc, layer.indexer.compress_ratio, output[:tokens]
            lists = add_open_blocks(block_indices[:tokens], positions[:tokens], starts, size)
            table = batch.block_table[: len(starts) - 1]
            self.attend_to_lists(
                layer, query[:tokens], kv_cache, out, table, batch.max_query_len, lists
            )
            out.mul_(output_gate[:tokens].view_as(out).float().sigmoid_())
        return output

    def attend_to_lists(
        self,
        layer: Any,
        q: Tensor,
        kv_cache: Tensor,
        out: Tensor,
        table: Tensor,
        longest: int,
        lists: dict[str, Any],
    ) -> None:
        layout = {"page_table": table, "max_queries": longest}
        attend_to_blocks(
            layer, q, kv_cache, self.kv_cache_dtype, scale=self.scale, out=out, **layout, **lists
        )
