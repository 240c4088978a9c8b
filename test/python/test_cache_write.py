"""Writes and appends. Each test compares every byte in and around the caches."""

import math

import pytest
import torch
from caches import (
    BYTES,
    E4M3,
    Caches,
    assert_rounded,
    bits,
    largest,
    make_rotary,
    one_gpu_target,
    rotated,
    stored,
)

import attnc
from attnc import cache

# Padding, and slots past the end that 32-bit arithmetic would take for 0 and 3.
SLOTS = [17, -1, 0, 79, 80, 2**32, 33, -(2**32) + 3, 15, 2**63 - 1, 16]


def ints(values, device, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=device)


def new_tokens(device, *shape, dtype=torch.bfloat16):
    """Keys and values, as views of a fused projection."""
    return torch.randn(*shape[:-2], 3, *shape[-2:]).to(device, dtype).unbind(-3)[1:]


@one_gpu_target
@pytest.mark.sanitizer
@pytest.mark.parametrize("layout", ["nhd", "hnd", "interleaved", "legacy", "unaligned"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, E4M3])
def test_layouts(device, unchecked, layout, dtype):
    caches = Caches(device, layout, dtype)
    key, value = new_tokens(device, len(SLOTS), 2, 64)
    cache.write(key, value, caches.keys, caches.values, ints(SLOTS, device, torch.int64))
    caches.expect(SLOTS, key, value)
    caches.check()


@one_gpu_target
@pytest.mark.parametrize(
    ("heads", "size", "page", "given", "kept"),
    [
        (1, 8, 1, torch.float16, torch.float16),
        (3, 72, 5, torch.float16, torch.int8),
        (19, 256, 3, torch.float32, torch.float32),
        (8, 128, 16, torch.float32, torch.bfloat16),
        (5, 80, 7, torch.float16, torch.bfloat16),
        (2, 96, 16, E4M3, E4M3),
    ],
)
def test_shapes_and_types(device, heads, size, page, given, kept):
    caches = Caches(device, dtype=kept, shape=(9, page, heads, size))
    key, value = new_tokens(device, 7, heads, size, dtype=given)
    slots = torch.randperm(9 * page)[:7].int()
    cache.write(key, value, caches.keys, caches.values, slots.to(device))
    caches.expect(slots, key, value)
    caches.check()


@one_gpu_target
@pytest.mark.parametrize(
    ("size", "page", "dtype", "rotates"),
    [
        (80, 8, torch.int8, False),
        (120, 5, torch.float16, False),
        (32, 32, torch.float32, False),
        (64, 16, torch.float32, True),
    ],
)
def test_a_prefill_in_the_legacy_layout(device, unchecked, size, page, dtype, rotates):
    caches = Caches(device, "legacy", dtype, (20, page, 3, size))
    key, value = new_tokens(device, 75, 3, size, dtype=torch.float32)
    slots = torch.tensor([*range(3, 43), -1, 20 * page, *range(50, 80), 99, 0, 85]).int()
    scales, options, written = torch.ones(3), {}, key
    if dtype in BYTES:
        scales = torch.tensor([0.01, 0.03, 0.05])
        options = {"v_scale": scales.to(device)}
    if rotates:
        options = {"rotary": make_rotary(device, 8), "positions": torch.arange(75, device=device)}
        written = cache.rotate(key, **options)
    cache.write(key, value, caches.keys, caches.values, slots.to(device), **options)
    caches.expect(slots, written, value, v_scale=scales[:, None])
    caches.check()


@one_gpu_target
@pytest.mark.parametrize("slots", [[4, 2, 70], []])
def test_tokens_without_a_slot_are_padding(device, slots):
    caches = Caches(device)
    key, value = new_tokens(device, 8, 2, 64)
    cache.write(key, value, caches.keys, caches.values, ints(slots, device, torch.int64))
    caches.expect(slots, key, value)
    caches.check()


@one_gpu_target
@pytest.mark.parametrize("scale", [float, torch.tensor])
def test_like_calls_each_use_their_own_arguments(device, scale):
    for step in (1.0, 2.0, 3.0):
        caches, slots = Caches(device, "interleaved", E4M3), torch.randperm(80)[:3]
        key, value = new_tokens(device, 3, 2, 64)
        with device:
            k_scale = scale(step)
        cache.write(key, value, caches.keys, caches.values, slots.to(device), k_scale=k_scale)
        caches.expect(slots, key, value, step)
        caches.check()


