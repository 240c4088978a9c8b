"""CSR tables, batched caches, odd pages, vLLM's legacy layout and unaligned buffers."""

import dataclasses
import re

import pytest
import torch
from cases import programs, same_bits, sequences

import attnc
from harness import LEGACY, Program

pytestmark = pytest.mark.devices("cpu", "cuda", "sm_90a")

INT_MAX, INT_MIN = 2**31 - 1, -(2**31)

CSR = Program(view="csr", page_size=12)
CSR_PREFILL = Program("prefill", causal=True, view="csr_lengths", page_size=24)
BATCHED = Program(view="batched_rows_left", page_size=None)
BATCHED_PREFILL = Program("prefill", causal=True, view="batched_rows_left", page_size=None)
ROW_EACH = Program(view="batched", page_size=None)
LEGACY_DECODE = Program(layouts=LEGACY)
UNALIGNED = Program(unaligned=True, head_size=72)


def integers(backend, values):
    return torch.tensor(values, dtype=torch.int32, device=backend.memory)


@programs(CSR, CSR_PREFILL, BATCHED, BATCHED_PREFILL, ROW_EACH, LEGACY_DECODE)
@pytest.mark.devices("cpu", "cuda", "emulator")
def test_every_length(backend, program):
    backend.check(backend.problem(program, sequences(program)))


@programs(
    Program(page_size=17, window=True, tokens=2, causal=True),
    Program(page_size=48, view="csr", window=True),
    Program("prefill", page_size=3, window=True),
    Program("prefill", page_size=48, head_size=64, window=True),
    Program("prefill", page_size=None, view="batched_left", head_size=64, window=True),
    Program(layouts=LEGACY, page_size=8, head_size=80, window=True),
    Program(layouts=LEGACY, page_size=12, head_size=40, window=True),
    Program(layouts=LEGACY, kv_dtype="f8E4M3FN", scales="tensor", window=True),
    Program(layouts=("columns", "rows"), kv_dtype="i8", scales="token", page_size=24, window=True),
    Program(layouts=LEGACY, dtype="f32", head_size=32, window=True),
    Program(layouts=("columns", "packed"), page_size=32, window=True),
    Program("prefill", layouts=LEGACY, window=True),
    Program("prefill", layouts=LEGACY, page_size=5, head_size=32, window=True),
    Program("prefill", unaligned=True, page_size=None, head_size=64, window=True),
    Program(unaligned=True, layouts=LEGACY, head_size=32, window=True),
)
def test_windows_that_start_anywhere_in_a_page(backend, program):
    """All that lies left of a window, or past an end, is NaN."""
    batch = sequences(program, brief=True)
    for left in (-1, 37, 131):
        problem = backend.problem(program, batch, window=(left, 2))
        backend.check(problem, ["--skip-pass=attn-separate-short"])


@programs(LEGACY_DECODE, UNALIGNED)
def test_layout_does_not_change_the_bits(backend, program):
    plain = dataclasses.replace(program, layouts=("rows", "rows"), unaligned=False)
    batch = sequences(program, brief=True)
    assert same_bits(*(backend.run(backend.problem(each, batch)) for each in (program, plain)))


@programs(CSR, CSR_PREFILL, LEGACY_DECODE, UNALIGNED)
@pytest.mark.sanitizer
def test_bad_page_gives_nan(backend, program):
    problem = backend.problem(program, [(1, 300)], poison=False)
    name = "table" if program.view == "plain" else "indices"
    for entry, page in {0: len(problem.arguments["keys"]), 3: INT_MAX, 4: -1, -1: INT_MIN}.items():
        table = problem.arguments[name].clone()
        table.view(-1)[entry] = page
        assert backend.run(problem, **{name: table}).isnan().all()


def assert_nan_except_in(good, problem, out, count):
    for sequence in range(count):
        rows = out[problem.rows(sequence)]
        assert (rows.isfinite() if sequence == good else rows.isnan()).all()


@pytest.mark.sanitizer
def test_length_past_a_sequences_own_pages_gives_nan(backend):
    problem = backend.problem(CSR_PREFILL, [(1, 48), (1, 0), (1, 24), (1, 24)], poison=False)
    out = backend.run(problem, lengths=integers(backend, [49, 7, 24, INT_MAX]))
    assert_nan_except_in(2, problem, out, count=4)


