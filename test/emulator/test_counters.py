"""Guards speed without timing anything."""

import re

import pytest

from harness import LEGACY, Backend, Program
from harness.emulator import counting

HEAD_SIZES = [64, 80, 128, 256]


def count(emulator, problem, **replaced):
    with counting() as counters:
        emulator.run(problem, **replaced)
    return counters


def main_loop(emulator, problem):
    """The lines that run more often when the same call has more keys."""
    short = count(emulator, problem, lengths=problem.arguments["lengths"] // 2).lines
    long = count(emulator, problem).lines
    return {at: line for at, line in long.items() if line.executions > short[at].executions}


@pytest.mark.parametrize("head_size", HEAD_SIZES)
@pytest.mark.parametrize(("op", "queries"), [("decode", 1), ("prefill", 70)])
def test_main_loop_is_free_of_bank_conflicts(emulator, op, queries, head_size):
    program = Program(op, q_heads=4, kv_heads=1, head_size=head_size, causal=op == "prefill")
    loop = main_loop(emulator, emulator.problem(program, [(queries, 4096)]))

    assert any("mma" in line.opcode for line in loop.values())
    assert any(line.opcode.startswith("cp.async") for line in loop.values())
    assert {at: line for at, line in loop.items() if line.bank_conflicts} == {}


@pytest.mark.parametrize(
    "program",
    [
        *(Program(q_heads=8, head_size=size) for size in HEAD_SIZES),
        Program(q_heads=12, head_size=192, v_head_size=128, page_size=1),
        Program(q_heads=8, tokens=4, causal=True, page_size=64),
    ],
    ids=str,
)
@pytest.mark.parametrize("lengths", [[3000], [0, 1, 17, 255, 256, 900]], ids=["one", "many"])
def test_decode_reads_each_kv_byte_once(emulator, program, lengths):
    problem = emulator.problem(program, [(program.tokens, keys) for keys in lengths])
    traffic = count(emulator, problem).traffic

    for name, size in (("keys", program.head_size), ("values", program.v_size)):
        assert traffic[name].bytes_read == sum(lengths) * program.kv_heads * size * 2
        assert traffic[name].bytes_reread == 0


def executions(emulator, problem, *opcodes, flags=()):
    """How often the lines ran that hold each kind of instruction."""
    kernels = emulator.load(problem.program, flags).kernels
    text = {kernel.name: kernel.ptx.split("\n") for kernel in kernels}
    lines = count(emulator, problem, flags=flags).lines
    runs = [(text[kernel][number - 1], line.executions) for (kernel, number), line in lines.items()]
    return [sum(n for line, n in runs if re.search(rf"\s({op})", line)) for op in opcodes]


@pytest.mark.parametrize("page_size", [None, 8, 16, 24, 256])
def test_hopper_prefill_runs_on_wgmma_and_tensor_copies(page_size):
    emulator = Backend("emulator", "sm_90a")
    program = Program("prefill", head_size=128, page_size=page_size)
    opcodes = (r"wgmma\.mma", r"cp\.async\.bulk\.tensor", r"mma\.|cp\.async\.c[ag]")
    products, copies, others = executions(
        emulator, emulator.problem(program, [(128, 1024)]), *opcodes
    )
    assert products
    assert copies
    # Whole tiles need nothing else.
    assert not others


@pytest.mark.parametrize("kv_dtype", [None, "f8E4M3FN"])
def test_legacy_decode_copies_as_plain_decode_does(emulator, kv_dtype):
    def moves(**layout):
        program = Program(q_heads=4, kv_heads=1, head_size=128, kv_dtype=kv_dtype, **layout)
        problem = emulator.problem(program, [(1, 1024)])
        # The tuning table would give the two different tiles.
        return executions(
            emulator, problem, r"cp\.async\.cg", r"ld\.global", flags=["--tuning=none"]
        )

    copies, loads = moves()
    assert copies
    assert moves(layouts=LEGACY) == [copies, loads]


def test_legacy_decode_is_free_of_bank_conflicts(emulator):
    program = Program(q_heads=4, kv_heads=1, head_size=128, layouts=LEGACY)
    loop = main_loop(emulator, emulator.problem(program, [(1, 4096)]))
    assert loop
    assert not any(line.bank_conflicts for line in loop.values())


def test_a_window_reads_only_its_own_pages(emulator):
    problem = emulator.problem(Program(window=True), [(1, 4000), (1, 4096)], window=(127, 0))
    assert count(emulator, problem).traffic["keys"].bytes_read <= 2 * (128 + 16) * 2 * 64 * 2


def test_hidden_tiles_are_not_multiplied(emulator):
    def products(window):
        program = Program("prefill", q_heads=1, kv_heads=1, window=True)
        problem = emulator.problem(program, [(2048, 2048)], window=window)
        return executions(emulator, problem, r"mma\.|wgmma\.mma")[0]

    # Tiles of 128 by 128 would make these 136 and 31 of 256.
    everything = products((-1, -1))
    assert products((-1, 0)) <= 0.6 * everything
    assert products((127, 0)) <= 0.3 * everything
