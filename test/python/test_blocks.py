"""Attention on block-scaled caches: NVFP4, MXFP4 and MXFP8."""

import functools

import pytest
import torch
from cases import programs, sequences
from tokens import DECODES, Tokens, causal

import attnc
from attnc import cache, records
from harness import Program, sparse
from harness.tolerance import check_rows

nvfp4 = functools.partial(Program, blocks="nvfp4", dtype="bf16", head_size=128)
mxfp4 = functools.partial(nvfp4, blocks="mxfp4")
mxfp8 = functools.partial(nvfp4, blocks="mxfp8")


@programs(
    nvfp4(scales="tensor"),
    nvfp4("prefill", scales="tensor", causal=True),
    mxfp4(q_heads=24, head_size=256, v_head_size=128, page_size=1, window=True, sinks=True),
    mxfp8(tokens=3, page_size=None, causal=True, score="softcap"),
    nvfp4(dtype="f16", head_size=64, view="csr", schedule="tile = [16, 32]"),
    nvfp4(kv_heads=1, head_size=576, v_head_size=512, kv_slice=True, scales="head"),
)
def test_agrees_with_the_reference(backend, program):
    window = (50, 0) if program.window else (-1, -1)
    backend.check(backend.problem(program, sequences(program, brief=True), window=window))


@programs(
    nvfp4(scales="tensor"),
    nvfp4("prefill", scales="tensor", causal=True),
    mxfp4(),
    mxfp8(),
)
def test_widening_is_exact(backend, program):
    """Each sequence has one key, so the output is its value, and the LSE is its score."""
    record, count = program.records["keys"], 16 if program.blocks == "nvfp4" else 32
    problem = backend.problem(program, [(1, 1)] * count, scale=1.0, poison=False)
    given, first = problem.arguments, problem.positions(0, 1)
    heads = problem.positions(0, program.kv_heads)
    slots = tuple(
        map(torch.cat, zip(*(problem.slots(s, first) for s in range(count)), strict=True))
    )
    # Every scale, each with random codes.
    every = problem.positions(-128, 128).to(torch.int8).view(count, 2, record.tail)
    for name in ("k_scales", "v_scales") if program.scales else ():
        given[name].fill_(1)

    def read(name):
        rows = torch.cat([problem.read(name, s, first, heads) for s in range(count)])
        return rows.repeat_interleave(2, 1)

    given["values_tail"][slots] = every
    got, want = backend.run(problem), read("values").to(torch.bfloat16)
    assert torch.equal(got.isfinite(), want.isfinite())
    assert got[want.isnan()].isnan().all()
    # Only numbers below the range of float32 may be lost.
    torch.testing.assert_close(got[want.isfinite()], want[want.isfinite()], rtol=0, atol=2**-126)

    # Scores must stay finite.
    is_tame = every.view(torch.uint8) < 200 if record.tail == 4 else every & 0x7F != 0x7F
    given["keys_tail"][slots] = every * is_tame
    columns = torch.randint(128, (count, 4, 1), generator=torch.manual_seed(0)).to(got.device)
    given["q"].zero_().scatter_(2, columns, 1)
    backend.run(problem)
    want = read("keys").gather(2, columns)[..., 0]
    torch.testing.assert_close(given["lse"].double(), want, rtol=1e-6, atol=1e-6)


def fill(tokens, name, record, scale, heads_outside):
    """Writes 'k' or 'v' to a new cache, and has the reference read what was stored."""
    rows = getattr(tokens, name)
    shape = (tokens.pages, tokens.page, rows.shape[1], record.size)
    pool = torch.full(shape, 0xFF, dtype=torch.uint8, device=tokens.device)
    if heads_outside:
        pool = pool.transpose(1, 2).contiguous().transpose(1, 2)
    cache.write_records(rows, pool, tokens.slots, record, scale=scale)

    in_memory = pool.transpose(1, 2) if heads_outside else pool
    whole = sparse.join_tails(in_memory, record)
    whole = whole.transpose(1, 2) if heads_outside else whole
    stored = sparse.read_field(whole.flatten(0, 1)[tokens.slots], record.fields[0])
    stored = stored * (1 if scale is None else scale[:, None])
    step = 0.03 if record.fields[0].bits == 8 else 0.13
    assert (stored - rows).norm() < step * rows.double().norm()
    setattr(tokens, name, stored)
    return pool


