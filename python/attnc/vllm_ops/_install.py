"""Puts the ops into an installed vLLM."""

import importlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType

from attnc._runtime.errors import Error

# Set for vLLM's workers, where the plugin repeats the installation.
INHERITED = "ATTN_VLLM_OPS"

# Where some release defines some of the ops.
_HOMES = (
    "vllm.attention_ops",
    "vllm.cache_ops",
    "vllm._C",
    "vllm._custom_ops",
    "vllm.attention.ops.merge_attn_states",
    "vllm.attention.ops.triton_unified_attention",
    "vllm.v1.attention.ops.merge_attn_states",
    "vllm.v1.attention.ops.triton_unified_attention",
)


def install() -> list[str]:
    """Replaces those of these ops that the installed vLLM has. Returns their full names.

    Call it before the engine is made. Modules that have already imported an op by name get
    the new one too.
    """
    from attnc import vllm_ops

    importlib.import_module("vllm")
    ops = {name: getattr(vllm_ops, name) for name in vllm_ops.__all__ if name != "install"}
    found = [(home, name) for home in _homes() for name in ops if name in vars(home)]
    if not found:
        raise Error(f"the installed vLLM has none of these ops: {', '.join(ops)}")

    # Holding the originals keeps their ids their own.
    originals = [(vars(home)[name], name) for home, name in found]
    by_id = {id(original): ops[name] for original, name in originals}
    users = [module for name, module in sys.modules.items() if name.startswith("vllm.") and module]
    for module in [*users, *(home for home, _ in found)]:
        for name, value in list(vars(module).items()):
            if id(value) in by_id:
                setattr(module, name, by_id[id(value)])
    os.environ[INHERITED] = "1"
    return [f"{home.__name__}.{name}" for home, name in found]


def _homes() -> Iterator[ModuleType]:
    for name in _HOMES:
        try:
            module = importlib.import_module(name)
        except ImportError:
            continue
        yield module
        if name == "vllm._C":
            yield from (getattr(module, n) for n in ("ops", "cache_ops") if hasattr(module, n))
