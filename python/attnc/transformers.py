"""attnc as an attention implementation of Hugging Face transformers."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils
from transformers.generation.continuous_batching import (
    ContinuousBatchingManager,
    PagedAttentionCache,
)

from attnc import _adapt

__all__ = ["register"]

NAME = "attnc"


def register() -> None:
    """Lets models load with `attn_implementation="attnc"`, for `generate` and `generate_batch`."""
    if NAME in AttentionInterface():
        return
    AttentionInterface.register(NAME, _attention)
    AttentionMaskInterface.register(NAME, _mask)

    # Continuous batching has no registry: it replaces or refuses every name but its own few.
    switch = ContinuousBatchingManager.switch_to_cb_friendly_attn

    @functools.wraps(switch)
    def keep_attnc(manager: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        if model.config._attn_implementation != NAME:
            switch(manager, model, *args, **kwargs)

    ContinuousBatchingManager.switch_to_cb_friendly_attn = keep_attnc


class _Band(NamedTuple):
    """Says what a causal mask holds, so that kernels can skip what it hides."""

    keys: int
    """Those in use; a static cache has more."""
    window: int | None
    left_padding: Tensor | None
    is_exact: bool
    """Otherwise the mask hides more."""


def _mask(
    *,
    q_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    **options: Any,
) -> Tensor | None:
    """SDPA's boolean mask, which models know how to handle, with a `_Band` if it has one.

    A mask that a model derives from it has no band, and is then read in full.
    """
    mask: Tensor | None = masking_utils.sdpa_mask(
        q_length=q_length,
        q_offset=q_offset,
        kv_offset=kv_offset,
        mask_function=mask_function,
        attention_mask=attention_mask,
        **options,
    )
    if mask is None or isinstance(q_offset, Tensor) or torch.compiler.is_compiling():
        return mask
    window, config = options.get("local_size"), options.get("config")
    # Only a causal mask without overlays may be skipped.
    is_sliding = (
        options.get("allow_is_causal_skip")
        and window is not None
        and window == getattr(config, "sliding_window", None)
        and getattr(config, "attention_chunk_size", None) is None
    )
    keys = q_offset + q_length - kv_offset
    is_causal = is_sliding or mask_function is masking_utils.causal_mask_function
    if not is_causal or not 0 < keys <= mask.shape[-1]:
        return mask

    left_padding, is_exact = None, True
    if attention_mask is not None:
        real = attention_mask[:, kv_offset : kv_offset + keys]
        is_exact = real.shape[1] == keys and bool((real[:, :-1] <= real[:, 1:]).all())
        left_padding = (real == 0).sum(1, dtype=torch.int32) if is_exact else None
    vars(mask)["attnc_band"] = _Band(keys, window if is_sliding else None, left_padding, is_exact)
    return mask


def _update_paged_cache(
    module: Any, key: Tensor, value: Tensor, rest: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """Gives all the keys and values of the batch, and leaves their offsets in `rest`."""
    update = rest["cache"].update
    if "kwargs" in inspect.signature(update).parameters:
        key, value = update(key, value, module.layer_idx, rest)
        return key, value
    # Before transformers 5.19.
    key, value = update(key, value, module.layer_idx, rest["read_index"], rest["write_index"])
    if isinstance(starts := rest["cu_seq_lens_k"], dict):
        is_sliding = getattr(module, "sliding_window", None)
        rest["cu_seq_lens_k"] = starts["sliding_attention" if is_sliding else "full_attention"]
    return key.transpose(0, 1)[None], value.transpose(0, 1)[None]


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | tuple[int, int] | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **rest: Any,
) -> tuple[Tensor, None]:
    """Takes [B, H, S, D] and gives [B, S, H, D]. `rest` is all that the model was called with."""
    _adapt.unsupported("attnc is for inference; call model.eval()", dropout=dropout)
    _adapt.unsupported(
        "use attn_implementation='eager'",
        **{n: rest.get(n) for n in ("output_attentions", "sinks", "indices", "block_indices")},
    )
    # From transformers 5.24 on, models do this themselves and keep the cache.
    if isinstance(rest.get("cache"), PagedAttentionCache):
        key, value = _update_paged_cache(module, key, value, rest)
        # The model has made a mask for the new tokens alone. The offsets say more.
        attention_mask = None
    q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
    if len(k) != len(q):
        k, v = k.expand(len(q), -1, -1, -1), v.expand(len(q), -1, -1, -1)
    if torch.is_autocast_enabled(q.device.type):
        q, k, v = (tensor.to(torch.get_autocast_dtype(q.device.type)) for tensor in (q, k, v))
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    options: dict[str, Any]
    options = {"scale": scaling, "softcap": softcap, "sinks": s_aux, "bias": position_bias}

    if attention_mask is None and rest.get("cu_seq_lens_q") is not None:
        _adapt.unsupported("the sequences are packed", position_bias=position_bias)
        if isinstance(sliding_window, int):
            sliding_window = (sliding_window - 1, sliding_window - 1)
        out = _adapt.flash(
            q.flatten(0, 1),
            k.flatten(0, 1),
            v.flatten(0, 1),
            q_starts=rest["cu_seq_lens_q"],
            k_starts=rest["cu_seq_lens_k"],
            max_queries=rest.get("max_length_q"),
            causal=causal,
            window=sliding_window,
            **options,
        )
        return torch.unflatten(out, 0, q.shape[:2]), None

    # From here on the mask holds the window, as it does for SDPA.
    keys, band = k.shape[1], getattr(attention_mask, "attnc_band", None)
    if attention_mask is None:
        if causal and q.shape[1] > 1:
            # SDPA's causality starts at the first key; later ones are a static cache's spares.
            keys, options["causal"] = q.shape[1], True
    elif band is not None and attention_mask.shape[2:] == (q.shape[1], keys):
        keys, options["causal"] = band.keys, True
        options["window"] = None if band.window is None else (band.window - 1, 0)
        if not band.is_exact or position_bias is not None:
            options["mask"] = attention_mask
        else:
            options["left_padding"] = band.left_padding
    elif attention_mask.dtype == torch.bool:
        options["mask"] = attention_mask
    else:
        bias = attention_mask if position_bias is None else attention_mask + position_bias
        options["bias"] = bias
    return _adapt.flash(q, k[:, :keys], v[:, :keys], **options), None
