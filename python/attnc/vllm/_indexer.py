"""Lets vLLM's indexer of DeepSeek's kind run without DeepGEMM, and without Triton's e4m3.

A replacement is made when the first model needs it, and stays for the life of the process.
"""

import functools
import logging
import os
from typing import Any

import torch
from vllm.platforms import current_platform
from vllm.utils.deep_gemm import is_deep_gemm_supported, mqa_logits_use_mx_scales

from attnc import deep_gemm, records
from attnc._runtime.errors import DeviceError
from attnc.vllm import _e4m3
from attnc.vllm._imports import after_import, replace, surround

_LAYER = "vllm.model_executor.layers.sparse_attn_indexer"
_BUILDER = "vllm.v1.attention.backends.mla.indexer"
_V32_KERNELS = "vllm.models.deepseek_v32.common.kernels"
_PACKING = "vllm.v1.attention.ops.common"

# By the start of an architecture's name: Triton kernels with e4m3 that attnc does not replace.
_OTHER_USES_OF_E4M3 = {
    "DeepseekV41": "its compressor; on 8.0, name no backend, and vLLM takes other kernels",
    "DeepseekV4": "its compressor and its indexer's queries",
    "Glm5Next": "its pooled index keys",
    "HYV4Flash": "its pooled index keys",
    "HYV4VL": "its indexer's queries",
    "KimiK3": "its indexer's queries and keys",
}


def prepare(config: Any) -> None:
    """Makes the replacements that this GPU needs, or says why the model cannot run on it."""
    if not current_platform.has_device_capability(89):
        _refuse_other_uses_of_e4m3(config.model_config)
        _replace_e4m3()
    if not is_deep_gemm_supported():
        if mqa_logits_use_mx_scales():
            raise DeviceError(
                "on compute capability 10.x, vLLM gives the indexer MX scales, which attnc does "
                "not read: it needs DeepGEMM, and so nvcc and VLLM_USE_DEEP_GEMM=1"
            )
        _replace_deep_gemm()


def _refuse_other_uses_of_e4m3(model: Any) -> None:
    cause = "needs compute capability 8.9, as vLLM's Triton kernels use e4m3 for"
    for start, use in _OTHER_USES_OF_E4M3.items():
        if model.architecture.startswith(start):
            raise DeviceError(f"{model.architecture} {cause} {use}")
    text = model.hf_text_config
    if text.model_type == "mistral_large_4" and text.indexer_ssmax_scaling:
        fusions = os.environ.get("VLLM_ML4_FUSIONS", "all").split(",")
        if {"all", "indexer_q"} & {name.strip() for name in fusions}:
            raise DeviceError(
                f"{model.architecture} {cause} the fusion indexer_q; "
                "leave it out of VLLM_ML4_FUSIONS, or set that to 'none'"
            )


def _after_each_builder(rehearse: Any) -> None:
    """So that no kernel is compiled later. `rehearse` takes a builder, and one page of keys."""

    def make_builder(initialise: Any, builder: Any, *args: Any, **options: Any) -> None:
        initialise(builder, *args, **options)
        shape = (1, builder.kv_cache_spec.num_states, records.INDEXER.size)
        rehearse(builder, torch.zeros(shape, dtype=torch.uint8, device=builder.device))

    surround(_BUILDER, "DeepseekV32IndexerMetadataBuilder", make_builder)


@functools.cache
def _replace_deep_gemm() -> None:
    logging.getLogger("attnc").info("attnc: computing the indexer's logits in place of DeepGEMM")
    home = "vllm.utils.deep_gemm"
    replace(home, "fp8_fp4_mqa_logits", lambda _: deep_gemm.fp8_fp4_mqa_logits)
    replace(home, "fp8_fp4_paged_mqa_logits", lambda _: deep_gemm.fp8_fp4_paged_mqa_logits)
    # vLLM's wheel has DeepGEMM even where it cannot run. The layer only asks whether anything
    # computes logits, but the builder would plan DeepGEMM's work.
    after_import(_LAYER, lambda module: setattr(module, "has_deep_gemm", lambda: True))
    after_import(_BUILDER, lambda module: setattr(module, "has_deep_gemm", lambda: False))
    _after_each_builder(_rehearse_logits)


def _rehearse_logits(builder: Any, page: torch.Tensor) -> None:
    model = builder.vllm_config.model_config.hf_text_config
    if (heads := getattr(model, "index_n_heads", None)) is None:
        return
    q = page.new_zeros(2, heads, records.INDEXER.columns).view(torch.float8_e4m3fn)
    weights = page.new_zeros(2, heads, dtype=torch.float32)
    zeros = page.new_zeros(2, 2, dtype=torch.int32)
    keys = (q[:, 0].contiguous(), weights[:, 0].contiguous())
    deep_gemm.fp8_fp4_mqa_logits((q, None), keys, weights, zeros[0], zeros[0], 1)
    # Without DeepGEMM, vLLM gives more than two tokens of a request a row each.
    for tokens in range(1, 2 + (builder.num_speculative_tokens == 1)):
        queries, step = (q[None, :tokens], None), (zeros[:1, :tokens], zeros[:1], None, 1)
        deep_gemm.fp8_fp4_paged_mqa_logits(queries, page[:, :, None], weights[:tokens], *step)


@functools.cache
def _replace_e4m3() -> None:
    logging.getLogger("attnc").info("attnc: writing the indexer's FP8 in place of Triton")
    replace(_V32_KERNELS, "fused_norm_rope", _e4m3.write_fp8_apart)
    replace(_V32_KERNELS, "fused_q", lambda _: _e4m3.fused_q)
    replace(_LAYER, "fused_indexer_q_rope_quant", lambda _: _e4m3.fused_indexer_q_rope_quant)
    replace(_PACKING, "pack_seq_triton", _e4m3.pack_as_bytes)
    after_import(_PACKING, _warm_packing_up_for_bytes)
    _after_each_builder(_rehearse_write)


def _warm_packing_up_for_bytes(module: Any) -> None:
    kernel = module._PACK_SEQ_TRITON_KERNEL
    register = kernel.register_warmup
    kernel.register_warmup = lambda **_: register(dtype=torch.uint8, pad_value=0)


def _rehearse_write(builder: Any, page: torch.Tensor) -> None:
    key = page.new_zeros(1, records.INDEXER.columns, dtype=torch.float32)
    _e4m3.write_index_keys(key, page, page.new_zeros(1, dtype=torch.int64))
