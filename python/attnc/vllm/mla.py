"""The backends for multi-head latent attention: `--attention-backend ATTNC_MLA`."""

# vLLM is not installed where types are checked.
# mypy: allow-subclassing-any

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonBackend,
    MLACommonDecodeMetadata,
    MLACommonImpl,
    MLACommonMetadata,
    MLACommonMetadataBuilder,
    MLACommonPrefillMetadata,
    QueryLenSupport,
)
from vllm.v1.attention.backend import AttentionCGSupport, AttentionType, MLAAttentionImpl
from vllm.v1.attention.backends.mla.prefill.base import MLAPrefillBackend
from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

from attnc._adapters import adapt
from attnc._adapters.shards import Shard
from attnc._attention.api import attention
from attnc.vllm._batch import Batch
from attnc.vllm._layer import Scales, attend_latent
from attnc.vllm._sparse import write_latent
from attnc.vllm.backend import Capabilities, ShardBuilder
from attnc.vllm_ops._formats import PLAIN, typed


class AttncMLABackend(Capabilities, MLACommonBackend):
    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16]
    # vLLM's MLA layer reads every FP8 cache as E4M3.
    supported_kv_cache_dtypes: ClassVar = [*PLAIN, "fp8", "fp8_e4m3"]

    @staticmethod
    def get_name() -> str:
        return "ATTNC_MLA"

    @staticmethod
    def get_impl_cls() -> type["AttncMLAImpl"]:
        return AttncMLAImpl

    @staticmethod
    def get_builder_cls() -> type["AttncMLAMetadataBuilder"]:
        return AttncMLAMetadataBuilder


@dataclass
class AttncMLADecodeMetadata(MLACommonDecodeMetadata):
    query_start_loc: Tensor
    max_query_len: int
    shard: Shard | None


class AttncMLAMetadataBuilder(ShardBuilder, MLACommonMetadataBuilder[MLACommonMetadata]):
    # vLLM's MLA prefill is planned on the host, so only decode can be captured.
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = QueryLenSupport.VARLEN
    supports_non_causal_multi_token_decode = True
    supports_non_causal_multi_token_dcp = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs, supports_dcp_with_varlen=True)
        # So that no kernel is compiled later, even if vLLM's own warm-up is turned off.
        for name in self.layer_names:
            layer = self.compilation_config.static_forward_context[name]
            cache, batch = self.make_example(causal=True)
            layer.impl.rehearse(layer, cache[:, 0], batch)
            if self.non_causal_multi_token_decode:
                layer.impl.rehearse(layer, cache[:, 0], replace(batch, causal=False))

    def _build_decode(
        self,
        block_table_tensor: Tensor,
        seq_lens_device: Tensor,
        max_seq_len: int,
        query_start_loc_cpu: Tensor,
        query_start_loc_device: Tensor,
        num_decode_tokens: int,
        max_query_len: int,
        dcp_tot_seq_lens_device: Tensor | None,
    ) -> AttncMLADecodeMetadata:
        shard, totals = None, dcp_tot_seq_lens_device
        if totals is not None:
            shard = Shard(self.rank, self.ranks, self.cp_kv_cache_interleave_size, totals)
        return AttncMLADecodeMetadata(
            block_table=block_table_tensor,
            seq_lens=seq_lens_device,
            dcp_tot_seq_lens=totals,
            query_start_loc=query_start_loc_device,
            # Non-causal blocks count as decodes however long they are.
            max_query_len=max(max_query_len, int(query_start_loc_cpu.diff().max())),
            shard=shard,
        )


class LatentImpl(MLAAttentionImpl[Any]):
    """What dense and sparse MLA have in common."""

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None,
        attn_type: str,
        kv_sharing_target_layer_name: str | None,
        **mla_args: Any,
    ) -> None:
        adapt.unsupported(
            "vLLM's MLA prefill cannot apply it",
            alibi_slopes=alibi_slopes,
            sliding_window=sliding_window,
            logits_soft_cap=logits_soft_cap,
            attn_type=attn_type != AttentionType.DECODER,
        )
        super().__init__(
            num_heads, head_size, scale, num_kv_heads, alibi_slopes, sliding_window,
            kv_cache_dtype, logits_soft_cap, attn_type, kv_sharing_target_layer_name, **mla_args,
        )  # fmt: skip
        # Queries keep their 16 bits beside an FP8 cache.
        self.supports_quant_query_input = False
        self.invariant, self.dtype = envs.VLLM_BATCH_INVARIANT, torch.get_default_dtype()
        # The layer makes this choice next.
        choices = get_current_vllm_config().attention_config
        choices.mla_prefill_backend = choices.mla_prefill_backend or MLAPrefillBackendEnum["ATTNC"]

    def do_kv_cache_update(
        self,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
        kv_cache_dtype: str,
        k_scale: Tensor,
        skip_scale: bool = False,
    ) -> None:
        if kv_cache.numel():
            rotary, slots = k_pe.squeeze(1), slot_mapping.flatten()
            scale = None if skip_scale else k_scale
            write_latent(kv_c_normed, rotary, kv_cache, slots, kv_cache_dtype, scale)

    def rehearse_write(self, layer: Any, kv_cache: Tensor) -> None:
        token = kv_cache.new_zeros(1, 1, self.head_size, dtype=self.dtype)
        latent, rotary = token.tensor_split([self.kv_lora_rank], -1)
        slots, kind = token.new_zeros(1, dtype=torch.int64), self.kv_cache_dtype
        # vLLM skips a scale of 1.
        scale = (layer._k_scale, layer._k_scale_float == 1.0)
        self.do_kv_cache_update(latent[:, 0], rotary, kv_cache, slots, kind, *scale)


