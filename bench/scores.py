"""Queries and keys whose scores follow a fit to a real model; `fit_scores.py` makes the fit.

For each head, the score of query i and key j is

    sink * [j = 0] + sum(recency[f] * cos(FREQUENCIES[f] * (i - j))) + spread * normal

The first columns of Q and K carry the first two terms, and the others the last.
"""

import json
from pathlib import Path
from typing import TypedDict

import torch
from torch import Tensor

FIT = Path(__file__).with_name("scores.json")
FREQUENCIES = torch.logspace(0, -12, 24, base=2, dtype=torch.float64)
FITTED_COLUMNS = 1 + 2 * len(FREQUENCIES)


class Head(TypedDict):
    sink: float
    spread: float
    recency: list[float]


def load_heads() -> list[Head]:
    heads: list[Head] = json.loads(FIT.read_text())["heads"]
    return heads


def _phases(positions: Tensor) -> Tensor:
    angles = positions[:, None, None] * FREQUENCIES.to(positions.device)
    return torch.cat([angles.cos(), angles.sin()], dim=-1).float()


def shape_keys(keys: Tensor, positions: Tensor) -> Tensor:
    """From unit-normal [tokens, heads, size]."""
    known = torch.cat([(positions == 0)[:, None, None], _phases(positions)], dim=-1)
    noise = keys[..., known.shape[-1] :] * (positions != 0)[:, None, None]
    return torch.cat([known.expand(-1, keys.shape[1], -1), noise], dim=-1).to(keys.dtype)


def shape_queries(queries: Tensor, positions: Tensor, heads: list[Head], scale: float) -> Tensor:
    """From unit-normal [tokens, heads, size]. The fitted heads repeat if they are too few."""
    tokens, count, _ = queries.shape
    rows = [[head["spread"], head["sink"], *head["recency"] * 2] for head in heads]
    fit = torch.tensor([rows[i % len(rows)] for i in range(count)], device=queries.device)
    spread, sink, recency = fit[:, :1], fit[:, 1:2], fit[:, 2:]
    noise = queries[..., 1 + recency.shape[-1] :]
    noise = noise * spread / noise.shape[-1] ** 0.5
    shaped = torch.cat([sink.expand(tokens, -1, -1), recency * _phases(positions), noise], dim=-1)
    return (shaped / scale).to(queries.dtype)
