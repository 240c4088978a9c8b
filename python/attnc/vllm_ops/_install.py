"""Puts the ops into an installed vLLM."""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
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

    rebind([(vars(home)[name], ops[name]) for home, name in found], [home for home, _ in found])
    os.environ[INHERITED] = "1"
    return [f"{home.__name__}.{name}" for home, name in found]


def rebind(pairs: Sequence[tuple[object, object]], homes: Sequence[ModuleType]) -> None:
    """Wherever `homes` or vLLM's modules name the first of a pair, they get the second."""
    by_id = {id(original): new for original, new in pairs}
    users = [module for name, module in sys.modules.items() if name.startswith("vllm.") and module]
    for module in [*users, *homes]:
        for name, value in list(vars(module).items()):
            if id(value) in by_id:
                setattr(module, name, by_id[id(value)])


def _homes() -> Iterator[ModuleType]:
    for name in _HOMES:
        try:
            module = importlib.import_module(name)
        except ImportError:
            continue
        yield module
        if name == "vllm._C":
            yield from (getattr(module, n) for n in ("ops", "cache_ops") if hasattr(module, n))
