"""attnc as an attention backend of SGLang, which finds `register` by an entry point."""

from typing import Any

NAME = "attnc"


def register() -> None:
    """Makes `attnc` a choice of `--attention-backend`. Selects nothing."""
    from sglang.srt.arg_groups import choices
    from sglang.srt.layers.attention import attention_registry

    if NAME in attention_registry.ATTENTION_BACKENDS:
        return
    attention_registry.register_attention_backend(NAME)(_create)
    choices.add_attention_backend_choices([NAME])
    choices.add_deterministic_attention_backend_choices([NAME])
    choices.add_radix_supported_deterministic_attention_backend_choices([NAME])


def _create(runner: Any) -> Any:
    from attnc.sglang.backend import AttncBackend

    return AttncBackend(runner)
