"""Mixed and skewed batches, and the invariant mode."""

import itertools
import random
from dataclasses import replace

import pytest
import torch
from cases import DECODE, PREFILL, programs, same_bits

from harness import Program


def sized(backend):
    """An emulator with as many processors as an H100, so that it splits as one does."""
    return (
        replace(backend, device="emulator:processors=132")
        if backend.kind == "emulator"
        else backend
    )


def shuffled(batch):
    return random.Random(0).sample(batch, len(batch))


DECODES_FIRST = [(1, 20 + i % 40) for i in range(150)] + [(200, 230), (90, 90)]
MIXED = {
    "decodes, then prompts": DECODES_FIRST,
    "prompts, then decodes": DECODES_FIRST[::-1],
    "prompts among decodes": shuffled([(1, 30 * i) for i in range(20)] + [(70, 70), (45, 600)]),
    "only decodes": [(1, 900), (1, 0), (1, 17)],
    "only prompts": [(40, 40), (40, 300)],
    "around the limit of short": [(queries, 200) for queries in (3, 4, 5, 0, 8, 9, 1)],
    "a long decode beside a prompt": [(1, 9000), (150, 150), (2, 8300)],
    "over 128 sequences": shuffled([(i % 3, i % 50) for i in range(300)] + [(1, 2500), (33, 90)]),
}


@programs(PREFILL, replace(PREFILL, longest=True))
@pytest.mark.parametrize("batch", MIXED)
@pytest.mark.devices("cpu", "cuda", "sm_90a")
def test_mixed_batch(backend, program, batch):
    for each in dict.fromkeys([backend, sized(backend)]):
        each.check(each.problem(program, MIXED[batch]))


SKEWED = {
    "one long": [20000, 1, 0, 333, 333, 2500],
    "long at the ends of groups": [9000, *[5] * 126, 7000, 6000, *[0] * 126, 64, 8000],
    "all empty but one": [0] * 40 + [12000],
    "growing": [2**i + 1 for i in range(14)],
}


@programs(DECODE, Program(tokens=3, causal=True, sinks=True, q_heads=2, kv_heads=1))
@pytest.mark.parametrize("batch", SKEWED)
@pytest.mark.devices("cpu", "cuda", "sm_80")
def test_skewed_batch(backend, program, batch):
    backend = sized(backend)
    backend.check(backend.problem(program, [(program.tokens, keys) for keys in SKEWED[batch]]))


@pytest.mark.parametrize("head_size", [40, 64, 96, 256])
@pytest.mark.devices("cuda", "sm_90a")
@pytest.mark.sanitizer
def test_wide_merge_of_few_some_and_many_partitions(backend, head_size):
    schedule = "tile = [16, 16], splits = auto, merge = wide"
    program = Program(tokens=2, q_heads=7, kv_heads=1, head_size=head_size, schedule=schedule)
    backend = sized(backend)
    problem = backend.problem(program, [(2, keys) for keys in (12000, 30, 160, 0, 400, 800, 1500)])
    # With so wide a table the device deals the partitions, about one for each 60 keys.
    backend.check(problem, table=torch.nn.functional.pad(problem.arguments["table"], (0, 1 << 14)))


@programs(DECODE, PREFILL, replace(DECODE, invariant=True))
def test_workspace_does_not_grow_with_the_context(backend, program):
    problem = backend.problem(program, [(1, 16)] * 8)
    function = backend.load(program)["attention"]

    def size(keys):
        table = problem.arguments["table"].new_zeros(8, keys // 16)
        return function.workspace_bytes(**problem.arguments | {"table": table})

    assert size(1 << 20) == size(1 << 17)


@pytest.mark.devices("cuda", "sm_90a")
def test_workspace_grows_no_faster_than_the_batch(backend):
    backend, program = sized(backend), Program(q_heads=32, kv_heads=8, head_size=128)
    function = backend.load(program)["attention"]

    def size(batch):
        arguments = backend.problem(program, [(1, 1)] * batch).arguments
        table = arguments["table"].new_zeros(batch, 4096 // 16)
        return function.workspace_bytes(**arguments | {"table": table})

    assert 0 < size(640) <= 10 * size(64)


def run_subset(backend, problem, members, spare_columns):
    """The results of each of some sequences, in a call that has only those."""
    arguments, index = dict(problem.arguments), torch.tensor(members)
    counts = [problem.sequences[member][0] for member in members]
    arguments["q"] = torch.cat([arguments["q"][problem.rows(member)] for member in members])
    for name in problem.outputs:
        arguments[name] = arguments[name].new_empty(sum(counts), *arguments[name].shape[1:])
    arguments["lengths"] = arguments["lengths"][index]
    pages = -(-int(arguments["lengths"].max()) // problem.program.page_size)
    table = arguments["table"][index, :pages]
    arguments["table"] = torch.nn.functional.pad(table, (0, spare_columns))
    if "q_starts" in arguments:
        starts = list(itertools.accumulate(counts, initial=0))
        arguments["q_starts"] = arguments["q_starts"].new_tensor(starts)
    if "longest" in arguments:
        arguments["longest"] = max(counts)
    backend.call(backend.load(problem.program)["attention"], arguments)
    return zip(members, arguments["out"].split(counts), arguments["lse"].split(counts), strict=True)


@programs(
    Program(invariant=True),
    Program(invariant=True, tokens=2, causal=True, window=True, kv_dtype="i8", scales="token"),
    Program("prefill", invariant=True, causal=True, longest=True, dtype="bf16"),
)
def test_invariant_sequence_has_the_same_bits_in_any_batch(backend, program):
    lengths = [5000, 17, 1025, 300, 64, 2100, *[40] * 6]
    counts = [1, 17, 2, 70, 1, 9, *[1] * 6] if program.op == "prefill" else [program.tokens] * 12
    window = (2500, 0) if program.window else (-1, -1)
    backend = sized(backend)
    problem = backend.problem(program, list(zip(counts, lengths, strict=True)), window=window)
    backend.check(problem)

    subsets = [([0], 0), ([0], 8000), ([1], 0), ([2], 0), ([3], 0), ([5, 3, 0], 1)]
    for members, spare_columns in [*subsets, ([6] * 127 + [5, 0, 2, 3], 0)]:
        for member, out, lse in run_subset(backend, problem, members, spare_columns):
            rows = problem.rows(member)
            assert same_bits(out, problem.arguments["out"][rows]), (member, members)
            assert same_bits(lse, problem.arguments["lse"][rows]), (member, members)
