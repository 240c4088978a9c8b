"""Runs a model of transformers without weights, and notes the attention that it asks for."""

import importlib
from typing import NamedTuple
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AttentionInterface,
    AttentionMaskInterface,
    masking_utils,
)
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from attnc.transformers._lists import hides_lists_in_mask

NAME = "recording"
TOKENS = 3
FAR = 1 << 24


class Call(NamedTuple):
    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    features: frozenset[str]
    """As in the names of functions, or what no function of a model's bundle has."""


class WithoutData(TorchDispatchMode):
    """Answers with 0 where a model reads a value, which a meta tensor lacks."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return torch.zeros((), dtype=args[0].dtype, device="cpu").item()
        if op is torch.ops.aten.nonzero.default:
            return args[0].new_empty(0, args[0].dim(), dtype=torch.long)
        return op(*args, **kwargs or {})


def make_mask(*, batch_size, q_length, kv_length, mask_function, local_size=None, **rest):
    def sees(query, key):
        return bool(mask_function(*torch.tensor([0, 0, query, key], device="cpu")))

    if sees(0, 1):
        features = {"bidirectional"}
    elif local_size is None or sees(FAR, 0):
        features = set()
    else:
        features = {"window" if sees(local_size, local_size - 1) else "chunk"}
    mask = torch.empty(batch_size, 1, q_length, kv_length, dtype=torch.bool)
    mask.features = features
    return mask


def describe(module, query, key, value, mask, options):
    # attnc leaves out a mask that a layer has made from its lists.
    is_listed = options.get("indices") is not None or hides_lists_in_mask(module, mask)
    features = {"indices1", "counts"} if is_listed else set(getattr(mask, "features", {"mask"}))
    names = {"softcap": "softcap", "s_aux": "sinks"}
    for option in (*names, "sinks", "position_bias", "block_indices"):
        if options.get(option) is not None:
            features.add(names.get(option, f"{option} tensor"))
    return Call(query.shape[1], key.shape[1], key.shape[3], value.shape[3], frozenset(features))


def run_each_kind_once():
    """A layer that is built and masked like an earlier one gives that one's result."""
    results = {}

    def call(layer, *args, **kwargs):
        settings = [
            (name, value)
            for module in layer.modules()
            for name, value in vars(module).items()
            if isinstance(value, int | str | None) and not name.startswith("layer_id")
        ]
        masks = [getattr(value, "features", None) for value in (*args, *kwargs.values())]
        kind = repr((layer, settings, masks))
        if kind not in results:
            results[kind] = layer.forward(*args, **kwargs)
        return results[kind]

    return mock.patch.object(GradientCheckpointingLayer, "__call__", call)


def start_chunks_at_zero():
    """Chunks start after the padding, which would be a meta tensor."""
    overlay, none = masking_utils.chunked_overlay, torch.zeros(1, dtype=torch.long, device="cpu")
    return mock.patch.object(masking_utils, "chunked_overlay", lambda size, _: overlay(size, none))


def model_class(config):
    """The causal LM for `config`, or the bare decoder within a model that also sees or hears."""
    if config.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    module = importlib.import_module(type(config).__module__.replace("configuration_", "modeling_"))
    for suffix in ("ForCausalLM", "TextModel", "Model"):
        for name, found in vars(module).items():
            is_model = name.endswith(suffix) and "PreTrained" not in name
            if is_model and getattr(found, "config_class", None) is type(config):
                return found
    raise LookupError(f"no model takes a {type(config).__name__}")


def record(config):
    """The distinct calls of one forward pass over a prompt."""
    calls = set()

    def attend(module, query, key, value, attention_mask, **options):
        calls.add(describe(module, query, key, value, attention_mask, options))
        return query.new_empty(len(query), query.shape[2], query.shape[1], value.shape[3]), None

    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, make_mask)
    with torch.device("meta"), torch.no_grad():
        model = model_class(config)._from_config(
            config, attn_implementation=NAME, dtype=torch.bfloat16
        )
        with WithoutData(), start_chunks_at_zero(), run_each_kind_once():
            ones = torch.ones(1, TOKENS, dtype=torch.long)
            model.eval()(input_ids=ones, attention_mask=ones, use_cache=False)
    return calls
