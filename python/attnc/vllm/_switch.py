"""Makes the name of an attnc backend enough, also where a model chooses its own kernels.

Nothing changes for a model that has another backend.
"""

import functools
from typing import Any

from attnc.vllm._imports import after_import, replace

_DENSE_MLA, _SPARSE_MLA = "ATTNC_MLA", "ATTNC_MLA_SPARSE"


@functools.cache
def follow_the_name() -> None:
    replace("vllm.v1.attention.selector", "_cached_get_attn_backend", _choose_dense_or_sparse)
    after_import("vllm.model_executor.layers.sparse_attn_indexer", _prepare_indexers)
    for model in ("deepseek_v4", "deepseek_v41"):
        home = f"vllm.models.{model}.nvidia.model"
        replace(home, "_select_dsv4_attn_cls", functools.partial(_choose_v4_layer, model))
    minimax = "vllm.models.minimax_m3.common.sparse_attention"
    replace(minimax, "select_main_backend_and_impl_cls", _choose_minimax_backend)
    replace(minimax, "minimax_m3_use_flashinfer_msa", _deny)
    after_import("vllm.models.qwen4_exp.nvidia.qsa", _adopt_qwen4_layers)


def _is_on(config: Any = None) -> bool:
    from vllm.config import get_current_vllm_config_or_none

    config = config or get_current_vllm_config_or_none()
    backend = config and config.attention_config.backend
    return getattr(backend, "name", None) in ("ATTNC", _DENSE_MLA, _SPARSE_MLA)


def _choose_dense_or_sparse(select: Any) -> Any:
    """In vLLM, a backend is one or the other."""

    @functools.wraps(select)
    def select_either(backend: Any, attn_selector_config: Any, *args: Any, **options: Any) -> Any:
        if getattr(backend, "name", None) in (_DENSE_MLA, _SPARSE_MLA):
            backend = type(backend)[_SPARSE_MLA if attn_selector_config.use_sparse else _DENSE_MLA]
        return select(backend, attn_selector_config, *args, **options)

    select_either.cache_clear = select.cache_clear  # type: ignore[attr-defined]
    return select_either


def _prepare_indexers(module: Any) -> None:
    """An indexer is made before its layer has a backend, and checks for DeepGEMM at once."""
    initialise = module.SparseAttnIndexer.__init__

    @functools.wraps(initialise)
    def prepare_and_initialise(self: Any, *args: Any, **options: Any) -> None:
        if _is_on():
            from attnc.vllm import _indexer

            _indexer.prepare(module.get_current_vllm_config())
        initialise(self, *args, **options)

    module.SparseAttnIndexer.__init__ = prepare_and_initialise


def _choose_v4_layer(model: str, select: Any) -> Any:
    @functools.wraps(select)
    def select_ours(vllm_config: Any) -> Any:
        if not _is_on(vllm_config):
            return select(vllm_config)
        from attnc.vllm import deepseek_v4

        return deepseek_v4.select_layer(model, vllm_config)

    return select_ours


def _choose_minimax_backend(select: Any) -> Any:
    @functools.wraps(select)
    def select_ours(**options: Any) -> Any:
        if not _is_on():
            return select(**options)
        from attnc.vllm.minimax_m3 import AttncMiniMaxBackend, AttncMiniMaxImpl

        return AttncMiniMaxBackend, AttncMiniMaxImpl

    return select_ours


def _deny(uses_flashinfer: Any) -> Any:
    """FlashInfer's indexer of blocks works only with FlashInfer's attention."""
    return lambda **options: not _is_on() and uses_flashinfer(**options)


def _adopt_qwen4_layers(module: Any) -> None:
    initialise = module.Qwen4ExpQSAAttention.__init__

    @functools.wraps(initialise)
    def initialise_and_adopt(self: Any, *, vllm_config: Any, **options: Any) -> None:
        initialise(self, vllm_config=vllm_config, **options)
        if _is_on(vllm_config):
            from attnc.vllm import qwen4

            qwen4.adopt(self)

    module.Qwen4ExpQSAAttention.__init__ = initialise_and_adopt