@one_gpu_target
def test_sources_may_have_any_strides(device):
    caches = Caches(device)
    key = torch.randn(64, 2, 3).to(device, torch.bfloat16).permute(2, 1, 0)
    value = torch.randn(3, 2, 65).to(device, torch.bfloat16)[..., 1:]
    slots = ints([5, 0, 9, 0, 40, 0], device, torch.int64)[::2]
    cache.write(key, value, caches.keys, caches.values, slots)
    caches.expect(slots, key, value)
    caches.check()


@pytest.mark.devices("cuda")
def test_addresses_have_64_bits(device):
    pool = torch.empty(2**17 + 1, 16, 8, 128, dtype=torch.bfloat16, device=device)
    key = torch.randn(1, 8, 128).to(pool)
    cache.write(key, None, pool, None, ints([2**21 + 3], device))
    assert torch.equal(pool[-1, 3], key[0])


@pytest.mark.parametrize("dtype", BYTES)
def test_given_scales_saturate(device, unchecked, dtype):
    caches = Caches(device, dtype=dtype)
    key, value = new_tokens(device, len(SLOTS), 2, 64)
    key[0, :, :4] = torch.tensor([math.inf, -math.inf, 3e38, -1e4])
    per_head = torch.tensor([0.7, 1.3]) / largest(dtype)
    slots = ints(SLOTS, device, torch.int64)
    cache.write(
        key, value, caches.keys, caches.values, slots, k_scale=per_head.to(device), v_scale=0.03
    )
    caches.expect(SLOTS, key, value, per_head[:, None], torch.tensor(0.03))
    caches.check()


def scales_of(new, dtype):
    sizes = new.cpu().float().abs().nan_to_num(posinf=0).amax(-1)
    return (sizes / torch.tensor(largest(dtype))).clamp(torch.finfo(torch.float32).tiny)


@pytest.mark.sanitizer
@pytest.mark.parametrize("dtype", BYTES)
def test_token_scales_clip_nothing(device, unchecked, dtype):
    caches = Caches(device, "hnd", dtype, shape=(5, 16, 3, 80))
    key, value = new_tokens(device, len(SLOTS), 3, 80)
    key *= torch.logspace(-20, 20, len(SLOTS), device=device)[:, None, None]
    value[0, 0], value[2, 1, 7] = 0, math.inf
    # [2, pages, heads, page], as some engines keep them.
    scales = torch.full((2, 5, 3, 16), -1.0, device=device).transpose(2, 3)
    slots = ints(SLOTS, device, torch.int64)
    cache.write(
        key, value, caches.keys, caches.values, slots,
        k_token_scales=scales[0], v_token_scales=scales[1],
    )  # fmt: skip

    found = torch.stack([scales_of(key, dtype), scales_of(value, dtype)])
    caches.expect(SLOTS, key, value, *found[..., None])
    caches.check()
    wanted = torch.full((2, 80, 3), -1.0)
    for token, slot in enumerate(SLOTS):
        if 0 <= slot < 80:
            wanted[:, slot] = found[:, token]
    assert torch.equal(scales.flatten(1, 2).cpu(), wanted)


@one_gpu_target
@pytest.mark.sanitizer
@pytest.mark.parametrize("scaling", ["none", "given", "computed"])
def test_mla(device, unchecked, scaling):
    dtype = torch.bfloat16 if scaling == "none" else E4M3
    caches = Caches(device, dtype=dtype, shape=(5, 16, 1, 576))
    whole = torch.randn(len(SLOTS), 576).to(device, torch.bfloat16)
    whole[0, 570] = 900
    latent, rope = whole[:, :512].clone(), whole[:, 512:]
    token_scales = torch.zeros(5, 16, device=device)
    scale, options = {
        "none": (1.0, {}),
        "given": (0.5, {"scale": torch.tensor([0.5], device=device)}),
        "computed": (scales_of(whole, E4M3)[:, None, None], {"token_scales": token_scales}),
    }[scaling]
    cache.write_mla(latent, rope, caches.keys[:, :, 0], ints(SLOTS, device, torch.int64), **options)
    caches.expect(SLOTS, whole[:, None], None, scale)
    caches.check()
    if scaling == "computed":
        assert token_scales[1, 1].item() == scale[0].item()


@one_gpu_target
@pytest.mark.sanitizer
@pytest.mark.parametrize(
    ("pairs", "interleaved", "dtype"),
    [(32, False, torch.bfloat16), (10, False, torch.float32), (16, True, torch.float16)],
)
def test_rotate(device, pairs, interleaved, dtype):
    rotary = make_rotary(device, pairs, interleaved, dtype)
    x = new_tokens(device, 5, 35, 64, dtype=dtype)[0]
    positions = ints([0, 199, 7, 7, 64], device, torch.int64)
    assert_rounded(cache.rotate(x, rotary, positions), rotated(x, rotary, positions))


