"""Attention on 8-bit caches with their scales, with FP8 queries, and in f32."""

import math

import pytest
import torch
from cases import programs, sequences

from harness import Partitions, Program

SMALL_BUDGET = ["--smem-budget=49152"]
SWAPPED = "tile = [8, 32], mma = swapped"


@programs(
    Program(kv_dtype="f8E4M3FN", dtype="bf16", scales="tensor", head_size=128),
    Program(kv_dtype="f8E4M3FN", scales="token", head_size=72, page_size=64, window=True),
    Program(kv_dtype="f8E5M2", dtype="bf16", scales="sequence", head_size=96, score="softcap"),
    Program(kv_dtype="i8", dtype="bf16", scales="token", page_size=1, tokens=3),
    Program(kv_dtype="i8", scales="head", partitions=Partitions(64, "max_sum")),
    Program(kv_dtype="f8E5M2", schedule=SWAPPED),
    Program("prefill", kv_dtype="f8E4M3FN", dtype="bf16", scales="head", causal=True),
    Program("prefill", kv_dtype="i8", scales="token", page_size=64, head_size=256, window=True),
    Program("prefill", kv_dtype="i8", scales="token", page_size=None, head_size=40),
    Program("prefill", kv_dtype="f8E5M2", schedule="tile = [32, 32], query = registers"),
    Program(dtype="f8E4M3FN", kv_dtype="f8E4M3FN", scales="tensor", q_heads=6),
    Program("prefill", dtype="f8E5M2", kv_dtype="f16", out_dtype="f16", head_size=24),
    Program(dtype="f32", head_size=40),
    Program(dtype="f32", kv_dtype="i8", scales="token", head_size=32),
    Program("prefill", dtype="f32", causal=True, head_size=32),
    Program("prefill", dtype="f32", kv_dtype="f8E4M3FN", scales="tensor", head_size=24),
)
def test_agrees_with_the_reference(backend, program):
    window = (50, 0) if program.window else (-1, -1)
    problem = backend.problem(program, sequences(program, brief=True), window=window)
    # The emulator needs no machine code, and assembling is most of a compile.
    backend.check(problem, ["--ptxas=none"] if backend.kind == "emulator" else [])


@pytest.mark.devices("cuda", "sm_80")
@pytest.mark.parametrize("op", ["decode", "prefill"])
def test_the_largest_heads_fit_a_small_budget(backend, op):
    program = Program(op, kv_dtype="i8", scales="token", head_size=256)
    backend.check(backend.problem(program, sequences(program, brief=True)), SMALL_BUDGET)


@pytest.mark.devices("cpu", "cuda", "sm_90a")
@pytest.mark.parametrize(("first", "last"), [(1e-7, 1e-7), (1e-7, 1e-2), (1e-2, 1e-7), (-0.5, 0.5)])
def test_token_scales_may_lie_outside_the_range_of_f16(backend, first, last):
    program = Program(kv_dtype="f8E5M2", scales="token", page_size=None)
    problem = backend.problem(program, [(1, 300)], poison=False)
    values, scales = problem.arguments["values"], problem.arguments["v_scales"]
    values.copy_(
        (torch.randn(values.shape, generator=torch.manual_seed(0)) * 8192).to(values.dtype)
    )
    scales[:150], scales[150:] = first, last
    backend.check(problem)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_live_nan_reaches_the_output(backend, dtype):
    problem = backend.problem(Program(dtype=dtype, kv_dtype="f8E4M3FN", page_size=None), [(1, 20)])
    problem.arguments["values"].view(torch.uint8)[7, 0, 5] = 0x7F
    assert backend.run(problem).isnan().nonzero().tolist() == [[0, 0, 5], [0, 1, 5]]


@pytest.mark.devices("cpu", "cuda", "sm_90a")
def test_scales_are_neither_dropped_nor_swapped(backend):
    program = Program(q_heads=1, kv_heads=1, kv_dtype="f8E4M3FN", scales="tensor", page_size=None)
    problem = backend.problem(program, [(1, 2)], scale=1.0, poison=False)
    given = problem.arguments
    stored = torch.zeros(given["keys"].shape)
    stored[1] = 4
    given["q"].zero_()[..., 0] = 1
    given["keys"].copy_(stored)
    given["values"].copy_(stored)
    given["k_scales"].fill_(0.25)
    given["v_scales"].fill_(0.5)
    assert backend.run(problem).cpu() == pytest.approx(2 * math.e / (1 + math.e), abs=1e-3)
