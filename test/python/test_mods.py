"""`score_mod` and `mask_mod`: each is also run by torch, on tensors, as the reference."""

import math

import pytest
import torch
from calls import Batch
from torch.nn.attention.flex_attention import and_masks, or_masks

import attnc

pytestmark = pytest.mark.devices("cpu", "cuda")


def check_score(batch, mod, passed=None):
    batch.check(lambda s, b, h, i, qpos, kpos: mod(s, b, h, qpos, kpos), score_mod=passed or mod)


def test_arithmetic(backend):
    def mod(s, b, h, i, j):
        d = i - j
        integers = (
            d // 3 + d % 5 - (j >> 2) + ((h << 1) ^ b) + 40 // (j + 1) + 9 % (h + 2) - d.abs()
        )
        reals = 2.0 ** -(h + 1) + s**2 / 8 + (j + 1) ** -0.5 + 1 / (j + 1.0) + (j / 4 + 0.1) // 2
        return torch.where(~(j % 7 == 3) | (i < 2), -s + integers / 16 + reals / 4, -math.inf)

    check_score(Batch(backend.memory), mod)


def test_torch_functions(backend):
    def mod(s, b, h, i, j):
        x = (j + 1).float()
        s = torch.tanh(s).clamp(min=-0.5, max=0.7) + s.sigmoid() + torch.relu(s) + torch.exp2(-x)
        s = s + torch.log(x) - x.sqrt() / 4 + x.rsqrt() + torch.maximum(i, j).to(s.dtype) / 32
        s = s + torch.div(i - j, 16, rounding_mode="trunc") / 4 + (x / 3).to(torch.bfloat16) / 8
        return s.masked_fill(torch.logical_and(j > 3, (j & 3) == 0), -2.0).where(h != 2, s)

    check_score(Batch(backend.memory), mod)


def test_captured_tensors_are_read_at_each_call(backend):
    batch = Batch(backend.memory)
    table, slopes = batch.normal(80, batch.H).T, batch.normal(batch.H).bfloat16()
    gain, steps = batch.normal(), torch.arange(batch.B, device=backend.memory)

    def mod(s, b, h, i, j):
        # i - j may be negative, and then counts from the end.
        return gain * s + table[h, i - j] + table[0][j] * slopes[h] + steps[b] - torch.tensor(1.0)

    traced = attnc.trace_score_mod(mod)
    check_score(batch, mod)
    table.mul_(-2)
    with attnc.kernels.configure(strict=True):
        check_score(batch, mod, traced)
        table = batch.normal(batch.H, 99)
        check_score(batch, mod)


def test_masks_of_flex_attention(backend):
    batch = Batch(backend.memory)
    documents = torch.arange(batch.SK, device=backend.memory) // 11
    prefix = torch.tensor([2, 0, 5, 1, 1], device=backend.memory)
    kept = batch.flags(batch.B, batch.SK)
    mod = or_masks(
        lambda b, h, i, j: j < prefix[b],
        and_masks(
            lambda b, h, i, j: i >= j,
            lambda b, h, i, j: documents[i] == documents[j],
            lambda b, h, i, j: kept[b][j],
        ),
    )
    batch.check_mask(lambda b, h, i, qpos, kpos: mod(b, h, qpos, kpos), mask_mod=mod)


def test_mods_come_after_the_built_in_variants(backend):
    def change(s, b, h, i, qpos, kpos):
        return (4 * torch.tanh(s / 2)).masked_fill((kpos > qpos) | (kpos % 2 == 1), -math.inf)

    mods = {"score_mod": lambda s, *_: 2 * s, "mask_mod": lambda b, h, i, j: j % 2 == 0}
    Batch(backend.memory).check(change, softcap=2.0, causal=True, **mods)


def test_unknown_function_is_named(backend):
    with pytest.raises(AttributeError, match="'cos' cannot be traced; these can: abs, add"):
        attnc.trace_score_mod(lambda s, *_: torch.cos(s))


def test_where_takes_keywords_in_any_order(backend):
    usual = attnc.trace_score_mod(lambda s, b, h, i, j: torch.where(i > j, s, 0.0))
    named = attnc.trace_score_mod(lambda s, b, h, i, j: torch.where(i > j, other=0.0, input=s))
    assert named == usual


def test_unknown_cast_is_named(backend):
    with pytest.raises(TypeError, match=r"cannot be cast to torch\.float64, only to torch\.bool"):
        attnc.trace_score_mod(lambda s, *_: s.to(torch.float64))
