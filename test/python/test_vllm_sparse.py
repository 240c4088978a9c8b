"""The calls that vLLM's sparse layers make, without vLLM. test/vllm has the rest."""

import math
from types import SimpleNamespace

import pytest
import torch
from tokens import E4M3, Tokens

from attnc import cache, records
from attnc.vllm import _e4m3
from attnc.vllm._sparse import (
    Selection,
    add_open_blocks,
    attend_to_blocks,
    attend_to_rows,
    attend_to_two_caches,
    write_latent,
)
from harness.tolerance import check_rows

pytestmark = pytest.mark.devices("cpu", "cuda")

BF16 = torch.bfloat16
# Half a step of e4m3, which has three bits after the point.
FP8_ERROR = 2**-4


def draw_lists(keys, counts, width, device):
    slots = torch.stack([torch.randperm(keys)[:width] for _ in counts])
    counts = torch.tensor(counts)
    slots[torch.arange(width) >= counts[:, None]] = -1
    return slots.int().to(device), counts.int().to(device)


def attend(q, keys, is_listed, sinks, size):
    """`keys` are [T, K, D]."""
    scores = torch.einsum("thd,tkd->thk", q.double(), keys.double()) * 0.04
    scores = scores.masked_fill(~is_listed[:, None], -math.inf)
    total = scores.logsumexp(-1).logaddexp(sinks.double())
    return (scores - total[..., None]).exp() @ keys[..., :size].double()


@pytest.mark.parametrize(
    ("kind", "size"), [("auto", 576), ("fp8", 576), ("fp8_ds_mla", 576), ("fp8_ds_mla", 512)]
)
def test_latent_keys_are_written_and_listed(device, kind, size):
    keys, k_scale = torch.randn(192, size, device=device).to(BF16), torch.tensor(0.5).to(device)
    width, dtype = {"auto": (size, BF16), "fp8": (size, torch.uint8)}.get(kind, (656, torch.uint8))
    kv_cache = torch.zeros(3, 64, width, dtype=dtype, device=device)
    places = torch.arange(192, device=device)
    write_latent(*keys.tensor_split([512], 1), kv_cache, places, kind, k_scale)
    stored = rows = kv_cache.flatten(0, 1)
    if kind == "fp8":
        stored = rows.view(E4M3).double() * 0.5
    elif kind == "fp8_ds_mla":
        scales = rows[:, 512:528].contiguous().view(torch.float32).repeat_interleave(128, 1)
        rotary = rows[:, 528:].contiguous().view(BF16)[:, : size - 512]
        stored = torch.cat((rows[:, :512].view(E4M3).double() * scales, rotary), 1)
    torch.testing.assert_close(stored.float(), keys.float(), rtol=FP8_ERROR, atol=2**-10)

    q, sinks = torch.randn(3, 16, size, device=device).to(BF16), torch.randn(16, device=device)
    slots, counts = draw_lists(192, [128, 0, 5], 128, device)
    options = {"kind": kind, "latent_size": 512, "k_scale": k_scale, "scale": 0.04, "sinks": sinks}
    out = attend_to_rows(q.tensor_split([512], 2), rows, slots, counts, **options)
    check_rows(out, attend(q, stored[slots], slots >= 0, sinks, 512), BF16, "the output")


