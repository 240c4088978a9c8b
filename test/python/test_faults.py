"""Faults that attention kernels have had in the field, on each family of kernels.

The answers follow by arithmetic: with q = 0 and V[j] = j, the output is the mean position of the
visible keys. Unused slots, outputs and the workspace hold NaN throughout.
"""

import math
from dataclasses import replace

import pytest
import torch
from cases import check_spread, programs, same_bits

import attnc
from harness import LEGACY, Program, check_output
from harness.program import SCALES_OF
from harness.storage import raw

# One bundle serves all the tests of a family.
DECODE = Program(causal=True, window=True, q_heads=2, kv_heads=1, head_size=128)
PREFILL = replace(DECODE, op="prefill")
BYTES = {"kv_dtype": "f8E4M3FN", "scales": "token"}
MLA = {"q_heads": 16, "head_size": 576, "v_head_size": 512, "kv_slice": True, "page_size": 64}
FAMILIES = [
    *(
        replace(program, **fields)
        for fields in ({}, BYTES, {"layouts": LEGACY}, {"dtype": "f32"}, MLA)
        for program in (DECODE, PREFILL)
    ),
    replace(DECODE, invariant=True),
    replace(DECODE, unaligned=True, page_size=3),
    replace(DECODE, **MLA | {"q_heads": 128}),
]

each_family = programs(*FAMILIES)
each_prefill = programs(*(program for program in FAMILIES if program.op == "prefill"))
pytestmark = pytest.mark.devices("cpu", "cuda", "sm_90a")


def set_values(problem, by_position=lambda positions: positions):
    """In an 8-bit cache, the scales carry them."""
    program, arguments = problem.program, problem.arguments
    arguments["q"].zero_()
    name = "keys" if program.kv_slice else "values"
    cache = arguments[name]
    for sequence, (_, length) in enumerate(problem.sequences):
        positions = problem.positions(problem.first_key(sequence), length)
        slots, values = problem.slots(sequence, positions), by_position(positions)[:, None].float()
        if program.scales:
            arguments[SCALES_OF[name]][slots], values = values, torch.ones_like(values)
        raw(cache)[slots] = raw(values[..., None].to(cache.dtype))
    return problem


def assert_rows(problem, means):
    out = problem.arguments["out"][problem.q_starts[0] : problem.q_starts[-1]].double()
    want = out.new_tensor(means)[:, None, None].expand_as(out)
    # A key more or less moves a mean by a half.
    torch.testing.assert_close(out, want, rtol=2e-4, atol=0.02)
    assert (out[want == 0] == 0).all()


def assert_means(backend, problem, means, **replaced):
    backend.run(set_values(problem), **replaced)
    assert_rows(problem, means)


@each_family
def test_poison_past_the_end_and_padded_sequences(backend, program):
    lengths = [3, 3, 0, 1, 17, 2048]
    problem = backend.problem(program, [(1, length) for length in lengths])
    assert_means(backend, problem, [1, 1, 0, 0, 8, 1023.5])
    lse = problem.arguments["lse"][problem.q_starts[0] : problem.q_starts[-1], 0].tolist()
    assert lse == pytest.approx([math.log(n) if n else -math.inf for n in lengths], abs=1e-3)


@each_family
def test_windows_are_inclusive_and_skip_freed_pages(backend, program):
    for length, left, mean in [(8, 3, 5.5), (40, 19, 29.5), (300, 0, 299), (257, 511, 128)]:
        assert_means(backend, backend.problem(program, [(1, length)], window=(left, 0)), [mean])


@each_family
@pytest.mark.sanitizer
def test_nothing_is_read_beyond_the_table(backend, program):
    page = program.page_size
    assert_means(backend, backend.problem(program, [(1, page + 1)], poison=False), [page / 2])
    problem = backend.problem(program, [(1, page)] * 2, poison=False)
    lengths = problem.arguments["lengths"].new_tensor([page + 1, 2**31 - 1])
    assert backend.run(problem, lengths=lengths).isnan().all()


