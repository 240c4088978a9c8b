"""The function that a model's layers call."""

import inspect
from typing import Any, cast

import torch
import transformers
from packaging.version import Version
from torch import Tensor
from transformers.generation.continuous_batching import PagedAttentionCache

from attnc._adapters import adapt
from attnc._launch.operands import refuse
from attnc.transformers import _batching, _blocks, _lists, _models
from attnc.transformers._masks import Band, as_arguments, band_of, spread_blind

_MODELS_UPDATE_CACHE = Version(transformers.__version__) >= Version("5.24.0.dev0")
"""Under `generate_batch`. Before, they left that to attention, and so saw only the new keys."""


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    position_bias: Tensor | None = None,
    indices: Tensor | None = None,
    **rest: Any,
) -> tuple[Tensor, None]:
    """Takes [B, H, S, D] and gives [B, S, H, D]. `rest` is all that the model was called with.

    `s_aux` has a sink for each head, and `sinks`, [B, H, S, 1], one for each query.
    """
    adapt.unsupported("attnc is for inference; call model.eval()", dropout=dropout)
    adapt.unsupported(
        "use attn_implementation='eager'", output_attentions=rest.get("output_attentions")
    )
    if isinstance(rest.get("cache"), PagedAttentionCache):
        key, value = _update_paged_cache(module, key, value, rest)
        if _batching.makes_masks(module.config):
            refuse("attention_mask", f"{type(module).__name__} to mask the cached keys too", None)
        # The mask is for the new tokens alone, and the model was seen to leave it as it is.
        attention_mask = None
    q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
    if len(k) != len(q):
        k, v = k.expand(len(q), -1, -1, -1), v.expand(len(q), -1, -1, -1)
    if torch.is_autocast_enabled(q.device.type):
        q, k, v = (tensor.to(torch.get_autocast_dtype(q.device.type)) for tensor in (q, k, v))
    options: dict[str, Any] = {"scale": scaling, "softcap": softcap, "sinks": s_aux}
    if sinks is not None:
        options["lse"] = q.new_empty(q.shape[:-1], dtype=torch.float32)

    blocks = rest.get("block_indices")
    unpackable = {"position_bias": position_bias, "indices": indices, "block_indices": blocks}
    band = band_of(attention_mask)
    if band and (indices is not None or not _fits(attention_mask, q, k)):
        band = None
    is_packed = rest.get("cu_seq_lens_q") is not None

    if "read_index" in rest:
        reason = f"{type(module).__name__} passes it, but the sequences are packed"
        adapt.unsupported(reason, **unpackable)
        # The offsets say all that a band does.
        if attention_mask is None or band_of(attention_mask):
            out = _packed(q, k, v, rest, causal=True, window=_paged_window(module), **options)
        else:
            if isinstance(rest["read_index"], _batching.Probe) and _MODELS_UPDATE_CACHE:
                rest["read_index"].append(module)
            elif rest.get("is_causal", True):
                # transformers made no mask that keeps the sequences apart.
                adapt.unsupported(reason, attention_mask=attention_mask)
            out = adapt.flash(q, k, v, **as_arguments(attention_mask, None), **options)
    elif is_packed and (attention_mask is None or (band and band.is_real is None)):
        adapt.unsupported("the sequences are packed", **unpackable)
        band = band or _stated_band(module, rest, k.shape[1])
        k, v = k[:, : band.keys], v[:, : band.keys]
        out = _packed(q, k, v, rest, causal=band.causal, window=band.window, **options)
    elif blocks is not None:
        adapt.unsupported("there are 'block_indices'", position_bias=position_bias, indices=indices)
        out = _blocks.attend_to_blocks(module, q, k, v, attention_mask, rest, **options)
    elif band:
        out = _banded(q, k, v, band, position_bias, **options)
    else:
        if attention_mask is None and q.shape[1] > 1 and _leaves_mask_out(module, rest):
            # SDPA aligns the first query with the first key, and FlashAttention the last ones.
            if q.shape[1] != k.shape[1]:
                refuse("attention_mask", "a mask, as the causal queries are not the keys", None)
            options["causal"] = True
        if indices is None and _lists.hides_lists_in_mask(module, attention_mask):
            indices = _lists.list_shown(cast(Tensor, attention_mask))
        if indices is None:
            out = adapt.flash(q, k, v, **as_arguments(attention_mask, position_bias), **options)
        else:
            out = _lists.attend_to_listed(
                q, k, v, indices, attention_mask, position_bias, **options
            )

    if sinks is not None:
        share_of_keys = (options["lse"][..., None] - sinks.transpose(1, 2)).sigmoid()
        out = (out * share_of_keys).to(out.dtype)
    return out, None


def _stated_band(module: Any, rest: dict[str, Any], keys: int) -> Band:
    """What a layer tells FlashAttention in place of a mask."""
    causal, window = rest.get("is_causal"), rest.get("sliding_window")
    causal = getattr(module, "is_causal", False) if causal is None else causal
    return Band(keys, causal, (window - 1, window - 1) if isinstance(window, int) else window)


def _leaves_mask_out(module: Any, rest: dict[str, Any]) -> bool:
    """Whether a causal layer counts on SDPA to make its mask.

    Those of transformers never do, and some of its encoders claim to be causal.
    """
    is_builtin = type(module).__module__.startswith("transformers.")
    is_eager = _models.supports_sdpa(getattr(module, "config", None)) is False
    return not is_builtin and not is_eager and _stated_band(module, rest, 0).causal


def _fits(mask: Any, q: Tensor, k: Tensor) -> bool:
    return bool(mask.shape == (len(q), 1, q.shape[1], k.shape[1]))


def _banded(
    q: Tensor, k: Tensor, v: Tensor, band: Band, bias: Tensor | None, **options: Any
) -> Tensor:
    """Skips what the band hides."""
    bias = None if bias is None else bias[..., : band.keys]
    options |= {"causal": band.causal, "window": band.window, "bias": bias}
    if band.left_padding is not None and bias is None:
        options["left_padding"] = band.left_padding
    elif band.is_real is not None:
        options["mask"] = band.is_real[:, None, None]
    out = adapt.flash(q, k[:, : band.keys], v[:, : band.keys], **options)
    if band.is_blind is None or options["sinks"] is not None:
        return out
    return spread_blind(out, v, band.is_blind[..., None])


def _packed(q: Tensor, k: Tensor, v: Tensor, rest: dict[str, Any], **options: Any) -> Tensor:
    """Sequences that lie end to end, divided by FlashAttention's offsets."""
    if "lse" in options:
        options["lse"] = options["lse"].flatten(0, 1)
    out = adapt.flash(
        q.flatten(0, 1),
        k.flatten(0, 1),
        v.flatten(0, 1),
        q_starts=rest["cu_seq_lens_q"],
        k_starts=rest["cu_seq_lens_k"],
        max_queries=rest.get("max_length_q"),
        **options,
    )
    return torch.unflatten(out, 0, q.shape[:2])


def _paged_window(module: Any) -> tuple[int, int] | None:
    """Follows the rule by which the paged cache drops keys: not all layers pass their window."""
    size = getattr(module.config, "sliding_window", None)
    kinds = getattr(module.config, "layer_types", None)
    is_sliding = kinds is None or kinds[module.layer_idx] == "sliding_attention"
    return (size - 1, 0) if size and is_sliding else None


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
        kind = "sliding_attention" if _paged_window(module) else "full_attention"
        rest["cu_seq_lens_k"] = starts[kind]
    return key.transpose(0, 1)[None], value.transpose(0, 1)[None]