@one_gpu_target
def test_rotate_from_offsets(device):
    rotary, offsets = make_rotary(device, 8), ints([3, 100], device)
    x = new_tokens(device, 2, 3, 2, 32)[0]
    flat = x.flatten(0, 1)
    for got, positions in [
        (cache.rotate(x, rotary, offsets=offsets), [3, 4, 5, 100, 101, 102]),
        (cache.rotate(x, rotary, offsets=offsets, fixed=True), [3, 3, 3, 100, 100, 100]),
        (
            cache.rotate(flat, rotary, offsets=offsets, starts=ints([0, 1, 6], device)),
            [3, *range(100, 105)],
        ),
    ]:
        assert_rounded(got.view_as(flat), rotated(flat, rotary, positions))


@one_gpu_target
def test_a_position_outside_the_tables_gives_nan(device, unchecked):
    x = new_tokens(device, 3, 35, 64, dtype=torch.float32)[0]
    got = cache.rotate(x, make_rotary(device, 10), ints([-1, 200, 2**32], device, torch.int64))
    assert got[..., :20].isnan().all()
    assert torch.equal(got[..., 20:], x[..., 20:])


@one_gpu_target
def test_a_negative_offset_is_no_padding(device, request):
    x, rotary = new_tokens(device, 5, 2, 32)[0], make_rotary(device, 16)
    places = {"offsets": ints([-1, 0], device), "starts": ints([0, 2, 4], device)}
    with attnc.kernels.configure(checked=True), pytest.raises(attnc.ArgumentError, match="offsets"):
        cache.rotate(x, rotary, **places)
    request.getfixturevalue("unchecked")
    got = cache.rotate(x, rotary, **places)
    assert got[:2].isnan().all()
    assert_rounded(got[2:4], rotated(x[2:4], rotary, [0, 1]))
    assert not got[4].any()


@one_gpu_target
def test_writes_rotate_before_they_quantise(device, unchecked):
    rotary, positions = make_rotary(device, 32, True), torch.arange(11, device=device) * 9
    slots = ints(SLOTS, device, torch.int64)
    key, value = new_tokens(device, 11, 1, 64, dtype=torch.float32)
    turned = cache.rotate(key, rotary, positions)
    assert_rounded(turned, rotated(key, rotary, positions))
    options = {"rotary": rotary, "positions": positions}

    caches = Caches(device, dtype=E4M3, shape=(5, 16, 1, 64))
    cache.write(key, value, caches.keys, caches.values, slots, k_scale=0.25, **options)
    caches.expect(SLOTS, turned, value, 0.25)
    caches.check()

    caches = Caches(device, dtype=E4M3, shape=(5, 16, 1, 128))
    cache.write_mla(value, key, caches.keys, slots, **options)
    caches.expect(SLOTS, torch.cat([value, turned], -1), None)
    caches.check()


@one_gpu_target
@pytest.mark.sanitizer
def test_append_through_a_table(device, unchecked):
    caches = Caches(device, "hnd")
    key, value = new_tokens(device, 5, 3, 2, 64)
    table = ints([[4, 2], [1, 3], [0, -1], [5, 0], [0, 0]], device)
    # Across a page; off the table; onto no page; onto a page outside the pool; padding.
    lengths = ints([15, 30, 14, 0, -1], device)
    cache.append(key, value, caches.keys, caches.values, lengths, page_table=table)
    slots = [79, 32, 33, 62, 63, -1, 14, 15, *[-1] * 7]
    caches.expect(slots, key.flatten(0, 1), value.flatten(0, 1))
    caches.check()


@one_gpu_target
@pytest.mark.parametrize(
    ("rows", "slots"),
    [(None, [3, 4, 19, -1, -1, -1]), ([4, 0, 1], [43, 44, 9, -1, -1, -1]), ([5, -1, 1], [])],
)
def test_append_to_rows(device, unchecked, rows, slots):
    caches = Caches(device, shape=(5, 10, 2, 64))
    key, value = new_tokens(device, 3, 2, 2, 64)
    lengths, rows = ints([3, 9, 2**31 - 1], device), rows and ints(rows, device)
    cache.append(key, value, caches.keys, caches.values, lengths, rows=rows)
    caches.expect(slots, key.flatten(0, 1), value.flatten(0, 1))
    caches.check()


