"""`attnc.attention`: layouts, built-in variants and awkward tensors."""

import pytest
import torch
from calls import Batch, keywords, small_call, using
from cases import DECODE, PARTITIONED, PREFILL, RAGGED, programs, same_bits, sequences

import attnc
from harness import LEGACY, Program, check_output, check_partitions
from harness.storage import misalign

# The programs are the same for every target, and other files test the kernels.
pytestmark = pytest.mark.devices("cpu", "cuda")


@programs(
    DECODE,
    PREFILL,
    RAGGED,
    PARTITIONED,
    Program("prefill", window=True, v_head_size=32, dtype="bf16", invariant=True),
    Program(view="csr", page_size=1, dtype="f32"),
    Program("prefill", view="csr_lengths", sinks=True),
    Program(view="batched_rows_left", page_size=None, q_heads=3, head_map=True),
    Program(layouts=LEGACY, kv_dtype="f8E5M2", scales="tensor"),
    Program(kv_dtype="f8E4M3FN", scales="head"),
    Program("prefill", dtype="f8E4M3FN", kv_dtype="f8E4M3FN", out_dtype="f16", scales="sequence"),
    Program(kv_dtype="i8", scales="token"),
    Program(kv_heads=1, head_size=576, v_head_size=512, kv_slice=True),
)
def test_result_matches_the_reference(backend, program):
    window = (20, 2) if program.window else (-1, -1)
    problem = backend.problem(program, sequences(program, brief=True), window=window)
    assert attnc.attention(**keywords(problem)) is problem.arguments["out"]
    check_output(problem)
    if program.partitions:
        check_partitions(problem)


@pytest.mark.parametrize(("queries", "keys"), [(1, 30), (7, 30), (0, 30), (4, 0)])
def test_dense_batch_of_transposed_tensors(backend, queries, keys):
    torch.manual_seed(0)
    q, k, v = (
        torch.randn(2, heads, n, 64).half().to(backend.memory)
        for heads, n in ((4, queries), (2, keys), (2, keys))
    )
    lse = q.new_empty(2, 4, queries, dtype=torch.float32)
    out = attnc.attention(*(x.transpose(1, 2) for x in (q, k, v)), lse=lse.transpose(1, 2))
    score = q.double() @ k.double().repeat_interleave(2, 1).mT / 8
    want = score.softmax(-1) @ v.double().repeat_interleave(2, 1)
    torch.testing.assert_close(out.transpose(1, 2).double(), want, atol=2e-3, rtol=0)
    torch.testing.assert_close(lse.double(), score.logsumexp(-1), atol=1e-3, rtol=0)


