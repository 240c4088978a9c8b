"""A `mask_mod` that is linear in the positions skips tiles, and is right even where it wraps."""

import math

import pytest
import torch
from calls import Batch

import attnc
from harness.emulator import counting

QUERIES, KEYS, WIDTH = 16, 2048, 40
SCALAR, EACH = torch.tensor(WIDTH), torch.tensor([WIDTH], dtype=torch.int32)

BANDS = {
    "constant": lambda b, h, i, j: (j <= i) & (j >= i - WIDTH),
    "int64 scalar": lambda b, h, i, j: (j <= i) & (j + SCALAR >= i),
    "each sequence": lambda b, h, i, j: (i - j).abs() <= EACH[b] + 1,
    "negated": lambda b, h, i, j: ~((j > i) | (i - j > WIDTH)),
    "stretched": lambda b, h, i, j: (3 * j + 1 >= 2 * i) & (3 * j < 2 * i + 100),
    "chunks": lambda b, h, i, j: (j >= i // 24 * 24) & (j % 2 == 0),
}


def check_skipping(mod):
    q, k, v = torch.randn(3, 1, KEYS, 1, 64, dtype=torch.float16)
    q = q[:, :QUERIES]
    with counting() as counters:
        out = attnc.attention(q, k, v, mask_mod=mod)
    assert counters.traffic["k"].bytes_read <= k.nbytes // 8

    visible = mod(0, 0, torch.arange(KEYS - QUERIES, KEYS)[:, None], torch.arange(KEYS))
    scores = (q[0, :, 0].double() @ k[0, :, 0].double().T / 8).masked_fill(~visible, -math.inf)
    want = scores.softmax(-1) @ v[0, :, 0].double()
    torch.testing.assert_close(out[0, :, 0].double(), want, rtol=0, atol=3e-3)


@pytest.mark.devices("sm_80")
@pytest.mark.parametrize("name", BANDS)
def test_linear_conditions_skip_tiles(device, name):
    check_skipping(BANDS[name])


@pytest.mark.devices("emulator")
def test_changing_numbers_skip_tiles(device):
    for width in (30, 50, 70):
        check_skipping(lambda b, h, i, j, width=width: (j >= i - width) & (j < i + width - 29))


@pytest.mark.devices("cpu", "cuda", "sm_90a")
def test_bounds_are_right_where_arithmetic_wraps(device):
    batch = Batch(device)
    wide, narrow = torch.tensor(0, device=device), torch.zeros(1, dtype=torch.int32, device=device)

    def mod(b, h, i, j):
        return (j <= i + wide) & (2 * j - wide >= -wide + i - 40) & (j.int() + narrow >= narrow + 1)

    for value in (5, -3, 2**31, 2**63 - 1, 2**63 - 30, -(2**63), 1 - 2**63):
        wide.fill_(value)
        for edge in (0, 2**31 - 20):
            narrow.fill_(edge)
            batch.check_mask(lambda b, h, _, i, j: mod(b, h, i, j), mask_mod=mod)


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize(
    "mod",
    [
        lambda b, h, i, j: (5 * j >= 3 * i - 7) & (-4 * j > -3 * i - 22),
        lambda b, h, i, j: (j >= torch.maximum(i - 9, 30 - i)) & (j < torch.minimum(i + 2, b * 50)),
        lambda b, h, i, j: (2 * j == i + 1) & ~(j < 1),
        lambda b, h, i, j: (j >= i // 5 * 5) & (j < i // -7 * -7 + 3),
        lambda b, h, i, j: j * 2**58 < i * 2**58,
    ],
    ids=["factors", "extremes", "equal", "chunks", "huge factors"],
)
def test_bounds_are_exact(device, mod):
    Batch(device).check_mask(lambda b, h, _, i, j: mod(b, h, i, j), mask_mod=mod)