@one_gpu_target
@pytest.mark.parametrize("offsets", [None, [50, 0, 60, 70]])
def test_ragged_append_with_rotary_and_scales(device, offsets):
    caches = Caches(device, dtype=torch.int8, shape=(4, 10, 2, 64))
    key, value = new_tokens(device, 9, 2, 64, dtype=torch.float32)
    # No sequence owns the first token or the last two.
    starts, lengths = ints([1, 3, 3, 4, 7], device), [5, 1, 0, 2]
    owners, numbers = torch.tensor([[0, 0, 0, 2, 3, 3, 3], [0, 0, 1, 0, 0, 1, 2]])
    rotary, scales = make_rotary(device, 16), torch.rand(4, 2) / 50 + 0.01
    cache.append(
        key, value, caches.keys, caches.values, ints(lengths, device), starts=starts,
        k_scale=scales.to(device), rotary=rotary, rotary_offsets=offsets and ints(offsets, device),
    )  # fmt: skip
    positions = torch.tensor(offsets or lengths)[owners] + numbers
    turned = cache.rotate(key[:7], rotary, positions.to(device))
    caches.expect([-1, 5, 6, 20, 32, 33, 34], turned, value, scales[owners, :, None])
    caches.check()


@one_gpu_target
def test_attention_reads_what_was_written(device):
    """An uncalibrated INT8 cache, whose tokens differ in size by four orders of magnitude."""
    key, value = new_tokens(device, 1, 40, 2, 64)
    value *= torch.logspace(-1, 3, 40, device=device)[:, None, None]
    pools = torch.zeros(2, 4, 16, 2, 64, dtype=torch.int8, device=device)
    scales = torch.full((2, 4, 16, 2), math.nan, device=device)
    paging = {"page_table": ints([[3, 0, 2]], device)}
    paging |= {"k_token_scales": scales[0], "v_token_scales": scales[1]}
    cache.append(key, value, *pools, ints([0], device), **paging)
    q = torch.randn(1, 2, 64).to(key)
    got = attnc.attention(q, *pools, lengths=ints([40], device), **paging)

    def as_read(new):
        scale = scales_of(new[0], torch.int8)[..., None]
        return stored(new[0], torch.int8, scale).double() * scale

    weights = (torch.einsum("hd,thd->ht", q[0].cpu().double(), as_read(key)) / 8).softmax(-1)
    want = torch.einsum("ht,thd->hd", weights, as_read(value))
    assert ((got[0].cpu() - want).norm(dim=-1) / want.norm(dim=-1)).max() < 8e-3


@pytest.mark.devices("cuda")
@pytest.mark.parametrize("checked", [False, True])
def test_a_graph_appends_at_the_lengths_of_each_replay(device, checked):
    caches = Caches(device, shape=(2, 10, 2, 64))
    key, value = new_tokens(device, 2, 1, 2, 64)
    lengths = ints([0, 4], device)
    cache.append(key, value, caches.keys, caches.values, lengths)
    graph = torch.cuda.CUDAGraph()
    with attnc.kernels.configure(checked=checked), torch.cuda.graph(graph):
        lengths += 1
        cache.append(key, value, caches.keys, caches.values, lengths)
    for step in range(3):
        caches.expect([step, 14 + step], key[:, 0], value[:, 0])
        if step:
            graph.replay()
    caches.check()


@pytest.mark.devices("cpu", "cuda")
def test_torch_compile_has_no_graph_break(device):
    def step(key, value, pool, slots, rotary):
        keys, values = pool.unbind(0)
        cache.write(key, value, keys, values, slots, k_scale=0.5)
        cache.append(key[None], value[None], keys, values, slots[:1].int() + 8)
        cache.write_mla(key[..., :32], key[..., 32:], keys, slots + 16)
        cache.copy_blocks([keys, values], slots[:2].view(1, 2))
        cache.swap_blocks([keys], [values], slots[1:].view(1, 2))
        q, lse = cache.rotate(key, rotary, slots), key[..., 0].float()
        out, lse = cache.merge_states(q, lse, value, -lse)
        return cache.merge_many(torch.stack([out, q]), torch.stack([lse, -lse]))[0]

    results = []
    key, value = new_tokens(device, 3, 2, 64)
    for function in (step, torch.compile(step, fullgraph=True, backend="aot_eager")):
        pool = torch.zeros(2, 5, 16, 2, 64, device=device).to(E4M3)
        slots = ints([0, 3, 4], device, torch.int64)
        results.append((function(key, value, pool, slots, make_rotary(device, 32)), pool))
    for eager, compiled in zip(*results, strict=True):
        assert bits(eager).any()
        assert torch.equal(bits(eager), bits(compiled))