@each_prefill
def test_rows_before_the_first_key_are_zero(backend, program):
    problem = backend.problem(program, [(5, 2), (40, 2)])
    backend.run(set_values(problem, lambda positions: positions + 1))
    assert_rows(problem, [0] * 3 + [1, 1.5] + [0] * 38 + [1, 1.5])


@each_family
def test_no_keys_and_no_sequences(backend, program):
    for batch in ([], [(1, 0)] * 3):
        problem = backend.problem(program, batch, poison=False)
        assert (backend.run(problem) == 0).all()
        assert (problem.arguments["lse"] == -math.inf).all()


def small_batch(program):
    return [(1, 140), (20 if program.op == "prefill" else 1, 77)]


@each_family
def test_offsets_beyond_32_bits(backend, program):
    problem = backend.problem(program, small_batch(program), poison=False)
    names = [*program.caches, *(SCALES_OF[name] for name in program.caches if program.scales)]
    check_spread(backend, problem, names)


@each_family
def test_queries_inside_a_fused_tensor(backend, program):
    problem = backend.problem(program, small_batch(program))
    q, out = problem.arguments["q"], backend.run(problem).clone()
    fused = torch.cat([q, q * math.nan, q * math.nan], dim=1)
    assert same_bits(backend.run(problem, q=fused[:, : program.q_heads]), out)


@each_family
@pytest.mark.sanitizer
def test_extreme_scores(backend, program):
    # In f32 the rounding of such scores alone is over the tolerance.
    for peak in (1e-4, 4 if program.dtype == "f32" else 60):
        backend.check(backend.problem(program, small_batch(program), peak=peak))


@each_family
def test_a_large_batch_needs_exactly_the_advertised_workspace(backend, program):
    lengths = [2048 if i == 300 else 1 + i % 5 for i in range(528)]
    if backend.kind == "emulator":
        lengths = lengths[290:310]
    problem = backend.problem(program, [(1, length) for length in lengths])
    assert_means(backend, problem, [(length - 1) / 2 for length in lengths])

    function = backend.load(program)["attention"]
    if size := function.workspace_bytes(**problem.arguments):
        problem.clear_outputs()
        short = torch.empty(size - 1, dtype=torch.uint8, device=backend.memory)
        with pytest.raises(attnc.ArgumentError, match="workspace"):
            function(**problem.arguments, workspace=short)
        assert problem.arguments["out"].isnan().all()


@each_family
@pytest.mark.devices("cpu", "cuda")
def test_a_long_context_does_not_drift(backend, program):
    length = 131072 if backend.kind == "cuda" else 16384
    problem = backend.problem(program, [(1, length)], poison=False)
    out = backend.run(set_values(problem, torch.ones_like))
    assert (out - 1).abs().max() < 1e-5


@each_family
@pytest.mark.devices("cuda")
def test_a_graph_freezes_no_length(backend, program):
    problem = set_values(backend.problem(program, [(1, 2048)], poison=False))
    function, graph = backend.load(program)["attention"], torch.cuda.CUDAGraph()
    problem.arguments["lengths"].fill_(16)
    with torch.cuda.graph(graph):
        function(**problem.arguments)
    for length, mean in [(1025, 512), (1, 0)]:
        problem.arguments["lengths"].fill_(length)
        graph.replay()
        assert_rows(problem, [mean])


@each_family
@pytest.mark.devices("cuda")
def test_two_streams_share_no_scratch(backend, program):
    function = backend.load(program)["attention"]
    batch = [(1, 3000), *small_batch(program)]
    problems = [backend.problem(program, batch, seed=seed, poison=False) for seed in range(2)]
    streams = [torch.cuda.Stream() for _ in problems]
    outs = [backend.run(problem).repeat(100, 1, 1, 1).zero_() for problem in problems]
    torch.cuda.synchronize()
    for index in range(100):
        for problem, stream, out in zip(problems, streams, outs, strict=True):
            with torch.cuda.stream(stream):
                function(**problem.arguments | {"out": out[index]})
    torch.cuda.synchronize()
    for problem, out in zip(problems, outs, strict=True):
        check_output(problem)
        assert same_bits(out, problem.arguments["out"].expand_as(out))
