"""attnc as an attention backend of vLLM, which finds `register` by an entry point."""

import logging
import os
import pkgutil
from typing import Any

_BACKENDS = "vllm.v1.attention.backends.registry:AttentionBackendEnum"
_MLA_PREFILL_BACKENDS = "vllm.v1.attention.backends.mla.prefill.registry:MLAPrefillBackendEnum"


def register() -> None:
    """Adds attnc's backends, and its MLA prefill backend. Selects none."""
    from attnc.vllm._admissions import admit
    from attnc.vllm._switch import follow_the_name
    from attnc.vllm_ops import _install

    if os.environ.get(_install.INHERITED) == "1":
        _install.install()
    try:
        _add(_BACKENDS, "ATTNC", "attnc.vllm.backend.AttncBackend")
        _add(_BACKENDS, "ATTNC_MLA", "attnc.vllm.mla.AttncMLABackend")
        _add(_BACKENDS, "ATTNC_MLA_SPARSE", "attnc.vllm.sparse_mla.AttncSparseMLABackend")
        _add(_MLA_PREFILL_BACKENDS, "ATTNC", "attnc.vllm.mla.AttncMLAPrefillBackend")
    except (ImportError, AttributeError) as error:
        # Old releases load the plugin too, and must keep working.
        logging.getLogger("attnc").info("this vLLM cannot take attnc's backends: %s", error)
    else:
        admit()
        follow_the_name()


def _add(registry: str, name: str, path: str) -> Any:
    """Gives the member of the enum `registry` that stands for the class at `path`."""
    enum = pkgutil.resolve_name(registry)
    if name not in enum.__members__:
        member = enum.register(name, path)
        # A spawned worker unpickles its configuration before it loads any plugin.
        member.__reduce_ex__ = lambda protocol: (_add, (registry, name, path))
    return enum[name]
