"""attnc as an attention backend of vLLM, which finds `register` by an entry point."""

import logging
import os
from collections.abc import Callable
from typing import Any

_BACKENDS = {
    "ATTNC": "attnc.vllm.backend.AttncBackend",
    "ATTNC_MLA": "attnc.vllm.mla.AttncMLABackend",
}
_MLA_PREFILL = "attnc.vllm.mla.AttncMLAPrefillBackend"


def register() -> None:
    """Adds the backends ATTNC and ATTNC_MLA, and the MLA prefill backend ATTNC. Selects none."""
    from attnc.vllm_ops import _install

    if os.environ.get(_install.INHERITED) == "1":
        _install.install()
    try:
        for name in _BACKENDS:
            _backend(name)
        _mla_prefill("ATTNC")
    except (ImportError, AttributeError) as error:
        # Old releases load the plugin too, and must keep working.
        logging.getLogger("attnc").info("this vLLM cannot take attnc's backends: %s", error)


def _backend(name: str) -> Any:
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    return _member(AttentionBackendEnum, name, _BACKENDS[name], _backend)


def _mla_prefill(name: str) -> Any:
    from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

    return _member(MLAPrefillBackendEnum, name, _MLA_PREFILL, _mla_prefill)


def _member(enum: Any, name: str, path: str, find: Callable[[str], Any]) -> Any:
    if name not in enum.__members__:
        member = enum.register(name, path)
        # A spawned worker unpickles its configuration before it loads any plugin.
        member.__reduce_ex__ = lambda protocol: (find, (name,))
    return enum[name]
