"""Writing and gathering caches of records."""

import math

import pytest
import torch
from test_sparse import ASSORTED

import attnc
from attnc import cache, records
from attnc.records import Field, Record
from harness import sparse

RECORDS = {
    "656": records.DEEPSEEK_V32,
    "584": records.DEEPSEEK_V4,
    "528": records.DEEPSEEK_V41,
    "288": records.DEEPSEEK_V41_FP4,
    "132": records.INDEXER,
    "plain": Record(256, (Field(128, "bf16", 0),)),
    "assorted": ASSORTED,
}
LARGEST = {"f8E4M3FN": 448, "f8E5M2": 57344, "i8": 127, "f4E2M1FN": 6}
each_record = pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)


def round_to(code, x):
    """By torch's conversions, or for 4 bits by a search in which even codes come first."""
    if code == "f4E2M1FN":
        values = x.new_tensor(sparse.E2M1[::2] + sparse.E2M1[1::2])
        return values[(x[..., None] - values).abs().argmin(-1)]
    if code == "i8":
        return x.round()
    types = {"f8E4M3FN": torch.float8_e4m3fn, "f8E5M2": torch.float8_e5m2, "f16": torch.float16}
    return x.to(types.get(code, torch.bfloat16)).float()


def check_field(rows, field, x):
    got = sparse.read_field(rows, Field(field.count, field.code, field.offset)).float()
    if field.scales:
        scales = sparse.read_field(rows, field.scales).float()
        x = x.unflatten(-1, (field.scales.count, -1))
        least = x.abs().amax(-1) / LARGEST[field.code]
        step = {"f32": 1 + 1e-6, "f8E4M3FN": 1.125, "f8E8M0FNU": 2}[field.scales.code]
        assert (scales >= least * (1 - 1e-6)).all()
        assert (scales < least * step + 2**-9 * (field.scales.code == "f8E4M3FN")).all()
        x = (x / scales[..., None]).flatten(-2)
    assert torch.equal(got, round_to(field.code, x))


@each_record
@pytest.mark.parametrize("heads", [1, 3])
def test_write(device, record, heads):
    before = torch.randint(256, (3, 4, heads, record.size), dtype=torch.uint8, device=device)
    pool = sparse.part_tails(before, record)
    sizes = 2 ** torch.randint(-3, 3, (5, heads, 1), device=device).float()
    key = (torch.randn(5, heads, record.columns, device=device) * sizes).bfloat16()
    slots = torch.tensor([7, -1, 0, 11, 2], device=device)
    first, rest = key.tensor_split([record.fields[0].count], -1)
    cache.write_records(first, pool, slots, record, rest=rest if rest.numel() else None)

    after = sparse.join_tails(pool, record).flatten(0, 1)
    parts = key[slots >= 0].float().split([field.count for field in record.fields], -1)
    for field, part in zip(record.fields, parts, strict=True):
        check_field(after[slots[slots >= 0]].cpu(), field, part.cpu())
    others = [slot for slot in range(12) if slot not in slots]
    assert torch.equal(after[others], before.flatten(0, 1)[others])


@each_record
def test_zeros_survive_and_so_does_what_is_not_finite(device, record):
    pool = sparse.part_tails(torch.zeros(1, 4, 1, record.size, device=device).byte(), record)
    key = torch.zeros(3, record.columns, dtype=torch.bfloat16, device=device)
    key[1, 5], key[2, 5] = math.nan, -math.inf
    slots = torch.arange(3, device=device)
    cache.write_records(key, pool, slots, record)
    got = cache.gather_records(pool, record, slots)
    assert got[0].eq(0).all()
    assert got[1, 0, 5].isnan()
    assert not got[2, 0, 5].isfinite()


@each_record
def test_gather_gives_what_every_code_stands_for(device, record):
    rows = torch.randint(256, (4, 8, 2, record.size), dtype=torch.uint8, device=device)
    slots = torch.tensor([*torch.randperm(32).tolist(), -1], device=device)
    got = cache.gather_records(sparse.part_tails(rows, record), record, slots)
    want = sparse.decode(rows, record).flatten(0, 1)[slots[:-1]]
    torch.testing.assert_close(got[:-1], want, rtol=0, atol=0, equal_nan=True)
    assert got[-1].eq(0).all()


@pytest.mark.parametrize("first", [None, [3, 1]])
def test_gather_through_a_page_table(device, first):
    record = records.DEEPSEEK_V4
    rows = sparse.draw_records(record, (6, 4, 1), device)
    table = torch.tensor([[5, 0, 2], [3, 1, -9]], dtype=torch.int32, device=device)
    out = torch.ones(15, 512, device=device)
    cache.gather_records(
        sparse.part_tails(rows, record), record, page_table=table, out=out,
        starts=table.new_tensor([0, 9, 14]), first=first and table.new_tensor(first),
    )  # fmt: skip
    values = sparse.decode(rows, record, torch.float32)[table.clamp(0).long()].flatten(1, 3)
    a, b = first or (0, 0)
    assert torch.equal(out, torch.cat([values[0, a : a + 9], values[1, b : b + 5], 0 * out[:1]]))


def test_a_slot_outside_the_cache_gathers_nan(device, unchecked):
    pool = torch.zeros(2, 4, 1, 656, dtype=torch.uint8, device=device)
    got = cache.gather_records(pool, records.DEEPSEEK_V32, torch.tensor([8, 7], device=device))
    assert got.isnan().flatten(1).all(1).tolist() == [True, False]


def test_a_slot_outside_the_cache_raises_on_the_cpu():
    pool, slots = torch.zeros(2, 4, 656, dtype=torch.uint8), torch.tensor([8])
    with pytest.raises(attnc.ArgumentError, match="slots from 0 to 7, but got 8"):
        cache.gather_records(pool, records.DEEPSEEK_V32, slots)
    with pytest.raises(attnc.ArgumentError, match="slots from 0 to 7, but got 8"):
        cache.write_records(torch.ones(1, 576), pool, slots, records.DEEPSEEK_V32)
    assert not pool.any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Field(64, "e4m3", 0), "a code is one of"),
        (lambda: Field(64, "bf16", 0, Field(1, "f32", 128)), "of at most 8 bits"),
        (lambda: Field(64, "i8", 0, Field(1, "f32", 66)), "scales must be aligned"),
        (lambda: Record(72, (Field(64, "i8", 0),)), "a multiple of 16"),
        (lambda: Record(64, (Field(64, "bf16", 0),)), "must end by byte 64"),
        (lambda: Record(80, (Field(64, "i8", 0, Field(1, "f32", 60)),)), "bytes of their own"),
    ],
)
def test_impossible_formats_are_refused(make, message):
    with pytest.raises(attnc.ArgumentError, match=message):
        make()
