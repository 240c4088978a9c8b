"""Attention over the keys that each query lists."""

import itertools
import math

import pytest
import torch

import attnc
from attnc import flash_mla, records
from attnc.records import Field, Record
from harness import emulator, sparse
from harness.tolerance import check_logarithms, check_rows

BF16 = torch.bfloat16
STATISTICS = ("lse", "key_lse", "key_max")


def check(call, seen, names=STATISTICS):
    """`seen(token, kv_head)` gives keys and values, and may give a change of the scores too."""
    q = call["q"]
    results = {name: q.new_empty(q.shape[:-1], dtype=torch.float32) for name in names}
    out = attnc.attention(**call, **results).flatten(0, -3)
    q, kv_heads = q.flatten(0, -3), call["k"].shape[-2]
    group = q.shape[1] // kv_heads
    for token, kv_head in itertools.product(range(len(q)), range(kv_heads)):
        heads = slice(kv_head * group, (kv_head + 1) * group)
        keys, values, *change = seen(token, kv_head)
        sinks = call["sinks"][heads] if "sinks" in call else None
        want = sparse.attend_to(q[token, heads], keys, values, q.shape[-1] ** -0.5, sinks, *change)
        check_rows(out[token, heads], want.out, out.dtype, f"token {token}")
        for name, got in results.items():
            check_logarithms(got.flatten(0, -2)[token, heads], getattr(want, name), name)


def draw_lists(device, shape, limit, holes=0.1):
    entries = torch.randint(limit, shape, dtype=torch.int32)
    return entries.masked_fill(torch.rand(shape) < holes, -1).to(device)


def make_pool(device, record, pages, page, size):
    """A cache, and the values of its slots."""
    if record is None:
        cache = torch.randn(pages, page, 1, size, dtype=BF16, device=device)
        return cache, cache.flatten(0, 2)
    rows = sparse.draw_records(record, (pages, page, 1), device)
    return sparse.part_tails(rows, record), sparse.decode(rows, record).flatten(0, 2)


def pooled_call(device, record=None, *, heads=16, tokens=3, width=150, size=576):
    size = record.columns if record else size
    cache, values = make_pool(device, record, 7, 32, size)
    q = 2 * torch.randn(tokens, heads, size, dtype=BF16, device=device)
    slots = draw_lists(device, (tokens, width), len(values))
    call = {"q": q, "k": cache, "record": record, "slots": slots, "v_head_size": min(size, 512)}
    return call, values


