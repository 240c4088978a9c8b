"""Long prompts on a quantised cache attend to a copy of it in 16 bits."""

import functools

import pytest
import torch
from cases import programs

from harness import Backend, Program
from harness.emulator import counting

fp8 = functools.partial(
    Program, "prefill", q_heads=64, kv_heads=1, dtype="bf16", kv_dtype="f8E4M3FN", causal=True
)
nvfp4 = functools.partial(fp8, kv_dtype=None, blocks="nvfp4", q_heads=32, kv_heads=2)

pytestmark = pytest.mark.devices("emulator", "cuda")


def draw(backend, program, **options):
    """Two prompts that repay a copy, around a decode and a sequence without queries."""
    scale = 8 if backend.kind == "cuda" else 1
    long = [(131 * scale, 150 * scale), (129 * scale, 129 * scale)]
    return backend.problem(program, [long[0], (1, 70), (0, 33), long[1]], **options)


def count_reads(backend, problem):
    with counting() as counters:
        backend.check(problem)
    return {name: traffic.bytes_read for name, traffic in counters.traffic.items()}


@programs(
    fp8(scales="sequence", view="csr", sinks=True, score="softcap", longest=True),
    fp8(kv_dtype="i8", scales="token", view="batched_rows_left", head_size=72),
    fp8(dtype="f16", scales="token", page_size=3, causal=False),
    fp8(dtype="f8E4M3FN", scales="head", q_heads=128, page_size=None),
    nvfp4(scales="head", head_size=128, v_head_size=64),
    nvfp4(blocks="mxfp8", dtype="f16", page_size=None),
)
@pytest.mark.sweep
def test_agrees_with_the_reference(backend, program):
    problem = draw(backend, program)
    if backend.kind == "cuda":
        backend.check(problem)
    else:
        assert count_reads(backend, problem)["workspace"] > problem.arguments["q"].nbytes // 4


@pytest.mark.devices("emulator")
def test_the_cache_is_read_once(backend):
    assert count_reads(backend, draw(backend, fp8()))["keys"] == (150 + 70 + 129) * 64


@pytest.mark.devices("sm_90a")
def test_keys_with_few_readers_are_not_copied(backend):
    problem = backend.problem(fp8(), [(130, 130), (2, 1500)])
    assert count_reads(backend, problem)["workspace"] < 1500 * 64


@pytest.mark.devices("cuda")
def test_keys_that_do_not_fit_are_not_copied(backend):
    program = nvfp4(q_heads=256, kv_heads=64, head_size=256)
    backend.check(backend.problem(program, [(512, 4100)]))


@pytest.mark.devices("sm_90a", "cuda")
@pytest.mark.parametrize(("name", "at"), [("table", (0, 0)), ("lengths", 0)])
def test_a_bad_index_spoils_its_own_sequence(backend, name, at):
    problem = draw(backend, nvfp4(), poison=False)
    want, bad = backend.run(problem).clone(), problem.arguments[name].clone()
    bad[at] = -3
    out, rows = backend.run(problem, **{name: bad}), problem.rows(0)
    assert out[rows].isnan().all()
    assert problem.arguments["lse"][rows].isnan().all()
    others = slice(rows.stop, problem.q_starts[-1])
    torch.testing.assert_close(out[others], want[others], rtol=0.02, atol=0.02)


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize(("target", "budget"), [("sm_89", 101376), ("sm_90a", 20000)])
def test_fp8_keys_without_wgmma(backend, target, budget):
    other = Backend(backend.kind, target)
    other.check(draw(other, fp8(dtype="f8E4M3FN", q_heads=128)), [f"--smem-budget={budget}"])


@pytest.mark.devices("sm_90a", "cuda")
def test_an_infinite_key_reaches_the_output(backend):
    problem = draw(backend, fp8(dtype="f8E5M2", kv_dtype="f8E5M2", q_heads=128))
    first = problem.slots(0, problem.positions(0, 1))
    problem.arguments["keys"].view(torch.uint8)[first] = 0x7C
    assert backend.run(problem)[problem.rows(0)].isnan().all()


@pytest.mark.devices("sm_90a", "cuda")
def test_the_workspace_is_bounded(backend):
    problem = draw(backend, fp8())
    function = backend.load(problem.program)["attention"]
    wide = problem.arguments["table"].new_zeros(4, 1 << 20)
    assert 256 << 20 <= function.workspace_bytes(**problem.arguments | {"table": wide}) < 264 << 20

    few = backend.problem(fp8(), [(9, 9)] * 4).arguments
    assert function.workspace_bytes(**few | {"table": wide}) < 8 << 20


@pytest.mark.devices("sm_90a", "cuda")
def test_queries_are_widened_into_one_buffer(backend):
    problem = draw(backend, nvfp4(dtype="f8E4M3FN"))
    backend.check(problem)
    size = backend.load(problem.program)["attention"].workspace_bytes(**problem.arguments)
    assert size < 2 * problem.arguments["out"].nbytes