@pytest.mark.parametrize("has_compressed", [False, True])
def test_a_window_beside_a_compressed_cache(device, has_compressed):
    parts, seen = [], []
    for page, counts in [(64, [128, 0, 1]), (2, [100, 0, 0])][: 1 + has_compressed]:
        # vLLM pads its pages.
        memory = torch.zeros(256 // page, -(-page * 584 // 576) * 576, device=device).byte()
        kv_cache = memory[:, : page * 584].unflatten(1, (page, 584))
        keys, places = torch.randn(256, 512, device=device), torch.arange(256, device=device)
        cache.write_records(keys.to(BF16), kv_cache, places, records.DEEPSEEK_V4)
        stored = cache.gather_records(kv_cache[:, :, None], records.DEEPSEEK_V4, places)[:, 0]
        parts.append(Selection(kv_cache, *draw_lists(256, counts, 128, device)))
        seen.append(stored[parts[-1].slots])
    q, sinks = torch.randn(3, 8, 512, device=device).to(BF16), torch.randn(8, device=device)
    out, compressed = torch.empty_like(q), parts[1] if has_compressed else None
    attend_to_two_caches(q, parts[0], compressed, out, scale=0.04, sinks=sinks)
    is_listed = torch.cat([part.slots for part in parts], 1) >= 0
    check_rows(out, attend(q, torch.cat(seen, 1), is_listed, sinks, 512), BF16, "the output")


@pytest.mark.parametrize("kind", ["auto", "fp8"])
def test_complete_blocks_and_the_unfinished_one(device, kind):
    sequences = ((1, 70), (1, 64), (9, 9), (6, 41), (0, 0))
    tokens = Tokens(device, sequences, heads=(8, 2), size=256, dtype=BF16)
    q, k, v = tokens.q, tokens.k, tokens.v
    if kind == "fp8":
        q, k, v = (tokens.quantise(*pair) for pair in (("q", 1), ("k", 0.5), ("v", 2)))
    kv_cache = torch.cat([tokens.paged(part).view(torch.uint8) for part in (k, v)], -1)
    kv_cache = kv_cache.view(BF16 if kind == "auto" else torch.uint8).transpose(1, 2)
    positions = torch.cat([torch.arange(keys - queries, keys) for queries, keys in sequences])
    blocks = torch.full((len(q), 5), -1, dtype=torch.int32)
    for row, position in zip(blocks, positions, strict=True):
        chosen = torch.randperm((position + 1) // 4)[:5]
        row[: len(chosen)] = chosen
    blocks, starts = blocks.to(device), tokens.q_starts

    def visible(b, h, qpos, kpos):
        is_chosen = (blocks[starts[b] : starts[b + 1], :, None] == kpos // 4).any(1)
        return (kpos <= qpos) & (is_chosen | (kpos // 4 == (qpos + 1) // 4))

    k_scale, v_scale = torch.tensor([0.5, 2], device=device)
    layer = SimpleNamespace(_k_scale=k_scale, _v_scale=v_scale)
    lists = add_open_blocks(blocks, positions.to(device), starts, 4)
    out = attend_to_blocks(layer, q, kv_cache, kind, page_table=tokens.table, **lists)
    tokens.check(out, visible=visible)


def rotate(x, cos_sin, is_interleaved):
    cos, sin = cos_sin.double()[:, None].chunk(2, -1)
    x = x.double()
    first, second = (
        (slice(0, 64, 2), slice(1, 64, 2)) if is_interleaved else (slice(32), slice(32, 64))
    )
    a, b = x[..., first].clone(), x[..., second].clone()
    x[..., first], x[..., second] = a * cos - b * sin, b * cos + a * sin
    return x


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_queries_are_rotated_and_the_indexers_are_quantised(device, is_interleaved):
    angles = torch.randn(50, 32, device=device)
    table, positions = torch.cat((angles.cos(), angles.sin()), 1).to(BF16), [49, 0, 7]
    q_pe = torch.randn(3, 4, 192, device=device).to(BF16)[..., 128:]
    index_q = torch.randn(3, 8, 128, device=device).to(BF16)
    weights = torch.randn(3, 136, device=device).to(BF16)[:, 128:]
    codes, scaled, rotated = _e4m3.fused_q(
        torch.tensor(positions, device=device), q_pe, table, index_q, table, None, None,
        weights, 0.25, 0.5, index_rope_interleave=is_interleaved, quantize_mqa=False,
    )  # fmt: skip
    check_rows(rotated, rotate(q_pe, table[positions], True), BF16, "the rotary columns")
    want = rotate(index_q, table[positions], is_interleaved) * weights[..., None] * 0.125
    got = codes.double() * scaled[..., None]
    torch.testing.assert_close(got, want, rtol=FP8_ERROR, atol=1e-5)
