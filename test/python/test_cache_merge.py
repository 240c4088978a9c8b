"""Merging attention states."""

import math

import pytest
import torch
from caches import one_gpu_target

import attnc
from attnc import cache
from harness.tolerance import check_logarithms, check_rows

pytestmark = one_gpu_target


def states(device, count, tokens, heads, size, dtype):
    """The LSEs are [heads, tokens] in memory, as vLLM has them. Empty states hold NaN."""
    outs = torch.randn(count, tokens, heads, size).to(dtype)
    lses = 4 * torch.randn(count, heads, tokens).transpose(1, 2)
    lses[0, 0], lses[1, 1], lses[:, 2], lses[0, 3] = -math.inf, math.inf, -math.inf, 300
    lses[0, 2, 0] = math.inf
    outs[lses.isinf()] = math.nan
    return outs.to(device), lses.to(device)


def merged(outs, lses):
    lses = lses.cpu().double().nan_to_num(posinf=-math.inf, neginf=-math.inf)
    weights = lses.softmax(0).nan_to_num()
    return (weights[..., None] * outs.cpu().double().nan_to_num()).sum(0), lses.logsumexp(0)


def check(got, want):
    check_rows(got[0].cpu(), want[0], got[0].dtype, "out")
    check_logarithms(got[1].cpu(), want[1], "lse")


@pytest.mark.sanitizer
@pytest.mark.parametrize(
    ("heads", "size", "dtype"),
    [(19, 128, torch.bfloat16), (1, 72, torch.float16), (5, 512, torch.float32)],
)
@pytest.mark.parametrize("in_place", [False, True])
def test_two_states(device, heads, size, dtype, in_place):
    outs, lses = states(device, 2, 6, heads, size, dtype)
    want, untouched = merged(outs, lses), outs[1, 0].clone()
    results = {"out": outs[0], "out_lse": lses[0]} if in_place else {}
    got = cache.merge_states(outs[0], lses[0], outs[1], lses[1], **results)
    check((outs[0], lses[0]) if in_place else got, want)
    assert torch.equal(got[0][0], untouched)


def test_logarithms_are_natural(device):
    """Two keys whose value is 0, and eight whose value is 1."""
    zeros = torch.zeros(1, 1, 72, dtype=torch.float16, device=device)
    lse = torch.ones(1, 1, device=device)
    out, total = cache.merge_states(zeros, lse * math.log(2), zeros + 1, lse * math.log(8))
    assert torch.equal(out, zeros + 0.8)
    assert total.item() == pytest.approx(math.log(10), abs=1e-6)


@pytest.mark.parametrize(("count", "size"), [(2, 64), (37, 64), (4, 512)])
def test_many_states(device, count, size):
    outs, lses = states(device, count, 5, 3, size, torch.float32)
    out = torch.empty(5, 3, size, dtype=torch.bfloat16, device=device)
    check(cache.merge_many(outs, lses, out=out), merged(outs, lses))


def test_cascade_attention(device):
    """All queries attend to a shared prefix at once, and each to the rest of its own sequence."""
    pools = torch.randn(2, 8, 16, 2, 64).to(device, torch.float16)
    q = torch.randn(3, 4, 64).to(pools)
    table = torch.tensor([[5, 1, 0, 7], [5, 1, 2, 0], [5, 1, 0, 0]], dtype=torch.int32).to(device)
    prefix, lengths = 32, torch.tensor([60, 33, 32], dtype=torch.int32).to(device)

    lses = torch.empty(2, 3, 4, device=device)
    shared = attnc.attention(
        q[None], *pools, page_table=table[:1], lengths=lengths[2:], lse=lses[:1]
    )
    own = attnc.attention(
        q, *pools, page_table=table[:, prefix // 16 :], lengths=lengths - prefix, lse=lses[1]
    )
    got = cache.merge_states(shared[0], lses[0], own, lses[1])

    keys, values = pools[:, table].flatten(2, 3).repeat_interleave(2, 3).cpu().double()
    scores = torch.einsum("bhd,bthd->bht", q.cpu().double(), keys) / 8
    scores.masked_fill_(torch.arange(64) >= lengths.cpu()[:, None, None], -math.inf)
    check(got, (torch.einsum("bht,bthd->bhd", scores.softmax(-1), values), scores.logsumexp(-1)))
