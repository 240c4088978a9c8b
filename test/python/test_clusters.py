"""The blocks of a cluster divide a sequence's keys, and merge among themselves."""

import pytest
from cases import programs

from harness import Backend, CompileError, Program
from harness.emulator import counting

pytestmark = pytest.mark.devices("cuda", "sm_90a")

LARGE = Backend("emulator:processors=132", "sm_90a")
MIXED = Program("prefill", causal=True, longest=True)


def schedule(blocks, more=""):
    return f"tile = [8, 16], kv_warps = 2, mma = swapped, depth = 2, cluster = {blocks}{more}"


@programs(
    Program(head_size=256, q_heads=12, schedule=schedule(8), sinks=True),
    Program(head_size=96, kv_dtype="f8E4M3FN", schedule=schedule(3, ", splits = 2")),
    Program(head_size=128, blocks="nvfp4", scales="tensor", schedule=schedule(8)),
)
def test_any_length(backend, program):
    backend.check(backend.problem(program, [(1, 0), (1, 17), (1, 256), (1, 700)]))


def test_a_sequence_beyond_the_hint_takes_rounds(backend):
    backend = LARGE if backend.kind == "emulator" else backend
    backend.check(backend.problem(MIXED, [(1, 500), (7, 300), *[(0, 5)] * 3]), longest=1)


@pytest.mark.devices("sm_90a")
def test_a_short_call_is_one_launch(backend):
    with counting() as counters:
        LARGE.check(LARGE.problem(MIXED, [(1, 500), (1, 3)]))
    assert len({kernel for kernel, _ in counters.lines}) == 1
    assert any("barrier.cluster" in line.opcode for line in counters.lines.values())


def test_the_blocks_need_equal_shares(backend):
    with pytest.raises(CompileError, match="multiple of 8 columns"):
        backend.load(Program(head_size=32, schedule=schedule(8)))
