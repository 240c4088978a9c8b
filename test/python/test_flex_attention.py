"""`attnc.flex_attention`, against float64 and torch's own module."""

import math

import pytest
import torch
from torch.nn.attention import flex_attention as theirs

import attnc
from attnc import flex_attention as ours
from attnc.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention
from harness.emulator import counting
from harness.tolerance import check_logarithms, check_rows

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")


def causal(b, h, q, k):
    return k <= q


def draw(device, queries, keys, heads=(2, 2), size=32, v_size=32, rows=2, dtype=torch.float16):
    shapes = (
        (2, heads[0], queries, size),
        (rows, heads[1], keys, size),
        (rows, heads[1], keys, v_size),
    )
    return [torch.randn(shape, device=device).to(dtype) for shape in shapes]


def places(q, k):
    counts = (*q.shape[:3], k.shape[2])
    return torch.meshgrid(*(torch.arange(n, device=q.device) for n in counts), indexing="ij")


def attend(q, k, v, mask_mod=None, score_mod=None, scale=None):
    """The output, the log-sum-exp and the greatest score, in float64."""
    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT * (scale or q.shape[-1] ** -0.5)
    if score_mod:
        scores = score_mod(scores, *places(q, k))
    if mask_mod:
        scores = scores.masked_fill(~mask_mod(*places(q, k)), -math.inf)
    return scores.softmax(-1).nan_to_num() @ v, scores.logsumexp(-1), scores.amax(-1)


def check(out, *args, **kwargs):
    check_rows(out, attend(*args, **kwargs)[0], out.dtype, "the output")


def lists_of(mask):
    return [tensor.tolist() for tensor in mask.as_tuple()[2:10]]


def test_every_public_name_is_there():
    assert set(theirs.__all__) <= set(ours.__all__) <= set(dir(ours))
    assert ours.BlockMask is theirs.BlockMask


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize(("queries", "keys"), [(150, 150), (70, 200), (200, 70), (1, 200)])
def test_queries_count_from_zero_as_in_torch(device, queries, keys):
    q, k, v = draw(device, queries, keys, (4, 2), dtype=torch.float32)
    shifts = torch.randn(4, queries, device=device)

    def score_mod(score, b, h, i, j):
        return score + shifts[h, i] * (j - i) / 64 + b

    mask_mod = ours.and_masks(lambda b, h, i, j: j <= i + 9 * h, lambda b, h, i, j: i % 7 != 5 + b)
    mask = theirs.create_block_mask(mask_mod, 2, 4, queries, keys, device, BLOCK_SIZE=(32, 16))
    arguments = (q, k, v, score_mod, mask, 0.2, True)
    out, aux = flex_attention(*arguments, return_aux=AuxRequest(lse=True, max_scores=True))
    want, lse, greatest = attend(q, k, v, mask_mod, score_mod, 0.2)
    check_rows(out, want, out.dtype, "the output")
    check_logarithms(aux.lse, lse, "the LSE")
    check_logarithms(aux.max_scores, greatest, "the greatest score")
    if queries == 70:
        other, other_aux = theirs.flex_attention(*arguments, return_aux=AuxRequest(lse=True))
        torch.testing.assert_close((out, aux.lse), (other, other_aux.lse))


@pytest.mark.devices("cpu", "cuda")
def test_results_have_torchs_form(device):
    q, k, v = draw(device, 20, 20, size=20, v_size=7)
    out, lse = flex_attention(q, k, v, return_lse=True, kernel_options={"BLOCK_M": 16})
    check(out, q, k, v)
    check_logarithms(lse, attend(q, k, v)[1], "the LSE")
    assert out.is_contiguous()
    assert flex_attention(q, k, v, return_aux=AuxRequest())[1] == ours.AuxOutput(None, None)

    q, k, v = draw(device, 20, 20)
    assert flex_attention(q.transpose(1, 2).contiguous().transpose(1, 2), k, v).stride(1) == 32
    alone = flex_attention(q[1:], k[1:], v[1:])
    assert alone.is_contiguous()
    check(alone, q[1:], k[1:], v[1:])
    with torch.autocast(q.device.type, torch.float16):
        assert torch.equal(flex_attention(q[1:].float(), k[1:].float(), v[1:]), alone)


