"""attn.partial and attn.merge."""

import math
from dataclasses import replace

import pytest
import torch
from cases import PARTITIONED, programs, sequences

from harness import Partitions, Program, check_output, check_partitions
from harness.tolerance import ROW_ERROR, check_logarithms, check_rows

QWEN = Program(q_heads=24, kv_heads=4, head_size=256, dtype="bf16")


def check(backend, problem):
    backend.check(problem)
    check_partitions(problem)


@programs(
    PARTITIONED,
    Program(partitions=Partitions(128, "lse", "f16"), tokens=3, causal=True),
    Program(partitions=Partitions(100, "max_sum", "bf16"), dtype="bf16", head_size=80),
    Program("prefill", partitions=Partitions(64, "lse"), causal=True),
)
@pytest.mark.sanitizer
def test_each_partition(backend, program):
    check(backend, backend.problem(program, sequences(program, brief=True)))


@pytest.mark.parametrize("count", [1, 2, 9])
def test_last_partition_takes_the_rest_and_spare_ones_are_empty(backend, count):
    check(backend, backend.problem(PARTITIONED, [(1, 64), (1, 129), (1, 260)], partitions=count))


@pytest.mark.parametrize("scale", [0.0, -1.0])
def test_statistics_at_unusual_scales(backend, scale):
    check(backend, backend.problem(PARTITIONED, [(1, 0), (1, 150)], scale=scale))


@programs(
    Program(partitions=Partitions(None, "lse")),
    Program("prefill", partitions=Partitions(None, "max_sum"), causal=True),
)
@pytest.mark.parametrize("count", [1, 3, 40])
def test_division_left_to_the_compiler(backend, program, count):
    backend.check(backend.problem(program, sequences(program, brief=True), partitions=count))


@pytest.mark.parametrize(
    "length",
    [
        256,
        pytest.param(8193, marks=pytest.mark.devices("cpu", "cuda")),
        pytest.param(65536, marks=pytest.mark.devices("cpu", "cuda")),
        pytest.param(1048576, marks=pytest.mark.devices("cuda")),
    ],
)
def test_partitioned_agrees_with_unpartitioned(backend, length):
    program = replace(QWEN, partitions=Partitions(512, "max_sum"))
    problem = backend.problem(program, [(1, length)], peak=2)
    backend.check(problem)
    arguments = problem.arguments
    partitioned = arguments["out"].double()

    problem.clear_outputs()
    backend.call(
        backend.load(QWEN)["attention"], {name: arguments[name] for name in QWEN.signature()}
    )
    check_output(problem)
    distance = (arguments["out"] - partitioned).norm(dim=-1) / partitioned.norm(dim=-1)
    assert distance.max() < ROW_ERROR[torch.bfloat16]
    del problem, arguments
    torch.cuda.empty_cache()


def merge(backend, statistics, parts, lse, out_dtype="f16"):
    """Merges partitions with the given log-sum-exps, passed as `statistics` says."""
    program = Program(partitions=Partitions(None, statistics), out_dtype=out_dtype)
    arguments = {"parts": parts, "part_lse": lse}
    if statistics == "max_sum":
        total = torch.where(lse.isinf(), 0, 1 + 50 * torch.rand(lse.shape, generator=seeded()))
        maximum = torch.where(lse.isinf(), lse, lse - total.log())
        arguments = {"parts": parts, "part_max": maximum, "part_sum": total}
    dtype = torch.float16 if out_dtype == "f16" else torch.float32
    arguments["out"] = torch.full((len(parts), 4, 64), math.nan, dtype=dtype)
    arguments["lse"] = torch.full((len(parts), 4), math.nan)
    arguments = {name: tensor.to(backend.memory) for name, tensor in arguments.items()}
    backend.call(backend.load(program.merge_text())["merge"], arguments)
    return arguments["out"].cpu(), arguments["lse"].cpu()


def seeded():
    return torch.Generator().manual_seed(1)


@pytest.mark.parametrize("statistics", ["lse", "max_sum"])
@pytest.mark.parametrize("count", [0, 1, 2, 33, 300])
def test_merge(backend, statistics, count):
    random = seeded()
    parts = torch.randn(3, 4, count, 64, generator=random)
    # Far beyond the range of exp in f32.
    offsets = torch.tensor([0, 200, -200])[:, None, None]
    lse = 3 * torch.randn(3, 4, count, generator=random) + offsets
    out, merged = merge(backend, statistics, parts, lse)
    want = (lse.double().softmax(-1)[..., None] * parts).sum(2)
    check_rows(out, want, torch.float16, "out")
    check_logarithms(merged, lse.double().logsumexp(-1), "lse")


def test_merge_into_f32(backend):
    random = seeded()
    parts, lse = torch.randn(2, 4, 7, 64, generator=random), torch.randn(2, 4, 7, generator=random)
    out, _ = merge(backend, "lse", parts, lse, "f32")
    check_rows(out, (lse.double().softmax(-1)[..., None] * parts).sum(2), torch.float32, "out")


@pytest.mark.parametrize(
    ("statistics", "empty"), [("lse", -math.inf), ("lse", math.inf), ("max_sum", -math.inf)]
)
def test_merge_ignores_empty_partitions(backend, statistics, empty):
    # Row 0 has 2 keys of value 0, and 8 of value 1. Row 1 has none.
    lse = torch.tensor([[empty, math.log(2), empty, math.log(8)], [empty] * 4])
    values = torch.tensor([[math.nan, 0, math.inf, 1], [math.nan] * 4])
    out, merged = merge(
        backend,
        statistics,
        values[:, None, :, None].repeat(1, 4, 1, 64),
        lse[:, None].repeat(1, 4, 1),
    )
    check_rows(
        out, torch.tensor([0.8, 0])[:, None, None].expand(2, 4, 64).double(), out.dtype, "out"
    )
    check_logarithms(merged, torch.tensor([[math.log(10)], [-math.inf]]).expand(2, 4), "lse")
