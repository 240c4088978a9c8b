"""On a GPU, every two features work together. Elsewhere test/emulator draws from them."""

import itertools

import pytest
from cases import programs

from harness.features import orders_for, pairwise, with_blocks
from harness.program import BLOCKS

PLAIN = pairwise()
PROGRAMS = [*PLAIN, *map(with_blocks, PLAIN[::2], itertools.cycle(BLOCKS))]


@programs(*PROGRAMS)
@pytest.mark.devices("cuda")
def test_features_combine(backend, program):
    counts = (70, 1, 0, 3, 133) if program.op == "prefill" else (program.tokens,) * 5
    batch = list(zip(counts, (70, 1300, 9, 0, 415), strict=True))
    orders = orders_for(program)
    layout = orders[PROGRAMS.index(program) % len(orders)]
    window = (203, 2) if program.window else (-1, -1)
    backend.check(backend.problem(program, batch, window=window, layout=layout))


def test_the_set_is_small_and_has_rare_pairs():
    assert len(PLAIN) < 100
    assert any(p.kv_slice and p.scales == "token" for p in PROGRAMS)
    assert any(p.dtype == "f32" and p.layouts[0] == "packed" for p in PROGRAMS)
