"""Lets ATTNC pass where vLLM asks for a backend's name instead of its abilities.

Nothing changes for a model that has another backend.
"""

import functools
from typing import Any

from attnc.vllm._imports import after_import


@functools.cache
def admit() -> None:
    after_import("vllm.model_executor.layers.attention.attention", _admit_chunks)
    after_import("vllm.model_executor.models.config", _admit_reference_windows)


def _names_attnc(config: Any) -> bool:
    return config is not None and getattr(config.attention_config.backend, "name", "") == "ATTNC"


def _admit_chunks(module: Any) -> None:
    """vLLM's layer asserts that only its Triton backend is given a `chunk_lookback`."""
    from vllm.config import get_current_vllm_config_or_none as get_config

    initialise = module.Attention.__init__

    @functools.wraps(initialise)
    def initialise_with_chunks(self: Any, *args: Any, **options: Any) -> None:
        if options.get("chunk_lookback", -1) < 0 or not _names_attnc(get_config()):
            initialise(self, *args, **options)
            return
        lookback = options.pop("chunk_lookback")
        initialise(self, *args, **options)
        if (name := self.attn_backend.get_name()) != "ATTNC":
            raise ValueError(f"a layer with a chunk_lookback has the backend {name}, not ATTNC")
        self.impl.calls.chunk_lookback = lookback

    module.Attention.__init__ = initialise_with_chunks


def _admit_reference_windows(module: Any) -> None:
    """Unlimited-OCR's configuration knows three backends. For Triton's it only logs a line."""
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    if (model := getattr(module, "UnlimitedOCRForCausalLMConfig", None)) is None:
        return
    verify = model.verify_and_update_config

    def verify_as_triton(config: Any) -> None:
        # The second version computes its attention itself, whatever the backend.
        is_second = getattr(config.model_config.hf_text_config, "unlimited_ocr2", False)
        if is_second or not _names_attnc(config):
            verify(config)
            return
        attention, ours = config.attention_config, config.attention_config.backend
        attention.backend = AttentionBackendEnum.TRITON_ATTN
        try:
            verify(config)
        finally:
            attention.backend = ours

    model.verify_and_update_config = staticmethod(verify_as_triton)
