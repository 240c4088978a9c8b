"""attnc as an attention implementation of Hugging Face transformers.

A model takes an implementation that it does not know for eager attention. So eager attention
defines the results: the mask says what a query sees, and is there whenever it hides a key.
"""

import functools
from collections.abc import Callable
from typing import Any

from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.generation.continuous_batching import ContinuousBatchingManager, input_outputs

from attnc.transformers import _attention, _batching, _blocks, _masks, _models
from attnc.transformers._models import NAME

__all__ = ["register"]


def register() -> None:
    """Lets models load with `attn_implementation="attnc"`, for `generate` and `generate_batch`."""
    if NAME in AttentionInterface():
        return
    AttentionInterface.register(NAME, _attention.attend)
    AttentionMaskInterface.register(NAME, _masks.make_mask)
    _wrap(PreTrainedModel, "get_correct_attn_implementation", _load)
    _wrap(PreTrainedModel, "post_init", _finish)
    _wrap(PreTrainedModel, "set_attn_implementation", _switch)
    _wrap(ContinuousBatchingManager, "switch_to_cb_friendly_attn", _start_batching)
    # Other models need only the offsets of the sequences.
    _wrap(input_outputs, "attn_mask_is_needed", lambda own, c: own(c) or _batching.makes_masks(c))


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function by `wrapper`, which gets that as its first argument."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(method, *args, **kwargs)

    setattr(owner, name, wrapped)


def _load(method: Any, model: Any, requested_attention: Any, *args: Any, **kwargs: Any) -> Any:
    """transformers accepts a registered name for every model, and for each part of one."""
    if requested_attention == NAME:
        _models.admit(model)
    return method(model, requested_attention, *args, **kwargs)


def _finish(method: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    """A model calls this once it has its layers."""
    if model.config._attn_implementation == NAME:
        _blocks.watch(model)
    return method(model, *args, **kwargs)


def _switch(method: Any, model: Any, attn_implementation: Any, *args: Any, **kwargs: Any) -> Any:
    """transformers switches part by part, and passes over those that cannot switch."""
    for part in _models.parts_asked_for(model, attn_implementation):
        _models.admit(part)
        _blocks.watch(part)
    return method(model, attn_implementation, *args, **kwargs)


def _start_batching(method: Any, manager: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    """Continuous batching has no registry: it replaces or refuses every name but its own few."""
    if model.config.get_text_config()._attn_implementation == NAME:
        _batching.admit(model)
    else:
        method(manager, model, *args, **kwargs)
