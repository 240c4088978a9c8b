"""Decode and prefill against float64, over shapes, types, layouts and inputs."""

from dataclasses import replace

import pytest
from cases import DECODE, PREFILL, RAGGED, SPLIT, each_kernel, programs, sequences

from harness import Program

pytestmark = pytest.mark.sweep

each_op = programs(DECODE, PREFILL)


def check(backend, program, brief=False, **options):
    backend.check(backend.problem(program, sequences(program, brief), **options))


@each_op
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("size", [64, 128, 256])
def test_head_size(backend, program, size, dtype):
    check(backend, replace(program, head_size=size, dtype=dtype))


@each_op
@pytest.mark.parametrize(("size", "v_size"), [(8, 8), (40, 40), (80, 80), (192, 128), (64, 136)])
def test_odd_head_size(backend, program, size, v_size):
    check(backend, replace(program, head_size=size, v_head_size=v_size), brief=True)


@each_op
@pytest.mark.parametrize(
    ("q_heads", "kv_heads"), [(3, 3), (8, 2), (5, 1), (12, 2), (7, 1), (71, 1)]
)
def test_group(backend, program, q_heads, kv_heads):
    check(backend, replace(program, q_heads=q_heads, kv_heads=kv_heads), brief=True)


@each_op
@pytest.mark.parametrize("page_size", [1, 2, 4, 8, 32, 64, 128, 256])
def test_page_size(backend, program, page_size):
    check(backend, replace(program, page_size=page_size))


@programs(
    RAGGED,
    replace(RAGGED, causal=True, dtype="bf16", head_size=128, lse=False),
    Program(page_size=None),
    Program("prefill"),
    Program(lse=False),
    SPLIT,
)
def test_other_forms(backend, program):
    check(backend, program)


@each_kernel
def test_hnd_layout(backend, program):
    check(backend, program, brief=True, layout="HND")


@programs(
    Program(tokens=2, causal=True),
    Program(tokens=5, causal=True, q_heads=14),
    Program(tokens=16, q_heads=8, head_size=128, dtype="bf16"),
    replace(SPLIT, tokens=6, causal=True),
)
def test_several_tokens_in_decode(backend, program):
    check(backend, program)


@each_kernel
@pytest.mark.parametrize("scale", [1.0, 0.03, 0.0, -0.2])
def test_scale(backend, program, scale):
    check(backend, program, brief=True, scale=scale)


@programs(
    DECODE, PREFILL, SPLIT, *(replace(p, head_size=128, dtype="bf16") for p in (DECODE, PREFILL))
)
@pytest.mark.parametrize("peak", [6, 40])
def test_peaked_scores(backend, program, peak):
    check(backend, program, brief=True, peak=peak)


@each_kernel
@pytest.mark.parametrize("slope", [0.4, -0.4])
def test_scores_that_keep_rising_or_falling(backend, program, slope):
    """Every tile moves the running maximum, or none does."""
    problem = backend.problem(program, sequences(program, brief=True), scale=0.125)
    problem.arguments["q"][..., 0] = 8
    for sequence, (_, length) in enumerate(problem.sequences):
        positions = problem.positions(0, length)
        slots = problem.slots(sequence, positions)
        keys = problem.arguments["keys"]
        keys[..., 0][slots] = (slope * positions[:, None]).to(keys.dtype)
    backend.check(problem)


@each_op
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.devices("cuda", "emulator")
def test_head_size_256_in_48_kib(backend, program, dtype):
    program = replace(program, q_heads=6, kv_heads=1, head_size=256, dtype=dtype)
    flags = ["--smem-budget=49152"]
    assert max(kernel.smem_bytes for kernel in backend.load(program, flags).kernels) <= 49152
    backend.check(backend.problem(program, sequences(program)), flags)


@programs(
    Program(q_heads=32, kv_heads=8, head_size=128, dtype="bf16"),
    Program("prefill", q_heads=32, kv_heads=8, head_size=128, dtype="bf16", causal=True),
)
@pytest.mark.devices("cuda")
def test_batch_that_fills_the_device(backend, program):
    if program.op == "decode":
        batch = [(1, 20011), *((1, 1 + i * 37 % 700) for i in range(150))]
    else:
        batch = [(1500, 1500), *((1, 100 + 50 * i) for i in range(40)), (700, 4100)]
    backend.check(backend.problem(program, batch))


@programs(
    DECODE,
    PREFILL,
    RAGGED,
    SPLIT,
    Program(head_size=256, dtype="bf16"),
    Program("prefill", causal=True, head_size=128, dtype="bf16"),
    Program("prefill", causal=True, head_size=40, v_head_size=40),
)
@pytest.mark.sanitizer
def test_small_case(backend, program):
    check(backend, program, brief=True)
