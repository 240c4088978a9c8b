"""The blocks of a cluster divide a sequence's keys, and merge among themselves."""

import pytest
from cases import programs

from harness import Backend, CompileError, Program
from harness.emulator import counting

pytestmark = pytest.mark.devices("cuda", "sm_90a")


def schedule(blocks, more=""):
    return f"tile = [8, 16], kv_warps = 2, mma = swapped, depth = 2, cluster = {blocks}{more}"


@programs(
    Program(head_size=256, q_heads=12, schedule=schedule(8), sinks=True),
    Program(head_size=96, kv_dtype="f8E4M3FN", schedule=schedule(3, ", splits = 2")),
)
def test_any_length(backend, program):
    backend.check(backend.problem(program, [(1, 0), (1, 17), (1, 256), (1, 700)]))


def test_a_short_call_is_one_launch_whatever_its_hint(backend):
    if backend.kind == "emulator":
        backend = Backend("emulator:processors=132", backend.target)
    program = Program("prefill", causal=True, longest=True)
    with counting() as counters:
        backend.check(backend.problem(program, [(1, 500), (1, 3)]))
    if backend.kind == "emulator":
        assert len({kernel for kernel, _ in counters.lines}) == 1
        assert any("barrier.cluster" in line.opcode for line in counters.lines.values())
    backend.check(backend.problem(program, [(1, 500), (7, 300), *[(0, 5)] * 3]), longest=1)


def test_the_blocks_need_equal_shares(backend):
    with pytest.raises(CompileError, match="multiple of 8 columns"):
        backend.load(Program(head_size=32, schedule=schedule(8)))