class AttncMLAImpl(LatentImpl, MLACommonImpl[MLACommonMetadata]):
    can_return_lse_for_decode = True
    supports_dcp = True
    supports_mtp_with_cp_non_trivial_interleave_size = True

    def forward_mqa(
        self,
        q: Tensor | tuple[Tensor, Tensor],
        kv_c_and_k_pe_cache: Tensor,
        attn_metadata: MLACommonMetadata,
        layer: Scales,
    ) -> tuple[Tensor, Tensor | None]:
        decode = attn_metadata.decode
        batch = Batch(
            query_start_loc=decode.query_start_loc,
            seq_lens=decode.seq_lens,
            block_table=decode.block_table,
            slot_mapping=None,
            max_query_len=decode.max_query_len,
            causal=attn_metadata.causal,
            shard=decode.shard,
        )
        return self._attend(q, kv_c_and_k_pe_cache, batch, layer)

    def rehearse(self, layer: Any, kv_cache: Tensor, batch: Batch) -> None:
        """Runs the kernels of a step of one token, without the other ranks."""
        heads = self.num_heads * (batch.shard.ranks if batch.shard else 1)
        query = kv_cache.new_zeros(1, heads, self.head_size, dtype=self.dtype)
        self.rehearse_write(layer, kv_cache)
        self._attend(query, typed(kv_cache, self.kv_cache_dtype), batch, layer)

    def _attend(
        self, q: Tensor | tuple[Tensor, Tensor], kv_cache: Tensor, batch: Batch, layer: Scales
    ) -> tuple[Tensor, Tensor | None]:
        return attend_latent(
            q,
            kv_cache,
            batch,
            latent_size=self.kv_lora_rank,
            scale=self.scale,
            k_scale=layer._k_scale,
            with_lse=self.need_to_return_lse_for_decode,
            invariant=self.invariant,
        )


class AttncMLAPrefillBackend(MLAPrefillBackend):
    """Attention over the keys and values that vLLM has expanded from the latent ones."""

    supports_compute_capability = Capabilities.supports_compute_capability

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.vllm_config.model_config is not None:
            self._compile_kernels()

    def _compile_kernels(self) -> None:
        """vLLM's own warm-up has no prompt with cached keys, and can be turned off."""
        device = self.vllm_config.device_config.device
        options = {"dtype": self.vllm_config.model_config.dtype, "device": device}
        q = torch.zeros(1, self.num_heads, self.qk_nope_head_dim + self.qk_rope_head_dim, **options)
        v = torch.zeros(1, self.num_heads, self.v_head_dim, **options)
        starts = torch.arange(2, dtype=torch.int32, device=device)
        step = SimpleNamespace(query_start_loc=starts, cu_seq_lens=starts, max_query_len=1)
        self.prepare_metadata(step)
        for has_context in (False, True):
            self.run_prefill_new_tokens(q, q, v, return_softmax_lse=has_context)
        self.run_prefill_context_chunk(step, q, q, v)

    @staticmethod
    def get_name() -> str:
        return "ATTNC"

    def supports_out(self) -> bool:
        return True

    def run_prefill_new_tokens(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        return_softmax_lse: bool,
        out: Tensor | None = None,
        output_scale: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        adapt.unsupported("the output is not quantised", output_scale=output_scale)
        step = self._prefill_metadata
        lse = adapt.new_lse(q) if return_softmax_lse else None
        out = self._attend(step, q, k, v, lse, out=out, k_starts=step.query_start_loc, causal=True)
        return out if lse is None else (out, lse)

    def run_prefill_context_chunk(
        self,
        chunk: MLACommonPrefillMetadata.ContextChunk,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        out: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        lse = adapt.new_lse(q)
        return self._attend(chunk, q, k, v, lse, out=out, k_starts=chunk.cu_seq_lens), lse

    def _attend(
        self, queries: Any, q: Tensor, k: Tensor, v: Tensor, lse: Tensor | None, **options: Any
    ) -> Tensor:
        """`queries` is the metadata of a step, or of a chunk."""
        return attention(
            q,
            k,
            v,
            scale=self.scale,
            lse=None if lse is None else lse.mT,
            q_starts=queries.query_start_loc,
            max_queries=queries.max_query_len,
            invariant=envs.VLLM_BATCH_INVARIANT,
            **options,
        )
