"""Whatever the cache looks like, the reference reads what the arguments say, and no poison."""

import math

import pytest
import torch
from cases import programs

from harness import LEGACY, Problem, Program
from harness.reference import attend

LENGTHS = [37, 0, 48]


def dense(problem, name, sequence):
    """One sequence's keys or values, by the definitions of the views."""
    program, arguments = problem.program, problem.arguments
    if program.kv_slice and name == "values":
        return dense(problem, "keys", sequence)[..., : program.v_size]

    def tokens(memory):
        if program.is_batched:
            row = arguments["cache_rows"][sequence] if "rows" in program.view else sequence
            left = arguments["padding"][sequence] if "left" in program.view else 0
            return memory[row, left : arguments["lengths"][sequence]]
        if not (page := program.page_size):
            return memory[slice(*arguments["k_starts"][sequence : sequence + 2])]
        if program.view == "plain":
            pages = arguments["table"][sequence, : math.ceil(LENGTHS[sequence] / page)]
        else:
            pages = arguments["indices"][slice(*arguments["offsets"][sequence : sequence + 2])]
        if program.view == "csr":
            length = page * (len(pages) - 1) + arguments["last_page"][sequence]
        else:
            length = arguments["lengths"][sequence]
        return memory[pages].flatten(0, 1)[:length]

    stored = tokens(arguments[name].double()).flatten(2)
    scales = arguments.get(f"{name[0]}_scales", torch.ones(()))
    if program.scales == "token":
        scales = tokens(scales)
    return stored * (scales[sequence] if program.scales == "sequence" else scales)[..., None]


@programs(
    Program(page_size=24, dtype="f32", unaligned=True),
    Program(view="csr", kv_dtype="i8", scales="token"),
    Program(view="csr_lengths", kv_dtype="f8E5M2", scales="sequence", sinks=True),
    Program(view="batched", dtype="f8E4M3FN", scales="head"),
    Program(view="batched_rows_left", kv_dtype="f8E4M3FN", scales="token", head_map=True),
    Program(layouts=LEGACY, kv_dtype="f8E4M3FN", scales="tensor", unaligned=True),
    Program(page_size=None, kv_slice=True, v_head_size=32, kv_dtype="i8", scales="token"),
)
@pytest.mark.parametrize("layout", ["NHD", "HND", "interleaved"])
def test_reference_follows_the_arguments(program, layout):
    problem = Problem(program, [(1, length) for length in LENGTHS], layout=layout)
    arguments = problem.arguments
    assert arguments.keys() == program.signature().keys()
    assert (arguments["keys"].data_ptr() % 16 != 0) == program.unaligned
    heads = arguments.get("head_map", torch.arange(4) // 2)
    for sequence in range(len(LENGTHS)):
        k, v = (dense(problem, name, sequence)[:, heads] for name in ("keys", "values"))
        scores = (arguments["q"][sequence].double() * k).sum(-1) * problem.scale
        lse = scores.logsumexp(0)
        if program.sinks:
            lse = lse.logaddexp(arguments["sinks"].double())
        want = attend(problem, sequence)
        torch.testing.assert_close(want.lse[0], lse)
        torch.testing.assert_close(want.out[0], ((scores - lse).exp()[..., None] * v).sum(0))
