"""The backend for sparse MLA, as in DeepSeek V3.2. Naming ATTNC_MLA selects it where it is due."""

# vLLM is not installed where types are checked.
# mypy: allow-subclassing-any

from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention.sparse_mla_attention import (
    SparseMLACommonImpl,
    SparseMLACommonMetadata,
    SparseMLACommonMetadataBuilder,
)
from vllm.v1.attention.backend import AttentionCGSupport
from vllm.v1.attention.backends.mla import indexer
from vllm.v1.attention.backends.mla.sparse_utils import align_blocks_to_rows, flat_kv_row_view
from vllm.v1.attention.ops.metadata import compute_token_to_req_indices
from vllm.v1.kv_cache_interface import AttentionSpec

from attnc.vllm import _indexer
from attnc.vllm._layer import Scales
from attnc.vllm._sparse import RECORD_COLUMNS, RECORDS, attend_to_rows
from attnc.vllm.backend import ShardBuilder
from attnc.vllm.mla import AttncMLABackend, LatentImpl


class AttncSparseMLABackend(AttncMLABackend):
    supported_kv_cache_dtypes: ClassVar = [*AttncMLABackend.supported_kv_cache_dtypes, RECORDS]

    @staticmethod
    def get_name() -> str:
        return "ATTNC_MLA_SPARSE"

    @staticmethod
    def get_impl_cls() -> type["AttncSparseMLAImpl"]:
        return AttncSparseMLAImpl

    @staticmethod
    def get_builder_cls() -> type["AttncSparseMLAMetadataBuilder"]:
        return AttncSparseMLAMetadataBuilder

    @classmethod
    def is_sparse(cls) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def customize_spec(cls, spec: AttentionSpec) -> AttentionSpec:
        return align_blocks_to_rows(spec)

    @classmethod
    def validate_configuration(cls, **options: Any) -> list[str]:
        reasons: list[str] = super().validate_configuration(**options)
        if options["kv_cache_dtype"] == RECORDS and options["head_size"] not in RECORD_COLUMNS:
            reasons.append(f"{RECORDS} holds 512 latent columns, and 64 rotary ones or none")
        if options.get("use_batch_invariant"):
            reasons.append("the order of vLLM's top-k, and so of the sum, is not batch invariant")
        if options.get("use_non_causal"):
            reasons.append("the indexer lists only earlier keys, so attention cannot be non-causal")
        return reasons


class AttncSparseMLAMetadataBuilder(
    ShardBuilder, SparseMLACommonMetadataBuilder[SparseMLACommonMetadata]
):
    metadata_cls = SparseMLACommonMetadata
    # The indexer plans prompts on the host, so only decode can be captured.
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._init_reorder_batch_threshold(1, supports_spec_as_decode=True)
        # So that no kernel is compiled later, even if vLLM's own warm-up is turned off.
        for name in self.layer_names:
            layer = self.vllm_config.compilation_config.static_forward_context[name]
            layer.impl.rehearse(layer, self.make_example(causal=True)[0][:, 0])

    def update_draft_decode_metadata(self, metadata: SparseMLACommonMetadata) -> None:
        """All else is a view of the runner's buffers."""
        if tokens := metadata.num_decode_tokens:
            starts, requests = metadata.query_start_loc, metadata.req_id_per_token
            compute_token_to_req_indices(starts, requests, tokens, tokens)


class AttncSparseMLAImpl(LatentImpl, SparseMLACommonImpl[SparseMLACommonMetadata]):
    supports_pcp = False
    # Elsewhere, a second stream for turning positions into slots costs more than it saves.
    group_conversion_decode_only = True

    def __init__(self, *args: Any, sinks: Tensor | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config, self.sinks = get_current_vllm_config(), sinks
        # FlashInfer would compile that copy at the first short prompt.
        self._use_flashinfer_concat_mla_k = False
        if sinks is not None:
            # vLLM's dense path for short prompts has no sinks.
            config.attention_config.sparse_mla_force_mqa = True
        # Some models have an indexer of their own class.
        _indexer.prepare(config)
        if config.kernel_config.enable_jit_warmup:
            # vLLM's layer asks for these only under the names of its own backends.
            indexer._PREPARE_UNIFORM_DECODE_KERNEL.register_warmup()
            indexer._BUILD_PREFILL_CHUNK_METADATA_KERNEL.register_warmup()

    def _forward_mqa_kernel(
        self,
        q: Tensor | tuple[Tensor, Tensor],
        kv_cache: Tensor,
        topk_indices: Tensor,
        valid_counts: Tensor,
        *,
        layer: Scales,
        block_size: int,
        is_decode: bool,
    ) -> tuple[Tensor, None]:
        out = attend_to_rows(
            q,
            flat_kv_row_view(kv_cache, block_size)[0],
            topk_indices,
            valid_counts,
            kind=self.kv_cache_dtype,
            latent_size=self.kv_lora_rank,
            k_scale=layer._k_scale,
            scale=self.scale,
            sinks=self.sinks,
        )
        return out, None

    def rehearse(self, layer: Any, kv_cache: Tensor) -> None:
        """Runs the kernels of a step of one token."""
        self.rehearse_write(layer, kv_cache)
        query = kv_cache.new_zeros(1, self.num_heads, self.head_size, dtype=self.dtype)
        slots = kv_cache.new_zeros(1, layer.topk_buffer_width, dtype=torch.int32)
        step = {"layer": layer, "block_size": kv_cache.shape[1], "is_decode": True}
        self._forward_mqa_kernel(query, kv_cache, slots, slots.new_ones(1), **step)
