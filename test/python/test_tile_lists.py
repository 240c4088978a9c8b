"""Any mask costs the tiles that it leaves, and no more."""

import math
import random

import pytest
import torch

import attnc
from harness.emulator import counting
from harness.tolerance import check_logarithms, check_rows

pytestmark = pytest.mark.sweep

KEYS, SIZE, PAGE = 1024, 32, 16
# Each edge of a tile of keys is one of these blocks' too.
BLOCK = 128

_IDS = torch.bucketize(torch.arange(KEYS), torch.tensor([130, 640, 900])).int()
_KEPT = torch.tensor([0, 1, 0, 0, 1, 0, 0, 1], dtype=torch.bool)
_ENDS = torch.full((KEYS,), 100)
MODS = {
    "documents": lambda b, h, i, j: (_IDS[i] == _IDS[j]) & (j <= i),
    "first and window": lambda b, h, i, j: (j <= i) & ((i - j < 100) | (j < 4)),
    "negated": lambda b, h, i, j: ~((j >= 128) & (j < 896)),
    "neighbours": lambda b, h, i, j: ((i // 128 - j // 128).abs() <= 1) & ((i - j) % 128 < 7),
    "table of blocks": lambda b, h, i, j: _KEPT[j // BLOCK],
    "bound from a table": lambda b, h, i, j: j <= _ENDS[i],
    "real": lambda b, h, i, j: (j / 100).cos() > 0.9,
}


def attend(q, k, v, visible):
    """One sequence's queries [n, H, D], with `visible` [H, n, keys]."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) / math.sqrt(q.shape[-1])
    scores = scores.masked_fill(~visible, -math.inf)
    out = torch.einsum("hqk,khd->qhd", scores.softmax(-1).nan_to_num(), v)
    return out, scores.logsumexp(-1).T


def evaluate(mod, sequence, heads, queries, keys, device="cpu"):
    h, i, j = (torch.arange(n, device=device) for n in (heads, queries, keys))
    visible = mod(h.new_tensor(sequence), h[:, None, None], (i + keys - queries)[:, None], j)
    return visible.expand(heads, queries, keys)


def check_reads(visible, **options):
    """No key is read from a block in which no query sees any."""
    queries = visible.shape[1]
    q, k, v = (torch.randn(1, n, 1, SIZE, dtype=torch.float16) for n in (queries, KEYS, KEYS))
    with counting() as counters:
        out = attnc.attention(q, k, v, **options)
    check_rows(out[0], attend(q[0], k[0], v[0], visible)[0], out.dtype, "the output")
    blocks = visible[0].any(0).view(-1, BLOCK).any(1)
    assert 0 < blocks.sum() <= len(blocks) // 2
    for name in "kv":
        read = counters.traffic[name]
        assert read.bytes_read - read.bytes_reread <= blocks.sum() * k[0, :BLOCK].nbytes


@pytest.mark.devices("sm_80")
@pytest.mark.parametrize("queries", [1, 24])
@pytest.mark.parametrize("name", MODS)
def test_mods_skip_tiles(device, name, queries):
    check_reads(evaluate(MODS[name], 0, 1, queries, KEYS), mask_mod=MODS[name])


@pytest.mark.devices("emulator")
@pytest.mark.parametrize("name", ["mask", "bit_mask", "block_mask"])
def test_stored_masks_skip_tiles(device, name):
    visible = _KEPT.repeat_interleave(BLOCK).expand(1, 24, KEYS)
    options = {"block_mask": _KEPT.expand(8, 8)}
    if name != "block_mask":
        visible = visible & (torch.rand(24, KEYS) < 0.9)
        options = {"mask": visible}
    if name == "bit_mask":
        bits = (visible.reshape(-1, 8) << torch.arange(8)).sum(1).byte()
        options = {"bit_mask": bits, "bit_mask_starts": torch.tensor([0, len(bits)])}
    check_reads(visible, **options)


@pytest.mark.devices("sm_80")
def test_a_tree_skips_the_tiles_of_other_branches(device):
    q, k, v = torch.randn(3, 1, 512, 1, SIZE, dtype=torch.float16)
    branches = torch.arange(512) // BLOCK
    tree = (branches[:, None] == branches).tril()
    with counting() as counters:
        out = attnc.attention(q, k, v, tree_mask=tree)
    check_rows(out[0], attend(q[0], k[0], v[0], tree)[0], out.dtype, "the output")
    assert counters.traffic["k"].bytes_read <= 2 * k.nbytes


@pytest.mark.devices("emulator")
def test_whole_tiles_read_no_mask(device):
    """Four KV heads share the one reading that finds their tiles, of any width that divides 384."""
    q, k, v = (torch.randn(1, n, 4, SIZE, dtype=torch.float16) for n in (128, 384, 384))
    mask = torch.ones(128, 384, dtype=torch.bool)
    with counting() as counters:
        attnc.attention(q, k, v, mask=mask)
    assert mask.nbytes <= counters.traffic["mask"].bytes_read < 1.5 * mask.nbytes


@pytest.mark.devices("emulator", "cuda")
@pytest.mark.parametrize("far", [0, 2**31 - 150])
def test_a_large_mask_of_tables_and_bounds(device, far):
    """Its bounds become words of bits, and a loop fetches the rest. `far` makes one wrap."""
    ids = torch.randint(3, (300,), device=device)
    offset = torch.tensor(far, dtype=torch.int32, device=device)

    def mod(b, h, i, j):
        is_alike = (ids[i] == ids[j]) | (ids[j] + ids[299 - j] == ids[i])
        return (is_alike & (j <= i) | (j.int() + offset < 40)) & (i - j < 200)

    q, k, v = torch.randn(3, 1, 300, 1, 128, device=device).half()
    want, _ = attend(q[0], k[0], v[0], evaluate(mod, 0, 1, 300, 300, device))
    check_rows(attnc.attention(q, k, v, mask_mod=mod)[0], want, q.dtype, "the output")


def draw_mod(draw, device):
    """A formula of conditions of every kind that a tile can be settled by, and of others."""
    table = torch.randint(3, (40, 40), generator=torch.manual_seed(draw.getrandbits(32)))
    table, big = table.to(device), torch.tensor(draw.choice([5, 2**31 - 9, -(2**63)])).to(device)
    sizes = [3, 16, 32, 48, 64, 128]

    def number(depth):
        n, size = draw.randint(-40, 200), draw.choice(sizes)
        leaves = [lambda b, h, i, j: i, *[lambda b, h, i, j: j] * 3, lambda b, h, i, j: h * 50 + n]
        if depth == 0:
            return draw.choice(leaves)
        x, y = number(depth - 1), number(draw.randrange(depth))
        return draw.choice(
            [
                lambda *at: x(*at) - y(*at),
                lambda *at: x(*at) + n,
                lambda *at: x(*at) // size,
                lambda *at: x(*at) % size,
                lambda *at: (x(*at) - y(*at)).abs(),
                lambda *at: torch.minimum(x(*at), y(*at) + n),
                lambda *at: x(*at) * (n % 5 - 2),
                lambda *at: x(*at) + big,
                lambda *at: (x(*at) + big).int().long(),
                lambda *at: table[at[2].abs() // size % 40, x(*at) // size % 40] * n,
            ]
        )

    def condition(depth):
        if depth == 0:
            x, y = number(draw.randint(0, 2)), number(draw.randint(0, 2))
            compare = draw.choice([torch.le, torch.lt, torch.ge, torch.gt, torch.eq, torch.ne])
            return lambda *at: compare(x(*at), y(*at))
        x, y = condition(depth - 1), condition(draw.randrange(depth))
        return draw.choice(
            [
                lambda *at: x(*at) & y(*at),
                lambda *at: x(*at) | y(*at),
                lambda *at: x(*at) & ~y(*at),
                lambda *at: x(*at) ^ y(*at),
            ]
        )

    return condition(2)


def check_random_mask(device, seed):
    draw = random.Random(seed)
    mod, (heads, kv_heads) = draw_mod(draw, device), draw.choice([(2, 2), (4, 1), (6, 2)])
    shapes = [(draw.choice([0, 1, 2, 40, 150]), draw.choice([0, 17, 256, 400])) for _ in range(3)]
    shapes.append((140, 390))
    queries, lengths = torch.tensor(shapes, dtype=torch.int32, device=device).T
    starts = torch.cat([queries.new_zeros(1), queries.cumsum(0).int()])
    table = torch.randperm(4 * 25, device=device).int().view(4, -1)
    q = torch.randn(int(starts[-1]), heads, SIZE, dtype=torch.float16, device=device)
    k, v = torch.randn(2, table.numel(), PAGE, kv_heads, SIZE, dtype=q.dtype, device=device)
    lse, is_causal = q.new_empty(q.shape[:2], dtype=torch.float32), draw.random() < 0.3
    out = attnc.attention(
        q, k, v, page_table=table, lengths=lengths, q_starts=starts, mask_mod=mod, lse=lse,
        causal=is_causal, max_queries=draw.choice([None, 1, 150]),
    )  # fmt: skip
    for b, (count, length) in enumerate(shapes):
        visible = evaluate(mod, b, heads, count, length, device)
        visible = visible.tril(length - count) if is_causal else visible
        rows = slice(int(starts[b]), int(starts[b + 1]))
        want = attend(q[rows], *(x[table[b]].flatten(0, 1)[:length] for x in (k, v)), visible)
        check_rows(out[rows], want[0], q.dtype, f"sequence {b}")
        check_logarithms(lse[rows], want[1], f"the LSE of sequence {b}")


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("seed", range(24))
def test_random_masks(device, seed):
    check_random_mask(device, seed)


@pytest.mark.devices("emulator")
@pytest.mark.parametrize("seed", range(4))
def test_random_masks_in_the_emulator(device, backend, seed):
    check_random_mask(device, f"{backend.target} {seed}")


@pytest.mark.devices("cuda", "sm_90a")
@pytest.mark.parametrize("offset", [0, 2**63 - 200])
def test_thresholds_are_right_where_numbers_wrap(device, offset):
    shift = torch.tensor(offset, device=device)

    def mod(b, h, i, j):
        is_near = ((i // 32 - j // 32).abs() <= 2) & ((i % 32 - j % 32).abs() < 5)
        return is_near | ((j + shift > i) & (j != i + 3) & (j < 300))

    q, k, v = (torch.randn(1, n, 1, SIZE, device=device).half() for n in (200, 420, 420))
    want = attend(q[0], k[0], v[0], evaluate(mod, 0, 1, 200, 420, device))[0]
    check_rows(attnc.attention(q, k, v, mask_mod=mod)[0], want, q.dtype, "the output")


@pytest.mark.devices("cpu", "cuda", "sm_80")
def test_an_invariant_sequence_has_the_same_bits_in_any_batch(device):
    q, k, v = (torch.randn(3, n, 2, SIZE, device=device).half() for n in (1, 2100, 2100))
    options = {"mask_mod": lambda b, h, i, j: j % 300 < 170, "invariant": True}
    together = attnc.attention(q, k, v, **options)
    assert torch.equal(attnc.attention(q[1:2], k[1:2], v[1:2], **options), together[1:2])
