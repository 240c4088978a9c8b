"""The backend for multi-head and grouped-query attention: `--attention-backend ATTNC`."""

# vLLM is not installed where types are checked.
# mypy: allow-subclassing-any

import inspect
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm import envs
from vllm.config import VllmConfig, get_current_vllm_config_or_none
from vllm.distributed.parallel_state import get_dcp_group, get_dcp_world_size_and_rank
from vllm.platforms.interface import DeviceCapability
from vllm.v1 import kv_cache_interface
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
    MultipleOf,
)
from vllm.v1.kv_cache_interface import AttentionSpec, compute_layer_kv_cache_shape_bytes

from attnc._adapters.adapt import unsupported
from attnc._adapters.shards import Shard
from attnc._attention.binder import is_head_size
from attnc._runtime.errors import NoKernelError
from attnc.vllm import _nvfp4
from attnc.vllm._batch import Batch
from attnc.vllm._images import find_images
from attnc.vllm._layer import PER_TOKEN, SCALE_BYTES, Layer, Scales
from attnc.vllm._prefixes import Planner
from attnc.vllm._reference import ReferenceWindow
from attnc.vllm_ops._formats import PLAIN, QUANTISED

_ENCODERS = (AttentionType.ENCODER, AttentionType.ENCODER_ONLY)

# The most workspace that long prompts take for their copy of a quantised cache.
_COPY_BYTES = 256 << 20


def _always(*args: object, **kwargs: object) -> bool:
    return True


class Capabilities:
    """What the backends with and without MLA have in common."""

    supports_non_causal = supports_batch_invariance = staticmethod(_always)

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: object = None) -> list[MultipleOf]:
        # Any size works. Where vLLM is free to choose, this keeps it to fast ones.
        return [MultipleOf(16)]

    @classmethod
    def supports_compute_capability(cls, capability: DeviceCapability) -> bool:
        return bool(capability.major >= 8)


class AttncBackend(Capabilities, AttentionBackend):
    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16, torch.float32]
    supported_kv_cache_dtypes: ClassVar = [*PLAIN, *QUANTISED, *PER_TOKEN, _nvfp4.NAME]
    forward_includes_kv_cache_update = False
    supports_attn_type = supports_sliding_window = staticmethod(_always)
    supports_sink = supports_per_head_quant_scales = staticmethod(_always)
    supports_rswa = staticmethod(_always)

    @classmethod
    def supports_mm_prefix(cls) -> bool:
        from vllm.model_executor.layers.attention import Attention

        # Before 0.36, Gemma 4 hid images from some layers in the metadata of vLLM's own backends.
        return "use_mm_prefix" in inspect.signature(Attention.__init__).parameters

    @staticmethod
    def get_name() -> str:
        return "ATTNC"

    @staticmethod
    def get_impl_cls() -> type["AttncImpl"]:
        return AttncImpl

    @staticmethod
    def get_builder_cls() -> type["AttncMetadataBuilder"]:
        return AttncMetadataBuilder

    @classmethod
    def customize_spec(cls, spec: AttentionSpec) -> AttentionSpec:
        if spec.state_content_bytes is None and spec.kv_quant_mode.is_nvfp4:
            from attnc.vllm._nvfp4_spec import Nvfp4Spec

            return Nvfp4Spec.of(spec)
        if spec.state_content_bytes is not None or not spec.kv_quant_mode.is_per_token_head:
            return spec
        return replace(spec, state_content_bytes=spec.head_size + spec.head_size_v + SCALE_BYTES)

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        return is_head_size(head_size)

    @classmethod
    def supports_head_size_v(cls, head_size: int, head_size_v: int) -> bool:
        return cls.supports_head_size(head_size_v)

    @classmethod
    def validate_configuration(cls, **options: Any) -> list[str]:
        reasons: list[str] = super().validate_configuration(**options)
        if options["use_mm_prefix"] and options.get("use_batch_invariant"):
            reasons.append("a step with an image has its own kernel, which is not batch invariant")
        if options.get("use_rswa") and options.get("use_dcp"):
            reasons.append("a reference window cannot have decode context parallelism")
        if options["kv_cache_dtype"] == _nvfp4.NAME and (
            options["head_size"] % 64 or options["dtype"] == torch.float32
        ):
            reasons.append("nvfp4 needs a 16-bit model whose head size is a multiple of 64")
        if options["kv_cache_dtype"] == _nvfp4.NAME and not hasattr(
            kv_cache_interface, "MultiComponentSpec"
        ):
            reasons.append("nvfp4 needs vLLM 0.36 or later")
        return reasons


def _has_images(config: VllmConfig) -> bool:
    return config.model_config is not None and bool(config.model_config.is_mm_prefix_lm)


