"""Decides how a model runs under `generate_batch`, whose sequences lie end to end."""

from typing import Any

import torch

from attnc._runtime.errors import ArgumentError
from attnc.transformers._models import NAME

_making_masks: set[type] = set()
"""The classes of the configs whose layers make masks of their own, from the one they are given."""


class Probe(list[Any]):
    """Stands for the `read_index` of a batch. A layer that makes a mask adds itself."""


def makes_masks(config: Any) -> bool:
    return config._attn_implementation == NAME and type(config.get_text_config()) in _making_masks


def admit(model: Any) -> None:
    """Raises now what one token would raise in the thread that serves `generate_batch`."""
    zero = torch.zeros((1, 1), dtype=torch.long, device=model.device)
    starts, probe = torch.arange(2, dtype=torch.int32, device=model.device), Probe()
    batch = {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts, "read_index": probe}
    try:
        with torch.no_grad():
            model(input_ids=zero, position_ids=zero, use_cache=False, **batch)
    except ArgumentError as error:
        raise ArgumentError(f"{type(model).__name__} cannot use generate_batch: {error}") from None
    if probe:
        _making_masks.add(type(model.config.get_text_config()))
