"""Prefill at every head size, and on the scores that trouble a softmax that skips the maximum."""

from dataclasses import replace

import pytest
import torch
from cases import PREFILL, RAGGED, programs, sequences

from harness import Program

# Whole and broken tiles of queries and of keys, and enough keys to wrap the ring.
BATCH = [(70, 70), (0, 5), (3, 0), (37, 420)]

FORMS = [
    Program("prefill", causal=True, dtype="bf16"),
    Program("prefill", causal=True, page_size=None),
    Program("prefill", page_size=64, q_heads=3, kv_heads=3),
]


@pytest.mark.parametrize(
    ("size", "v_size"), [*((size, size) for size in range(32, 257, 8)), (192, 128)]
)
@pytest.mark.devices("cuda", "sm_90a")
def test_every_head_size(backend, size, v_size):
    # The emulator is slow, so there the sizes take turns among the forms.
    for form in FORMS if backend.kind == "cuda" else [FORMS[size // 8 % len(FORMS)]]:
        backend.check(backend.problem(replace(form, head_size=size, v_head_size=v_size), BATCH))


@pytest.mark.parametrize("group", [1, 5, 6, 7])
@pytest.mark.devices("cuda", "sm_90a")
def test_ragged_groups(backend, group):
    program = replace(RAGGED, causal=True, q_heads=2 * group, head_size=128, dtype="bf16")
    backend.check(backend.problem(program, sequences(program)))


def check_large(backend, program, batch, schedule):
    """`batch` is large for three processors, and 32 times it for a GPU."""
    if backend.kind == "cuda":
        batch *= 32
    else:
        backend = replace(backend, device="emulator:processors=3")
    assert any(schedule in kernel.schedule for kernel in backend.load(program).kernels)
    backend.check(backend.problem(program, batch, window=(150, 0) if program.window else (-1, -1)))


LARGE = replace(RAGGED, causal=True, q_heads=6, kv_heads=1, head_size=128, dtype="bf16")


@programs(
    LARGE,
    replace(LARGE, causal=False, head_size=72, dtype="f16"),
    replace(LARGE, head_size=96, window=True, sinks=True, score="softcap"),
)
@pytest.mark.devices("cuda", "sm_90a")
@pytest.mark.sanitizer
def test_large_batch_in_tall_tiles(backend, program):
    batch = [(700, 700), (0, 5), (333, 420), (41, 30)]
    check_large(backend, program, batch, "tile = [192, 64]")


LARGE_BYTES = replace(
    LARGE,
    q_heads=8,
    page_size=16,
    kv_dtype="f8E4M3FN",
    scales="tensor",
    schedule="tile = [128, 112], row_warps = 8, mma = wgmma, depth = 2, query_depth = 2, "
    "load = tma, widen = 1, rescale = speculative, overlap = true, ping_pong = true, "
    "persistent = true",
)


@programs(
    LARGE_BYTES,
    replace(LARGE_BYTES, page_size=None, kv_dtype="i8", dtype="f16", window=True, sinks=True),
)
@pytest.mark.devices("cuda", "sm_90a")
@pytest.mark.sanitizer
def test_large_batch_on_one_tile_of_bytes(backend, program):
    batch = [(1150, 1170), (3, 130)]
    check_large(backend, program, batch, "widen = 1")


def shift_scores(problem, by_position):
    """Adds a function of the key's position to every score. The scale must be 1/8."""
    keys = problem.arguments["keys"]
    problem.arguments["q"][..., 0] = 8
    for sequence, (_, length) in enumerate(problem.sequences):
        positions = problem.positions(problem.first_key(sequence), length)
        shifts = by_position(positions)[:, None].to(keys.dtype)
        keys[..., 0][problem.slots(sequence, positions)] = shifts


SHIFTS = {
    # Around the growth of 2^8 that `lazy` lets pass, and the sum of 2^14 that `speculative` does.
    "small steps": lambda at: 5.25 * (at // 128),
    "large steps": lambda at: 9.5 * (at // 128),
    "overflowing steps": lambda at: 100.0 * (at // 128),
    "underflowing steps": lambda at: -100.0 * (at // 128),
    "first key": lambda at: 12.0 * (at == 0),
    "late key": lambda at: 90.0 * (at == 401),
    "far below zero": lambda at: -300.0 + 0 * at,
}


@programs(PREFILL, replace(PREFILL, head_size=128, dtype="bf16"), Program())
@pytest.mark.parametrize("shift", SHIFTS)
def test_scores_that_jump(backend, program, shift):
    batch = [(40, 530), (3, 140)] if program.op == "prefill" else [(1, 1300), (1, 140)]
    problem = backend.problem(program, batch, scale=0.125)
    shift_scores(problem, SHIFTS[shift])
    backend.check(problem)


@programs(Program("prefill", mask="chunked"), Program("prefill", window=True, q_heads=2))
@pytest.mark.parametrize("shift", [0, -300, 300])
def test_rows_whose_first_tile_is_hidden(backend, program, shift):
    """Such a row has no maximum yet, and zero would be a bad guess at one."""
    window = (2, 0) if program.window else (-1, -1)
    problem = backend.problem(program, [(150, 450)], scale=0.125, window=window)
    shift_scores(problem, lambda at: shift + 0.0 * at)
    backend.check(problem)


@programs(
    replace(RAGGED, causal=True, q_heads=28, kv_heads=4, head_size=128, dtype="bf16"),
    replace(PREFILL, q_heads=32, kv_heads=8, head_size=128, dtype="bf16"),
)
@pytest.mark.devices("cuda")
def test_a_thousand_repeats_give_the_same_bits(backend, program):
    batch = [(700, 700), (1, 1500), (0, 9), (333, 2100), (129, 129), (5, 0), (1025, 1031)]
    problem = backend.problem(program, batch, peak=4)
    backend.check(problem)
    function = backend.load(program)["attention"]
    first = {name: problem.arguments[name].clone() for name in problem.outputs}
    differences = torch.zeros((), dtype=torch.int64, device=backend.memory)
    for _ in range(1000):
        problem.clear_outputs()
        function(**problem.arguments)
        for name, want in first.items():
            differences += (
                problem.arguments[name].view(torch.int16) != want.view(torch.int16)
            ).sum()
    assert differences == 0
