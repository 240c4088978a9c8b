"""Dense attention in float64, straight from its definition."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from harness.problem import Problem
from harness.program import DTYPES
from harness.regions import MASKS, SCORES, Place, Region
from harness.storage import raw

# Longer sequences are done a KV head at a time, to bound memory.
_KEYS_AT_ONCE = 1 << 16


class Reference(NamedTuple):
    """Each is indexed by [query, head] first."""

    out: Tensor
    plain_out: Tensor
    """What plain attention gives when each step is rounded to the inputs' type."""
    lse: Tensor
    maximum: Tensor


def attend(
    problem: Problem, sequence: int, queries: Tensor | None = None, keys: range | None = None
) -> Reference:
    """Attention of one sequence; by default, of all its queries over all its keys."""
    query_count, key_count = problem.sequences[sequence]
    if queries is None:
        queries = problem.positions(0, query_count)
    keys = range(key_count) if keys is None else keys

    program = problem.program
    # Each row of `heads` has the query heads that read one of `kv_heads`.
    if program.head_map:
        kv_heads = problem.arguments["head_map"].long().clamp(0, program.kv_heads - 1)
    else:
        kv_heads = problem.positions(0, program.kv_heads)
    heads = problem.positions(0, program.q_heads).view(len(kv_heads), -1)
    step = len(kv_heads) if key_count <= _KEYS_AT_ONCE else 1
    groups = zip(torch.split(heads, step), torch.split(kv_heads, step), strict=True)
    pieces = [_attend_heads(problem, sequence, queries, keys, *group) for group in groups]
    return Reference(*(torch.cat(piece, dim=1) for piece in zip(*pieces, strict=True)))


def _attend_heads(
    problem: Problem, sequence: int, queries: Tensor, keys: range, heads: Tensor, kv_heads: Tensor
) -> Reference:
    query_count, key_count = problem.sequences[sequence]
    first, end = max(keys.start, problem.first_key(sequence)), min(keys.stop, key_count)
    kpos = problem.positions(first, end)
    program, group, heads = problem.program, heads.shape[1], heads.flatten()
    q = problem.arguments["q"][problem.rows(sequence)]
    q = raw(q)[queries[:, None], heads].view(q.dtype).double()
    k, v = (problem.read(name, sequence, kpos, kv_heads) for name in ("keys", "values"))
    products = torch.einsum(
        "qhgd,khd->hgqk", torch.unflatten(q, 1, (k.shape[1], group)), k
    ).flatten(0, 1)

    qpos = queries + (key_count - query_count)
    at = Place(products, sequence, heads[:, None, None], qpos[:, None], kpos)
    hidden = ~_visible(problem, at)

    def attention(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        def rounded(x: Tensor) -> Tensor:
            return x.to(dtype).double()

        scores = rounded(rounded(products) * problem.scale)
        if program.score:
            scores = rounded(_evaluate(problem, SCORES[program.score], at._replace(score=scores)))
        scores = scores.masked_fill(hidden, -math.inf)
        if program.sinks and keys.start == 0:
            sinks = problem.arguments["sinks"][heads, None, None].double()
            scores = torch.cat([scores, sinks.expand(-1, len(queries), 1)], dim=-1)
        weights = rounded(scores.softmax(-1).masked_fill(scores == -math.inf, 0)[..., : len(kpos)])
        out = torch.einsum("hgqk,khd->qhgd", torch.unflatten(weights, 0, (v.shape[1], group)), v)
        return rounded(out.flatten(1, 2)), scores

    out, scores = attention(torch.float64)
    plain_out, _ = attention(DTYPES[program.precision])
    lse = scores.logsumexp(-1).T
    return Reference(out, plain_out, lse, scores.amax(-1).T if scores.shape[-1] else lse)


def _visible(problem: Problem, at: Place) -> Tensor:
    ahead = at.kpos - at.qpos
    visible = torch.ones_like(ahead, dtype=torch.bool)
    left, right = problem.window
    if problem.program.causal:
        visible &= ahead <= 0
    if left >= 0:
        visible &= ahead >= -left
    if right >= 0:
        visible &= ahead <= right
    if problem.program.mask:
        visible = visible & _evaluate(problem, MASKS[problem.program.mask], at)
    return visible


def _evaluate(problem: Problem, region: Region, at: Place) -> Tensor:
    return region.evaluate(at, **{name: problem.arguments[name] for name in region.buffers})