@pytest.mark.devices("cpu", "cuda", "sm_90a")
@pytest.mark.parametrize("heads_outside", [False, True])
def test_attention_reads_what_was_written(device, heads_outside):
    tokens, record = Tokens(device, DECODES, dtype=torch.bfloat16), records.nvfp4(64)
    k_scale, v_scale = torch.tensor([[0.01, 0.3], [2, 0.002]], device=device)
    k = fill(tokens, "k", record, k_scale, heads_outside)
    v = fill(tokens, "v", record, v_scale, heads_outside)
    layout = {"page_table": tokens.table, "lengths": tokens.lengths}
    out = attnc.attention(tokens.q, k, v, record=record, k_scale=k_scale, v_scale=v_scale, **layout)
    tokens.check(out)


@pytest.mark.devices("cpu", "cuda", "sm_80")
def test_keys_and_values_may_differ_in_format_and_size(device):
    tokens = Tokens(device, DECODES, size=256, v_size=128, dtype=torch.bfloat16)
    formats = {"record": records.mxfp8(256), "v_record": records.mxfp4(128)}
    k, v = (
        fill(tokens, name, f, None, False) for name, f in zip("kv", formats.values(), strict=True)
    )
    out = attnc.attention(
        tokens.q, k, v, page_table=tokens.table, lengths=tokens.lengths, **formats
    )
    tokens.check(out, visible=causal)


@pytest.mark.devices("cpu", "cuda", "sm_90a")
def test_lists_of_slots(device):
    record = records.nvfp4(64)
    rows = [sparse.draw_records(record, (4, 16, 1), device) for _ in "kv"]
    q = torch.randn(2, 4, 64, dtype=torch.bfloat16, device=device)
    slots = torch.stack([torch.randperm(64, device=device)[:40] for _ in q]).int()
    out = attnc.attention(
        q, *(sparse.part_tails(r, record) for r in rows), record=record, slots=slots
    )
    for token, listed in enumerate(slots.long()):
        k, v = (sparse.decode(r, record).flatten(0, 2)[listed] for r in rows)
        check_rows(out[token], sparse.attend_to(q[token], k, v, 1 / 8).out, q.dtype, "a token")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"record": records.nvfp4(128)}, "'record': expected 64 columns"),
        ({"v_record": records.mxfp4(64)}, r"'v': expected shape \[1, 16, 2, 34\]"),
        ({"v_token_scales": torch.ones(1, 16, 2)}, "'v_token_scales': expected None with 'record'"),
        ({"q": torch.zeros(1, 2, 64)}, "'q': expected elements of 16 bits or 8"),
        ({"v": torch.zeros(1, 16, 4, 36).byte()[:, :, :2]}, "'v': expected whole rows"),
        ({"v": torch.zeros(1, 32, 2, 36).byte()[:, :16]}, "'v': expected whole rows"),
        ({"v": torch.zeros(1, 16, 36, 2).byte().mT}, "'v': expected contiguous pages"),
    ],
)
def test_refusals(change, message):
    pool = torch.zeros(1, 16, 2, 36, dtype=torch.uint8)
    call = {"q": torch.zeros(1, 2, 64).half(), "k": pool, "v": pool, "record": records.nvfp4(64)}
    with pytest.raises(attnc.ArgumentError, match=message):
        attnc.attention(**call | change)


def test_heads_hold_whole_panels():
    with pytest.raises(attnc.ArgumentError, match="a multiple of 64 columns, but got 96"):
        records.nvfp4(96)