def seen_in_pools(call, *pools):
    def seen(token, _):
        keys = []
        for prefix, values in zip(("", "extra_"), pools, strict=False):
            entries = call[f"{prefix}slots"].flatten(0, -2)[token]
            if (counts := call.get(f"{prefix}counts")) is not None:
                entries = entries[: counts[token * len(counts) // call["q"].shape[:-2].numel()]]
            keys.append(values[sparse.list_positions(entries, 1, len(values))])
        return torch.cat(keys), torch.cat(keys)[:, : call["v_head_size"]]

    return seen


# Every kind of code and scale that the published formats leave out.
ASSORTED = Record(
    452,
    (
        Field(192, "i8", 0, Field(2, "f32", 400)),
        Field(64, "f16", 192),
        Field(64, "f8E5M2", 320, Field(1, "f32", 448)),
        Field(64, "f4E2M1FN", 416),
    ),
    tail=4,
)
RECORDS = {
    "plain": None,
    "656": records.DEEPSEEK_V32,
    "584": records.DEEPSEEK_V4,
    "528": records.DEEPSEEK_V41,
    "288": records.DEEPSEEK_V41_FP4,
    "assorted": ASSORTED,
}


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_records(device, record):
    call, values = pooled_call(device, record)
    call["slots"][1] = -1
    call["sinks"] = torch.randn(16, device=device)
    check(call, seen_in_pools(call, values))


@pytest.mark.parametrize("heads", [1, 8, 24, 64, 128])
def test_any_head_count(device, heads):
    call, values = pooled_call(device, records.DEEPSEEK_V32, heads=heads, tokens=2, width=70)
    check(call, seen_in_pools(call, values), ["lse"])


@pytest.mark.parametrize(("tokens", "width"), [(1, 700), (40, 70), (2, 0), (0, 5)])
def test_split_and_whole_lists(device, tokens, width):
    call, values = pooled_call(device, tokens=tokens, width=width)
    call["sinks"] = torch.randn(16, device=device)
    check(call, seen_in_pools(call, values))


@pytest.mark.parametrize("names", [("584", "584"), ("528", "288"), ("plain", "584")])
def test_two_segments(device, names):
    first, second = map(RECORDS.get, names)
    call, values = pooled_call(device, first, tokens=6, width=70, size=512)
    extra, more = make_pool(device, second, 50, 2, 512)
    call |= {
        "q": call["q"].unflatten(0, (3, 2)),
        "slots": call["slots"].unflatten(0, (3, 2)),
        "counts": call["slots"].new_tensor([70, 0, 33]),
        "extra_k": extra,
        "extra_record": second,
        "extra_slots": draw_lists(device, (3, 2, 140), len(more)),
        "extra_counts": call["slots"].new_tensor([65, 140, 0]),
        "sinks": torch.randn(16, device=device),
    }
    check(call, seen_in_pools(call, values, more))


def test_infinite_sinks(device):
    call, values = pooled_call(device)
    call["sinks"] = torch.tensor([math.inf, -math.inf] * 8, device=device)
    check(call, seen_in_pools(call, values), ["key_lse", "key_max"])


class Sequences:
    """Keys in any layout, with NaN in the slots that no sequence has."""

    def __init__(self, device, layout, *, heads=8, kv_heads=2, size=64, dtype=BF16, page=16):
        self.queries, self.lengths = (3, 0, 1, 5), (300, 9, 131, 5)
        self.k, self.v = (
            [torch.randn(n, kv_heads, size, device=device).to(dtype) for n in self.lengths]
            for _ in "kv"
        )
        numbers = torch.tensor([self.queries, self.lengths], dtype=torch.int32, device=device)
        starts = torch.nn.functional.pad(numbers.cumsum(1), (1, 0)).int()
        wide = dtype if dtype.itemsize > 1 else BF16
        q = 2 * torch.randn(sum(self.queries), heads, size, dtype=wide, device=device)
        self.call = {"q": q, "q_starts": starts[0]}
        self.places = [
            (sequence, length - count + i)
            for sequence, (count, length) in enumerate(zip(self.queries, self.lengths, strict=True))
            for i in range(count)
        ]
        if layout == "ragged":
            self.call |= {"k": torch.cat(self.k), "v": torch.cat(self.v), "k_starts": starts[1]}
            return
        room = -(-max(self.lengths) // page) * page
        order = torch.randperm(4 * room // page, device=device)
        for name, parts in (("k", self.k), ("v", self.v)):
            rows = torch.full((4, room, kv_heads, size), math.nan, device=device)
            for row, part in zip(rows, parts, strict=True):
                row[: len(part)] = part.float()
            if layout == "paged":
                rows = rows.view(-1, page, kv_heads, size)[order.argsort()]
            self.call[name] = rows.to(dtype)
        self.call["lengths"] = numbers[1]
        if layout == "paged":
            self.call["page_table"] = order.view(4, -1).int()

    def list(self, granule, width, heads=2):
        """Each token also lists its own granule, which a causal mask cuts."""
        lists = []
        for sequence, position in self.places:
            limit = -(-self.lengths[sequence] // granule)
            lists.append(draw_lists(self.call["q"].device, (heads, width), limit))
            lists[-1][:, width // 2] = position // granule
        self.call |= {"indices": torch.stack(lists), "granule": granule}
        return self.call

    def seen(self, visible=lambda i, j: j <= i, change=lambda s, h, i, j: s):
        def seen(token, kv_head):
            (sequence, i), lists = self.places[token], self.call["indices"][token]
            entries = lists[kv_head % len(lists)]
            j = sparse.list_positions(entries, self.call["granule"], self.lengths[sequence])
            j = j[visible(i, j)]
            group = self.call["q"].shape[1] // self.k[0].shape[1]
            h = torch.arange(group, device=j.device)[:, None] + kv_head * group
            keys, values = (part[sequence].float()[j, kv_head] for part in (self.k, self.v))
            return keys, values, lambda scores: change(scores, h, i, j)

        return seen


@pytest.mark.parametrize(
    ("layout", "granule", "width", "fields"),
    [
        ("paged", 128, 2, {"heads": 32, "size": 128, "page": 128}),
        ("paged", 4, 30, {"heads": 16, "size": 256}),
        ("paged", 3, 30, {"page": 5, "dtype": torch.float16}),
        ("paged", 8, 9, {"heads": 96}),
        ("paged", 1, 90, {"dtype": torch.float8_e4m3fn}),
        ("batched", 1, 90, {"heads": 2, "size": 24, "dtype": torch.float32}),
        ("ragged", 8, 20, {}),
    ],
    ids=str,
)
def test_positions(device, layout, granule, width, fields):
    sequences = Sequences(device, layout, **fields)
    check(sequences.list(granule, width) | {"causal": True}, sequences.seen())


def test_one_list_for_all_heads_without_a_mask(device):
    sequences = Sequences(device, "paged")
    check(sequences.list(8, 20, heads=1), sequences.seen(lambda i, j: j >= 0))


def test_windows_and_mods_see_positions(device):
    sequences = Sequences(device, "paged")
    call = sequences.list(4, 40) | {
        "window": (200, 0),
        "mask_mod": lambda b, h, i, j: (j + h) % 3 != 0,
        "score_mod": lambda s, b, h, i, j: s + (j - i) * 0.01 * h,
    }

    def change(scores, h, i, j):
        return (scores + (j - i) * 0.01 * h).masked_fill((j + h) % 3 == 0, -math.inf)

    check(call, sequences.seen(lambda i, j: (j <= i) & (j >= i - 200), change))


def test_dense_attention_reads_records(device):
    cache, values = make_pool(device, records.DEEPSEEK_V4, 12, 16, 512)
    table = torch.randperm(12, device=device).int().view(2, 6)
    lengths = table.new_tensor([90, 17])
    q = torch.randn(2, 32, 512, dtype=BF16, device=device)
    call = {"q": q, "k": cache, "record": records.DEEPSEEK_V4, "v_head_size": 512}

    def seen(token, _):
        return [values.view(12, 16, 512)[table[token].long()].flatten(0, 1)[: lengths[token]]] * 2

    check(call | {"page_table": table, "lengths": lengths}, seen)


def test_invariant_lists_give_the_same_bits_in_any_batch(device):
    call, _ = pooled_call(device, tokens=9, width=200)
    together = attnc.attention(**call, invariant=True)
    alone = call | {"q": call["q"][4:5], "slots": call["slots"][4:5]}
    assert torch.equal(attnc.attention(**alone, invariant=True), together[4:5])


@pytest.mark.devices("emulator")
@pytest.mark.parametrize("record", [None, records.DEEPSEEK_V32], ids=["plain", "656"])
def test_only_listed_keys_are_read(device, record):
    call, _ = pooled_call(device, record, tokens=1)
    call["slots"][0] = torch.randperm(224)[:150]
    call["slots"][0, :10] = -1
    with emulator.counting() as counters:
        attnc.attention(**call, counts=call["slots"].new_tensor([100]))
    traffic = counters.traffic["k"]
    assert traffic.bytes_read - traffic.bytes_reread == 90 * call["k"][0, 0].nbytes


BAD = {"slots": [-2, 224, 2**31 - 1, -(2**31)], "counts": [-1, 151]}


@pytest.mark.parametrize(("name", "value"), [(n, v) for n, values in BAD.items() for v in values])
def test_bad_entries_give_nan(device, unchecked, name, value):
    call, _ = pooled_call(device, records.DEEPSEEK_V32)
    call["counts"] = call["slots"].new_full((3,), 150)
    call[name].view(3, -1)[1, -1] = value
    results = {name: torch.empty(3, 16, device=device) for name in STATISTICS}
    for result in (attnc.attention(**call, **results), *results.values()):
        assert result[1].isnan().all()
        assert not result[::2].isnan().any()


def test_a_bad_page_gives_nan_only_if_it_is_listed(device, unchecked):
    call = Sequences(device, "paged").list(4, 30) | {"causal": True}
    call["page_table"][0, 1] = 1 << 20
    call["indices"][:3] = 0
    call["indices"][1, 0, 3] = 5
    spoilt = attnc.attention(**call).isnan().any(-1)
    assert spoilt.nonzero().tolist() == [[1, head] for head in range(4)]


@pytest.mark.parametrize(("name", "value"), [(n, v) for n, values in BAD.items() for v in values])
def test_bad_entries_raise_on_the_cpu(name, value):
    call, _ = pooled_call("cpu")
    call["counts"] = call["slots"].new_full((3,), 150)
    call[name].view(3, -1)[1, -1] = value
    with pytest.raises(attnc.ArgumentError, match=f"'{name}': expected a value .* got {value}"):
        attnc.attention(**call)


def test_an_index_past_its_sequence_raises_on_the_cpu():
    call = Sequences("cpu", "paged").list(4, 30)
    call["indices"][3, 1, 7] = 33
    with pytest.raises(attnc.ArgumentError, match=r"from -1 to 32 .* at \[3, 1, 7\], but got 33"):
        attnc.attention(**call)


def test_a_wide_index_does_not_wrap_to_a_key(device):
    call, values = pooled_call(device)
    call["slots"][:, 5] = -1
    want = seen_in_pools(call, values)
    call["slots"] = call["slots"].long()
    call["slots"][:, 5] = 2**32 + 7
    check(call | {"skip_outside": True}, want)


def test_flash_mla_names_its_own_arguments():
    q, kv = torch.zeros(2, 3, 16, 576, dtype=torch.bfloat16)
    indices, lengths = torch.zeros(3, 1, 4, dtype=torch.int32), torch.full((3,), 5)
    with pytest.raises(attnc.ArgumentError, match=r"'topk_length': .* of 'indices'\), but got 5"):
        flash_mla.flash_mla_sparse_fwd(q, kv[:, :1], indices, 1.0, topk_length=lengths)


def test_entries_past_the_count_may_hold_anything(device):
    call, values = pooled_call(device)
    call["slots"][:, 70:] = 2**30
    call["counts"] = call["slots"].new_tensor([70, 64, 1])
    check(call, seen_in_pools(call, values))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"causal": True}, "'causal': expected False with 'slots'"),
        ({"lengths": torch.ones(3)}, "'lengths': expected None with 'slots'"),
        ({"mask_mod": lambda b, h, i, j: j > 3}, "'mask_mod': expected None with 'slots'"),
        ({"granule": 129}, "'granule': expected a number from 1 to 128"),
        ({"slots": torch.zeros(2, 5, dtype=torch.int32)}, r"'slots': expected shape \[3, \?\]"),
        ({"counts": torch.zeros(2, dtype=torch.int32)}, r"'counts': expected shape \[3\]"),
        ({"record": records.DEEPSEEK_V4}, "'record': expected 576 columns"),
        ({"record": records.DEEPSEEK_V32}, "'k': expected elements of type torch.uint8"),
        ({"extra_slots": torch.zeros(3, 5)}, "'extra_slots': expected None without 'extra_k'"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(attnc.ArgumentError, match=message):
        attnc.attention(**pooled_call("cpu")[0] | change)


@pytest.mark.devices("cpu", "cuda")
def test_compiled_calls_take_records(device):
    call, _ = pooled_call(device, records.DEEPSEEK_V4)
    compiled = torch.compile(lambda: attnc.attention(**call), fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(), attnc.attention(**call))


def test_flash_mla_decode(device):
    call, values = pooled_call(device, records.DEEPSEEK_V32, tokens=4)
    q, slots = (call[name].unflatten(0, (2, 2)) for name in ("q", "slots"))
    sinks, counts = torch.randn(16, device=device), slots.new_tensor([0, 99])
    out, lse = flash_mla.flash_mla_with_kvcache(
        q, call["k"].view(torch.float8_e4m3fn), None, None, 512, flash_mla.get_mla_metadata()[0],
        is_fp8_kvcache=True, indices=slots, attn_sink=sinks, topk_length=counts,
    )  # fmt: skip
    seen = seen_in_pools(call | {"counts": counts}, values)
    for b, s in itertools.product(range(2), repeat=2):
        want = sparse.attend_to(q[b, s], *seen(2 * b + s, 0), 576**-0.5, sinks)
        check_rows(out[b, s], want.out, BF16, "out")
        check_logarithms(lse[b, :, s], want.key_lse, "lse")


def test_flash_mla_prefill_skips_what_is_no_row(device):
    call, values = pooled_call(device)
    call["slots"][0, :4] = call["slots"].new_tensor([224, -7, 2**31 - 1, -(2**31)])
    out, greatest, lse = flash_mla.flash_mla_sparse_fwd(
        call["q"], values[:, None], call["slots"][:, None], 0.05
    )
    for token in range(3):
        want = sparse.attend_to(call["q"][token], *seen_in_pools(call, values)(token, 0), 0.05)
        check_rows(out[token], want.out, BF16, "out")
        check_logarithms(lse[token], want.key_lse, "lse")
        check_logarithms(greatest[token], want.key_max, "max")