def make_example(spec: AttentionSpec, device: torch.device) -> tuple[Tensor, Batch]:
    """A cache of one block and a step of one token, which take the kernels of any other."""
    shape = compute_layer_kv_cache_shape_bytes(spec, 1)
    cache = torch.zeros(shape, dtype=torch.uint8, device=device).view(spec.dtype)
    starts = torch.arange(2, dtype=torch.int32, device=device)
    return cache, Batch(starts, starts[1:], starts[None, :1], None, 1)


class ShardBuilder(AttentionMetadataBuilder[Any]):
    """A builder of metadata that knows this rank's share of the keys, with or without MLA."""

    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
        **options: Any,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device, **options)
        self.layer_names = layer_names
        self.ranks, self.rank = get_dcp_world_size_and_rank(kv_cache_spec.dcp_sharded)
        self.interleave = vllm_config.parallel_config.cp_kv_cache_interleave_size
        # vLLM does not advance a shard's lengths between draft steps.
        self.supports_draft_decode_metadata_update = self.ranks == 1

    def update_draft_decode_metadata(self, metadata: Any) -> None:
        """The metadata holds nothing that is derived from the lengths."""

    def make_example(self, causal: bool) -> tuple[Tensor, Batch]:
        cache, batch = make_example(self.kv_cache_spec, self.device)
        if self.ranks > 1:
            batch.shard = Shard(self.rank, self.ranks, self.interleave, batch.seq_lens + 1)
        return cache, replace(batch, causal=causal)


class AttncMetadataBuilder(ShardBuilder):
    """Passes on vLLM's own buffers, with a plan of the prefixes that its sequences share."""

    supports_update_block_table = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config, self.reference = self.vllm_config, None
        page, most = self.kv_cache_spec.block_size, config.scheduler_config.max_num_seqs
        if window := config.model_config and config.model_config.rswa_window:
            self.reference = ReferenceWindow(window, page, most)
            self.supports_draft_decode_metadata_update = self.supports_update_block_table = False
        self.layers = [
            config.compilation_config.static_forward_context[n] for n in self.layer_names
        ]
        self.planner = None
        may_share = config.cache_config.enable_prefix_caching and self.ranks == 1
        if may_share and not self.reference and any(layer.impl.shares for layer in self.layers):
            # A graph's batch may be padded beyond the most requests.
            padded = config.compilation_config.max_cudagraph_capture_size or 0
            self.planner = Planner(page, max(most, padded), self.device)
        try:
            self._compile_kernels()
        except NoKernelError:
            # A strict run whose bundles have no kernels for prefixes does without.
            self.planner = None
            self._compile_kernels()

    @classmethod
    def get_cudagraph_support(
        cls, vllm_config: VllmConfig, kv_cache_spec: AttentionSpec
    ) -> AttentionCGSupport:
        # A step with an image is planned on the host, so only decode can be captured.
        has_images = _has_images(vllm_config)
        return AttentionCGSupport.UNIFORM_BATCH if has_images else AttentionCGSupport.ALWAYS

    def _compile_kernels(self) -> None:
        """vLLM's own warm-up has no image, and can be turned off."""
        config = self.vllm_config
        for layer in self.layers:
            is_decoder = layer.impl.attn_type == AttentionType.DECODER
            cache, text = self.make_example(
                is_decoder and not config.attention_config.use_non_causal
            )
            if self.reference:
                text = self.reference.apply(text, None)
            layer.impl.rehearse(layer, cache, self._plan(text))
            if is_decoder and _has_images(config):
                image = replace(text, requests=find_images({0: [(0, 1)]}, [0, 1], [1]))
                layer.impl.rehearse(layer, cache, self._plan(image))

    def _plan(self, batch: Batch) -> Batch:
        return self.planner.apply(batch) if self.planner else batch

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> Batch:
        common, count = common_attn_metadata, common_attn_metadata.num_reqs
        lengths, shard = common.seq_lens[:count], None
        if self.ranks > 1:
            shard = Shard(self.rank, self.ranks, self.interleave, lengths)
            lengths = common.dcp_local_seq_lens[:count]
        batch = Batch(
            query_start_loc=common.query_start_loc[: count + 1],
            seq_lens=lengths,
            block_table=common.block_table_tensor[:count],
            slot_mapping=common.slot_mapping,
            max_query_len=common.max_query_len,
            causal=common.causal[:count] if isinstance(common.causal, Tensor) else common.causal,
            shard=shard,
        )
        if (ranges := common.mm_req_doc_ranges) and any(ranges.values()):
            # The bound is exact for a prompt, and only a prompt has images.
            starts, bounds = (
                common.query_start_loc_cpu[: count + 1],
                common.seq_lens_cpu_upper_bound,
            )
            batch.requests = find_images(ranges, starts.tolist(), bounds.tolist())
        return (
            self.reference.apply(batch, common.rswa_prefix_lens)
            if self.reference
            else self._plan(batch)
        )

    def update_block_table(self, metadata: Batch, blk_table: Tensor, slot_mapping: Tensor) -> Batch:
        table = blk_table[: len(metadata.seq_lens)]
        moved = replace(metadata, block_table=table, slot_mapping=slot_mapping, prefixes=None)
        return self._plan(moved)

    def update_draft_decode_metadata(self, metadata: Batch) -> None:
        """vLLM cuts back the length of a draft that passes the model's limit."""
        self._plan(metadata)


