"""Decides from a model's code whether attnc can serve it."""

import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from torch import nn
from transformers import AttentionInterface, PreTrainedModel

from attnc._runtime.errors import ArgumentError

NAME = "attnc"

# By the class of the config, since that is all that a mask's maker learns of the model.
_supports_sdpa: dict[type, bool] = {}


def supports_sdpa(config: object) -> bool | None:
    """Whether the models of this config keep SDPA's conventions; None if none was admitted."""
    return _supports_sdpa.get(type(config))


def admit(model: Any) -> None:
    """Raises unless attnc can serve the model, whose layers need not exist yet."""
    if cause := _cause_to_refuse(type(model)):
        raise ArgumentError(
            f"{type(model).__name__} cannot use attn_implementation='{NAME}': {cause}. Use 'eager'."
            f" If it is a part of a larger model, name the other parts, as in"
            f" attn_implementation={{'text_config': '{NAME}'}}"
        )
    kind = type(model.config)
    _supports_sdpa[kind] = _supports_sdpa.get(kind, True) and model._supports_sdpa


def parts_asked_for(model: Any, request: str | dict[str, Any]) -> list[Any]:
    """The model and its parts, as far as `set_attn_implementation(request)` asks for attnc."""
    names = dict(_requests(model.config, request))
    parts = [part for part in model.modules() if isinstance(part, PreTrainedModel)]
    return [part for part in parts if names.get(id(part.config), names[id(model.config)]) == NAME]


def picks_blocks(layer: type) -> bool:
    """Whether this is MiniMax-M3's attention. What a block stands for is up to each model."""
    return layer.__name__ == "MiniMaxM3VLAttention" and layer.__module__.startswith("transformers.")


def _requests(config: Any, request: Any) -> Iterator[tuple[int, str | None]]:
    by_part = isinstance(request, dict)
    yield id(config), request.get("") if by_part else request
    for key in config.sub_configs:
        if (part := getattr(config, key, None)) is not None:
            yield from _requests(part, request.get(key) if by_part else request)


def _cause_to_refuse(model: type) -> str | None:
    layers = [base for base in model.__mro__ if _is_layer(base)]
    # A file is judged whole: layers with code of their own may stand beside those that attnc runs.
    files = [vars(sys.modules[c.__module__]) for c in layers if c.__module__ in sys.modules]
    uses_interface = any(isinstance(v, AttentionInterface) for f in files for v in f.values())
    for layer in layers:  # Grows by the layers that each one builds.
        if "Attention" in layer.__name__ and not uses_interface:
            return f"{layer.__name__} computes attention itself, not through AttentionInterface"
        if _passes_keyword(layer, "block_indices") and not picks_blocks(layer):
            return f"{layer.__name__} passes 'block_indices', which attnc knows only of MiniMax-M3"
        for name, value in _named_by_constructor(layer):
            if isinstance(value, dict) and "eager" in value and NAME not in value:
                return f"{layer.__name__} takes its attention from {name}, which has no such entry"
            # A model within the model has a config of its own, and is admitted for itself.
            if _is_layer(value) and not issubclass(value, PreTrainedModel) and value not in layers:
                layers += [c for c in value.__mro__ if _is_layer(c) and c not in layers]
    return None


def _is_layer(value: object) -> bool:
    is_module = isinstance(value, type) and issubclass(value, nn.Module)
    return is_module and value not in (nn.Module, PreTrainedModel)


def _method(layer: type, name: str) -> Any:
    method = inspect.unwrap(vars(layer).get(name, object))
    return method if inspect.isfunction(method) else None


def _named_by_constructor(layer: type) -> Iterator[tuple[str, Any]]:
    """The globals that `__init__` mentions."""
    if not (constructor := _method(layer, "__init__")):
        return
    codes = [constructor.__code__]
    for code in codes:  # Grows by the comprehensions in each.
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        yield from ((name, constructor.__globals__.get(name)) for name in code.co_names)


def _passes_keyword(layer: type, keyword: str) -> bool:
    """Whether `forward` calls the attention interface, and passes this keyword in a call."""
    forward = _method(layer, "forward")
    if not forward or "ALL_ATTENTION_FUNCTIONS" not in forward.__code__.co_names:
        return False
    return any(
        c == keyword or (type(c) is tuple and keyword in c) for c in forward.__code__.co_consts
    )
