"""The short ways of changing scores give what the long ones do, on both sides of their limits."""

import pytest
import torch

import attnc
from harness.emulator import counting
from harness.tolerance import check_logarithms, check_rows

pytestmark = pytest.mark.devices("cuda", "emulator")

QUERIES, KEYS, SIZE = 140, 500, 32


def check(device, change, spread=1.0, **options):
    """`change(scores, i, j)` is what the options do."""
    q, k, v = (torch.randn(1, n, 1, SIZE, device=device) for n in (QUERIES, KEYS, KEYS))
    q, k, v = (x.half() for x in (q * spread, k, v))
    lse = q.new_empty(q.shape[:-1], dtype=torch.float32)
    out = attnc.attention(q, k, v, lse=lse, **options)
    j = torch.arange(KEYS, device=device)
    scores = q[0, :, 0].double() @ k[0, :, 0].double().T * SIZE**-0.5
    scores = change(scores, j[-QUERIES:, None], j)
    check_rows(out[0, :, 0], scores.softmax(-1) @ v[0, :, 0].double(), q.dtype, "the output")
    check_logarithms(lse[0, :, 0], scores.logsumexp(-1), "the LSE")


def test_a_soft_cap_near_the_limit_of_its_polynomial(device):
    for spread in (1, 5, 7, 30):
        check(device, lambda s, i, j: 50 * torch.tanh(s / 50), spread, softcap=50.0)


def test_a_table_is_right_up_to_its_ends_and_beyond(device):
    """Negative indices count from the end, and those past it read 0."""
    wide = torch.randn(2 * 640, device=device)
    for table, shift in ((wide[:640], 499), (wide[:640], 200), (wide[:300], 290), (wide[::2], 499)):
        offset = torch.tensor(shift, device=device)

        def add(s, i, j, table=table, shift=shift):
            index = j - i + shift
            is_inside = (index >= -len(table)) & (index < len(table))
            return s + table[index % len(table)] * is_inside

        check(device, add, score_mod=lambda s, b, h, i, j, t=table, n=offset: s + t[j - i + n])


@pytest.mark.devices("sm_90a")
def test_alibi_seldom_rescales(device):
    def count_exponentials(**options):
        q, k, v = (torch.randn(1, n, 1, SIZE).half() for n in (128, 2048, 2048))
        starts = [torch.tensor([0, x.shape[1]]) for x in (q, k)]
        with counting() as counters:
            attnc.attention(q[0], k[0], v[0], q_starts=starts[0], k_starts=starts[1], **options)
        return sum(n for opcode, n, _ in counters.lines.values() if opcode.startswith("ex2"))

    with_bias = count_exponentials(causal=True, alibi_slopes=torch.tensor([0.5]))
    assert with_bias < 1.2 * count_exponentials(causal=True)
