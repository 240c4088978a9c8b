"""Makes the name of an attnc backend enough, also where a model chooses its own kernels.

For a model that has another backend, every call here passes through with its arguments.
"""

import functools
from typing import Any

from attnc.vllm._imports import replace, surround

_DENSE_MLA, _SPARSE_MLA = "ATTNC_MLA", "ATTNC_MLA_SPARSE"


@functools.cache
def follow_the_name() -> None:
    replace("vllm.v1.attention.selector", "_cached_get_attn_backend", _choose_dense_or_sparse)
    surround("vllm.model_executor.layers.sparse_attn_indexer", "SparseAttnIndexer", _make_indexer)
    for model in ("deepseek_v4", "deepseek_v41"):
        choose = functools.partial(_choose_v4_layer, model)
        _divert(f"vllm.models.{model}.nvidia.model", "_select_dsv4_attn_cls", choose)
    minimax = "vllm.models.minimax_m3.common.sparse_attention"
    _divert(minimax, "select_main_backend_and_impl_cls", _choose_minimax_backend)
    # FlashInfer's indexer of blocks works only with FlashInfer's attention.
    _divert(minimax, "minimax_m3_use_flashinfer_msa", lambda config: False)
    surround("vllm.models.qwen4_exp.nvidia.qsa", "Qwen4ExpQSAAttention", _make_qwen4_layer)


def _get_config_naming_attnc() -> Any:
    """That of the model that is being made, or None."""
    from vllm.config import get_current_vllm_config_or_none

    config = get_current_vllm_config_or_none()
    name = config and getattr(config.attention_config.backend, "name", None)
    return config if name in ("ATTNC", _DENSE_MLA, _SPARSE_MLA) else None


def _divert(home: str, name: str, choose: Any) -> None:
    """With attnc named, the function `name` gives what `choose` makes of the configuration."""

    def wrap(stock: Any) -> Any:
        @functools.wraps(stock)
        def choose_either(*args: Any, **options: Any) -> Any:
            config = _get_config_naming_attnc()
            return choose(config) if config else stock(*args, **options)

        return choose_either

    replace(home, name, wrap)


def _choose_dense_or_sparse(select: Any) -> Any:
    """In vLLM, a backend is one or the other."""

    @functools.wraps(select)
    def select_either(*args: Any, **options: Any) -> Any:
        backend: Any = options.get("backend")
        if getattr(backend, "name", None) in (_DENSE_MLA, _SPARSE_MLA):
            is_sparse = options["attn_selector_config"].use_sparse
            options["backend"] = type(backend)[_SPARSE_MLA if is_sparse else _DENSE_MLA]
        return select(*args, **options)

    select_either.cache_clear = select.cache_clear  # type: ignore[attr-defined]
    return select_either


def _make_indexer(initialise: Any, *args: Any, **options: Any) -> None:
    """An indexer is made before its layer has a backend, and checks for DeepGEMM at once."""
    if config := _get_config_naming_attnc():
        from attnc.vllm import _indexer

        _indexer.prepare(config)
    initialise(*args, **options)


def _choose_v4_layer(model: str, config: Any) -> type:
    from attnc.vllm import deepseek_v4

    return deepseek_v4.select_layer(model, config)


def _choose_minimax_backend(config: Any) -> tuple[type, type]:
    from attnc.vllm.minimax_m3 import AttncMiniMaxBackend, AttncMiniMaxImpl

    return AttncMiniMaxBackend, AttncMiniMaxImpl


def _make_qwen4_layer(initialise: Any, layer: Any, *args: Any, **options: Any) -> None:
    initialise(layer, *args, **options)
    if _get_config_naming_attnc():
        from attnc.vllm import qwen4

        qwen4.adopt(layer)