class AttncImpl(AttentionImpl[Batch]):
    can_return_lse_for_decode = True
    supports_dcp = True
    supports_mtp_with_cp_non_trivial_interleave_size = True

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
        chunk_lookback: int = -1,
    ) -> None:
        if isinstance(sinks, torch.nn.Parameter):
            # Kernels read float32. Unlike a copy, this also follows weights that are loaded later.
            sinks.data = sinks.data.float()
        self.dtype = torch.get_default_dtype()
        self.num_heads, self.num_kv_heads = num_heads, num_kv_heads or num_heads
        self.head_size, self.scale = head_size, float(scale)
        self.kv_cache_dtype, self.attn_type = kv_cache_dtype, attn_type
        self.kv_sharing_target_layer_name = kv_sharing_target_layer_name
        self.calls = Layer(
            head_size=head_size,
            scale=self.scale,
            kv_cache_dtype=kv_cache_dtype,
            sliding_window=sliding_window,
            softcap=logits_soft_cap,
            alibi_slopes=None if alibi_slopes is None else torch.tensor(alibi_slopes).float(),
            sinks=sinks,
            invariant=envs.VLLM_BATCH_INVARIANT,
            chunk_lookback=chunk_lookback,
        )
        self.shares = attn_type == AttentionType.DECODER and self.calls.shares_prefixes
        config = get_current_vllm_config_or_none()
        self.all_to_all = config is not None and config.parallel_config.dcp_comm_backend == "a2a"

    def do_kv_cache_update(
        self, layer: Scales, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if self.attn_type not in _ENCODERS and kv_cache.numel():
            self.calls.write(layer, key, value, kv_cache, slot_mapping)

    def forward(
        self,
        layer: Scales,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Batch | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if output_scale is not None or output_block_scale is not None:
            unsupported(
                "the output is not quantised",
                output_scale=output_scale,
                output_block_scale=output_block_scale,
            )
        if attn_metadata is None:
            # vLLM is measuring its memory, and has no cache yet.
            if self.kv_cache_dtype not in PLAIN:
                torch.empty(_COPY_BYTES, dtype=torch.uint8, device=output.device)
            return output.zero_()
        if self.attn_type in _ENCODERS:
            self.calls.encode(query, key, value, attn_metadata, output)
        elif attn_metadata.shard is None:
            self.calls.attend(layer, query, kv_cache, attn_metadata, output)
        else:
            output.copy_(self._attend_to_shards(layer, query, kv_cache, attn_metadata))
        return output

    def rehearse(self, layer: Any, kv_cache: Tensor, batch: Batch) -> None:
        """Runs the kernels of a step of one token, without the other ranks."""
        heads = self.num_heads * (batch.shard.ranks if batch.shard else 1)
        v_size = getattr(layer, "head_size_v", self.head_size)
        query, key, value, out = (
            kv_cache.new_zeros(1, count, size, dtype=self.dtype)
            for count, size in (
                (heads, self.head_size),
                (self.num_kv_heads, self.head_size),
                (self.num_kv_heads, v_size),
                (heads, v_size),
            )
        )
        if self.attn_type in _ENCODERS:
            self.calls.encode(query, key, value, batch, out)
            return
        lse = query.new_empty((1, heads), dtype=torch.float32) if batch.shard else None
        self.do_kv_cache_update(layer, key, value, kv_cache, batch.block_table[0].long())
        self.calls.attend(layer, query, kv_cache, batch, out, lse)

    def _attend_to_shards(
        self, layer: Scales, query: Tensor, kv_cache: Tensor, batch: Batch
    ) -> Any:
        """Each rank runs the heads of all on its own keys, and gets its heads back merged."""
        from vllm.v1.attention.ops.dcp import cp_lse_ag_out_rs, dcp_a2a_lse_reduce

        group = get_dcp_group()
        query = group.all_gather(query.contiguous(), dim=1)
        lse = query.new_empty(query.shape[:2], dtype=torch.float32)
        out = self.calls.attend(layer, query, kv_cache, batch, lse=lse)
        return (dcp_a2a_lse_reduce if self.all_to_all else cp_lse_ag_out_rs)(out, lse, group)