def every_other(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


@pytest.mark.devices("cpu", "emulator", "cuda")
@pytest.mark.parametrize(
    ("names", "change"),
    [
        (("q", "out"), misalign),
        (("keys", "values"), misalign),
        (("q", "keys", "out", "lse", "table", "lengths"), every_other),
        (("table", "lengths"), torch.Tensor.long),
    ],
    ids=["unaligned-queries", "unaligned-caches", "strided", "int64"],
)
def test_awkward_tensors_take_a_slower_route(backend, names, change):
    problem = backend.problem(DECODE, [(1, 17), (1, 40)])
    with using(backend):
        # What is remembered of a plain call must not be applied to the next.
        attnc.attention(**keywords(problem))
        problem.clear_outputs()
        problem.arguments |= {name: change(problem.arguments[name]) for name in names}
        attnc.attention(**keywords(problem))
    check_output(problem)


def test_scores_change_in_order(backend):
    batch = Batch(backend.memory)
    factor, slopes = batch.normal(batch.B, 2), batch.normal(batch.H).abs() / 8
    bias, tree = batch.normal(batch.H, batch.SQ, batch.SK).half(), batch.normal(batch.SQ, batch.SQ)

    def change(score, b, h, i, qpos, kpos):
        score = 3 * torch.tanh(score * factor[b, h // 2] / 3) - slopes[h] * (qpos - kpos).abs()
        j = kpos - (qpos - i)
        return score + bias[h, i, kpos] + tree[i, j.clamp(min=0)] * (j >= 0)

    batch.check(change, q_scale=factor, softcap=3, alibi_slopes=slopes, bias=bias, tree_bias=tree)


@pytest.mark.parametrize("chunk", [3, 16])
def test_chunks_and_causality_for_each_sequence(backend, chunk):
    causal = torch.tensor([True, False, False, True, False], device=backend.memory)
    Batch(backend.memory).check_mask(
        lambda b, h, i, qpos, kpos: (
            (qpos // chunk == kpos // chunk) & ((kpos <= qpos) | ~causal[b])
        ),
        causal=causal,
        chunk=chunk,
    )


@pytest.mark.parametrize("is_padding", [False, True])
def test_dense_and_block_masks(backend, is_padding):
    batch = Batch(backend.memory)
    full = (batch.B, batch.H, batch.SQ, batch.SK)
    mask = batch.flags(*((batch.B, 1, 1, batch.SK) if is_padding else full))
    blocks = batch.flags(batch.H, 18, 9)
    batch.check_mask(lambda b, h, i, qpos, kpos: mask.expand(full)[b, h, i, kpos], mask=mask)
    # A block mask has no row for a query before the first key, unless that sees none anyway.
    batch.check_mask(
        lambda b, h, i, qpos, kpos: (
            mask.expand(full)[b, h, i, kpos] & blocks[h, qpos // 4, kpos // 8] & (kpos <= qpos)
        ),
        causal=True,
        mask=mask,
        block_mask=blocks,
        block_size=(4, 8),
    )


def test_tree_and_bit_masks(backend):
    batch = Batch(backend.memory)
    tree, bits = batch.flags(batch.B, batch.SQ, batch.SQ), batch.flags(batch.B, 8 * 30)
    weights = 2 ** torch.arange(8, device=backend.memory)
    packed = (bits.view(-1, 8) * weights).sum(1).to(torch.uint8)

    def visible(b, h, i, qpos, kpos):
        j = kpos - (qpos - i)
        return ((j < 0) | tree[b, i, j.clamp(min=0)]) & bits[b, i * len(kpos) + kpos]

    starts = 30 * torch.arange(batch.B + 1, device=backend.memory)
    batch.check_mask(visible, tree_mask=tree, bit_mask=packed, bit_mask_starts=starts)


def test_number_serves_as_a_scale(backend):
    call = small_call(backend.memory, kv_dtype="f8E4M3FN", scales="tensor")
    numbers = {name: float(call[name]) for name in ("k_scale", "v_scale")}
    assert same_bits(attnc.attention(**call | numbers), attnc.attention(**call))


@pytest.mark.devices("cuda")
def test_call_does_not_synchronise_and_can_be_captured(backend):
    problem = backend.problem(PREFILL, [(1, 2048)] * 3, poison=False)
    call = keywords(problem)
    call["lengths"].fill_(16)
    torch.cuda.set_sync_debug_mode("error")
    try:
        attnc.attention(**call)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    # New settings have the kernel loaded again, now during the capture. The second call repeats it.
    with using(backend), torch.cuda.graph(graph):
        attnc.attention(**call)
        attnc.attention(**call)
    for batch in ([1025, 16, 2048], [1, 0, 700]):
        call["lengths"].copy_(torch.tensor(batch))
        problem.sequences = [(1, length) for length in batch]
        problem.clear_outputs()
        graph.replay()
        check_output(problem)


@pytest.mark.devices("cuda")
def test_streams_share_no_workspace(backend):
    calls = [small_call(backend.memory, sequences=[(1, 3000)]) for _ in range(2)]
    streams = [torch.cuda.Stream() for _ in calls]
    for value, call in enumerate(calls):
        call["v"].fill_(value + 1)
    torch.cuda.synchronize()
    outs = [[], []]
    for _ in range(100):
        for call, stream, results in zip(calls, streams, outs, strict=True):
            with torch.cuda.stream(stream):
                results += [attnc.attention(**call), attnc.attention(**call)]
    torch.cuda.synchronize()
    assert [torch.stack(results).unique().tolist() for results in outs] == [[1], [2]]