def handmade(device, mask_mod=causal, has_full=True):
    """Blocks of 24 x 40 that `mask_mod` does not describe, and the mask that they stand for."""
    states = torch.randint(3 if has_full else 2, (1, 2, 5, 4), device=device)
    lists = []
    for state in (1, 2)[: 1 + has_full]:
        counts = (states == state).sum(-1, dtype=torch.int32)
        indices = (states != state).int().argsort(dim=-1).int()
        # What follows the listed entries means nothing.
        lists += [counts, indices.where(torch.arange(4, device=device) < counts[..., None], -77)]
    mask = BlockMask.from_kv_blocks(
        *lists, BLOCK_SIZE=(24, 40), mask_mod=mask_mod, seq_lengths=(110, 150)
    )

    def is_visible(b, h, i, j):
        state = states[0, h, i // 24, j // 40]
        return (state == 2) | ((state == 1) & (mask_mod(b, h, i, j) if mask_mod else True))

    return mask, is_visible


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("kind", [{}, {"has_full": False}, {"mask_mod": None}], ids=str)
def test_the_lists_decide_where_the_mod_is_asked(device, kind):
    mask, is_visible = handmade(device, **kind)
    q, k, v = draw(device, 110, 150, rows=1)
    check(flex_attention(q, k, v, block_mask=mask), q, k, v, is_visible)


@pytest.mark.devices("cpu", "cuda")
def test_decoding_with_slices_of_one_mask(device):
    q, k, v = draw(device, 1, 300)
    whole, position = create_block_mask(causal, 1, 1, 300, 300, device), torch.tensor(0).to(device)
    for step in (0, 127, 128, 299):
        mask = whole[:, :, step // 128]
        mask.seq_lengths = (1, 300)
        with pytest.raises(attnc.ArgumentError, match="'mask_mod' to be set after slicing"):
            flex_attention(q, k, v, block_mask=mask)
        mask.mask_mod = lambda b, h, i, j: causal(b, h, i + position, j)
        position.fill_(step)
        check(flex_attention(q, k, v, block_mask=mask), q, k, v, mask.mask_mod)


def one_block(device):
    counts = torch.ones(1, 1, 1, dtype=torch.int32, device=device)
    return BlockMask.from_kv_blocks(
        counts, counts[..., None] - 1, BLOCK_SIZE=32, seq_lengths=(1, 96), compute_q_blocks=False
    )


def check_block(out, block, *tensors):
    check(out, *tensors, lambda b, h, i, j: j // 32 == block)


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_edited_mask_is_read_anew(device, unchecked, mode):
    with mode():
        tensors, mask = draw(device, 1, 96), one_block(device)
        for block in (0, 2):
            # Like a kernel's write, this moves no version counter.
            mask.kv_indices.data.fill_(block)
            check_block(flex_attention(*tensors, block_mask=mask), block, *tensors)
        mask.kv_indices = mask.kv_indices - 1
        check_block(flex_attention(*tensors, block_mask=mask), 1, *tensors)
        mask.kv_num_blocks.zero_()
        assert not flex_attention(*tensors, block_mask=mask).any()


@pytest.mark.devices("cuda")
def test_each_graph_follows_edits(device):
    tensors, mask = draw(device, 1, 96), one_block(device)
    flex_attention(*tensors, block_mask=mask)
    graphs, outs = [torch.cuda.CUDAGraph() for _ in range(2)], []
    for graph in graphs:
        with torch.cuda.graph(graph):
            outs.append([flex_attention(*tensors, block_mask=mask) for _ in range(2)])
    for block, index in ((1, 1), (2, 0), (0, 1)):
        mask.kv_indices.fill_(block)
        graphs[index].replay()
        for out in outs[index]:
            check_block(out, block, *tensors)


@pytest.mark.devices("cpu", "cuda")
def test_under_torch_compile(device):
    def layer(q, k, v, given):
        made = create_block_mask(causal, None, None, q.shape[2], k.shape[2], q.device, 32)
        first, lse = flex_attention(q, k, v, lambda s, b, h, i, j: s + i / 8, made, return_lse=True)
        return first, lse, flex_attention(q, k, v, block_mask=given)

    torch.compiler.reset()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    for queries, keys, size in ((40, 70, 16), (50, 90, 32)):
        tensors = draw(device, queries, keys)
        given = create_block_mask(causal, None, None, queries, keys, device, size)
        first, lse, second = compiled(*tensors, given)
        check(first, *tensors, causal)
        check_logarithms(lse, attend(*tensors, causal, lambda s, b, h, i, j: s + i / 8)[1], "LSE")
        check(second, *tensors, causal)
    given.kv_num_blocks.zero_()
    given.full_kv_num_blocks.zero_()
    assert not compiled(*tensors, given)[2].any()


@pytest.mark.devices("emulator")
def test_only_listed_blocks_are_read(device):
    q, k, v = draw(device, 1, 4096, rows=1)
    mask = create_block_mask(lambda b, h, i, j: (j < 5) | (j > 3900), 1, 1, 1, 4096, device)
    with counting() as counters:
        out = flex_attention(q, k, v, block_mask=mask)
    check(out, q, k, v, mask.mask_mod)
    assert counters.traffic["k"].bytes_read <= len(q) * k.nbytes * 3 // 32


@pytest.mark.parametrize(
    ("lengths", "size"), [((300, 520), 128), ((96, 100), (24, 50)), ((3, 10100), (1, 5000))]
)
def test_create_block_mask_gives_torchs_lists(device, lengths, size):
    ends = torch.randint(lengths[1], (2,), device=device)

    def mask_mod(b, h, i, j):
        return (j <= 2 * i * h) | (j > ends[b])

    got, want = (
        m.create_block_mask(mask_mod, 2, 3, *lengths, device, size) for m in (ours, theirs)
    )
    assert lists_of(got) == lists_of(want)
    assert (got.shape, got.BLOCK_SIZE, got.mask_mod) == (want.shape, want.BLOCK_SIZE, mask_mod)
    assert all(t.dtype == torch.int32 and t.is_contiguous() for t in got.as_tuple()[2:10])


@pytest.mark.devices("cpu", "cuda")
def test_create_block_mask_takes_a_mask_that_no_memory_holds(device):
    mask = create_block_mask(causal, None, None, 2**20, 2**20, device, 4096)
    assert mask.kv_num_blocks.flatten().tolist() == [1] * 256
    assert mask.full_kv_num_blocks.flatten().tolist() == list(range(256))


@pytest.mark.devices("cpu")
def test_refusals(device):
    q, k, v = draw(device, 40, 60)
    mask, short = create_block_mask(causal, 1, 1, 40, 60, device, 16), torch.zeros(39)
    cut = mask[:, :, :2]
    cut.mask_mod = causal
    three_heads = torch.cat([q, q[:, :1]], 1)
    calls = {
        "'key'.*'enable_gqa'": lambda: flex_attention(q, k[:, :1], v[:, :1]),
        "'key'.*one for all": lambda: flex_attention(q[:1], k, v),
        "'query'.*shape": lambda: flex_attention(q[0], k, v),
        "'seq_lengths' of .30, 60.": lambda: flex_attention(q[:, :, :30], k, v, None, mask),
        "rows for 40 queries": lambda: flex_attention(q, k, v, None, cut),
        "1 or 3 heads": lambda: flex_attention(
            three_heads, k[:, :1], v[:, :1], None, handmade_heads(), enable_gqa=True
        ),
        "'return_aux'": lambda: flex_attention(q, k, v, return_lse=True, return_aux=AuxRequest()),
        "entries for 40 queries": lambda: flex_attention(q, k, v, lambda s, b, h, i, j: short[i]),
        "40 entries": lambda: create_block_mask(
            lambda b, h, i, j: short[i] > 0, 1, 1, 40, 9, "cpu"
        ),
        "'BLOCK_SIZE'": lambda: create_block_mask(causal, 1, 1, 8, 8, "cpu", 0),
        "no gradients": lambda: flex_attention(q.clone().requires_grad_(), k, v),
    }

    def handmade_heads():
        return create_block_mask(causal, 1, 2, 40, 60, device, 16)

    for message, call in calls.items():
        with pytest.raises(attnc.ArgumentError, match=message):
            call()