@programs(BATCHED, BATCHED_PREFILL)
@pytest.mark.sanitizer
def test_bad_row_or_padding_gives_nan(backend, program):
    problem = backend.problem(program, [(1, 0), (1, 0), (1, 200), (1, 0), (1, 0)])
    rows, lengths, padding = (
        problem.arguments[name].clone() for name in ("cache_rows", "lengths", "padding")
    )
    rows[0], rows[1] = -1, len(problem.arguments["keys"])
    lengths[:2] = 200
    padding[3], lengths[4] = INT_MAX, INT_MIN
    out = backend.run(problem, cache_rows=rows, lengths=lengths, padding=padding)
    assert_nan_except_in(2, problem, out, count=5)


@programs(CSR, CSR_PREFILL, BATCHED, BATCHED_PREFILL, ROW_EACH, LEGACY_DECODE)
def test_wild_indices_stay_inside_the_caches(backend, program):
    """Any row may be NaN, but large values lie around each cache."""
    problem = backend.problem(program, sequences(program, brief=True), poison=False)
    replaced = {}
    for name in ("keys", "values"):
        cache = problem.arguments[name]
        memory = cache.new_full((3 * cache.numel(),), 1000)
        replaced[name] = memory.as_strided(cache.shape, cache.stride(), cache.numel()).copy_(cache)
    random = torch.Generator().manual_seed(0)
    wild = torch.tensor([INT_MIN, -7, 0, 1, 2, 9, 33, 170, 5000, INT_MAX], dtype=torch.int32)
    lists = ["table", "indices", "offsets", "last_page", "lengths", "cache_rows", "padding"]
    for _ in range(4):
        for name in filter(problem.arguments.__contains__, lists):
            choices = torch.randint(len(wild), problem.arguments[name].shape, generator=random)
            replaced[name] = wild[choices].to(backend.memory)
        assert not (backend.run(problem, **replaced).abs() > 7).any()


@programs(CSR, CSR_PREFILL, BATCHED, BATCHED_PREFILL, LEGACY_DECODE)
@pytest.mark.parametrize("batch", [[], [(1, 0)] * 3], ids=len)
def test_no_keys_at_all(backend, program, batch):
    assert (backend.run(backend.problem(program, batch, poison=False)) == 0).all()


@pytest.mark.parametrize(
    ("program", "name", "index", "message"),
    [
        (
            CSR,
            "offsets",
            slice(2),
            "0 of 'offsets' must be 3 (one more than the sequences), but is 2",
        ),
        (BATCHED, "cache_rows", slice(1), "0 of 'cache_rows' must be 2 (the number of sequences)"),
        (BATCHED, "padding", slice(1), "0 of 'padding' must be 2 (the number of sequences)"),
        (BATCHED, "values", slice(1), "0 of 'values' must be 4 (as in 'keys'), but is 1"),
        (ROW_EACH, "values", (slice(None), slice(5)), "1 of 'values' must be 20 (as in 'keys')"),
        (ROW_EACH, "keys", slice(1), "0 of 'keys' must be at least 2 (the number of sequences)"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_buffers_that_do_not_fit_together_are_refused(backend, program, name, index, message):
    problem = backend.problem(program, [(1, 20), (1, 7)], poison=False)
    with pytest.raises(attnc.Error, match=re.escape(f"dimension {message}")):
        backend.run(problem, **{name: problem.arguments[name][index]})
    assert problem.arguments["out"].isnan().all()


@pytest.mark.devices("cuda", "sm_90a")
@pytest.mark.parametrize("name", ["keys", "values"])
def test_legacy_cache_that_is_not_aligned_is_refused(backend, name):
    problem = backend.problem(LEGACY_DECODE, [(1, 20)])
    cache = problem.arguments[name]
    shifted = cache.new_zeros(cache.numel() + 1).as_strided(cache.shape, cache.stride(), 1)
    with pytest.raises(attnc.Error, match=f"the address of '{name}' must be a multiple of 16"):
        backend.run(problem, **{name: shifted})
