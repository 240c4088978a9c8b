"""Bad indices raise on the CPU. In a kernel they make NaN of their own sequence alone."""

import re
from dataclasses import replace

import pytest
import torch
from calls import keywords, small_call
from cases import DECODE, PARTITIONED, PREFILL, RAGGED, SPLIT, programs, same_bits

import attnc
from attnc import cache
from attnc.flash_attn import flash_attn_with_kvcache
from harness import Problem, Program

INT_MAX, INT_MIN = 2**31 - 1, -(2**31)
MLA = {"q_heads": 64, "head_size": 576, "v_head_size": 512, "kv_slice": True, "page_size": 64}


def changed(tensor, at, value):
    copy = tensor.clone()
    copy[at] = value
    return copy


def assert_nan_in(backend, problem, sequence, **replaced):
    want = backend.run(problem).clone()
    out, rows = backend.run(problem, **replaced), problem.rows(sequence)
    assert out[rows].isnan().all()
    assert problem.arguments["lse"][rows].isnan().all()
    want[rows] = out[rows]
    assert same_bits(out.nan_to_num(), want.nan_to_num())


def draw(backend, program, keys=100):
    queries = 9 if program.op == "prefill" else 1
    return backend.problem(program, [(queries, 40), (queries, keys), (1, 5)], poison=False)


@programs(
    DECODE,
    replace(PREFILL, causal=False),
    replace(PARTITIONED, sinks=True),
    SPLIT,
    Program(page_size=1),
    Program(kv_heads=1, **MLA),
)
@pytest.mark.sanitizer
def test_page_outside_the_pool(backend, program):
    problem = draw(backend, program, keys=2500 if program.page_size == 16 else 300)
    table, pool = problem.arguments["table"], len(problem.arguments["keys"])
    last = table.shape[1] - 1
    for entry, page in [(0, pool), (last // 2, -1), (last, INT_MAX)]:
        assert_nan_in(backend, problem, 1, table=changed(table, (1, entry), page))


def test_page_outside_the_pool_of_values_alone(backend):
    problem = draw(backend, DECODE)
    table, values = problem.arguments["table"], problem.arguments["values"]
    sequence = int((table == len(values) - 1).nonzero()[0, 0])
    assert_nan_in(backend, problem, sequence, values=values[:-1])


BATCHED = Program(view="batched_rows_left")
OUTSIDE = [
    *((program, "lengths", 1, [113, -1, INT_MAX]) for program in (DECODE, PREFILL, SPLIT)),
    (Program(view="csr"), "last_page", 1, [17, -1, INT_MIN]),
    (Program(view="csr_lengths"), "lengths", 1, [113]),
    (Program(view="csr_lengths"), "offsets", 0, [-1]),
    (RAGGED, "k_starts", 0, [-1, INT_MIN]),
    (RAGGED, "k_starts", -1, [10000]),
    (RAGGED, "q_starts", -1, [10000]),
    (PREFILL, "q_starts", 0, [-1]),
    (BATCHED, "lengths", 1, [10000]),
    (BATCHED, "cache_rows", 1, [-1, 900]),
    (BATCHED, "padding", 1, [-1, 900]),
]


@pytest.mark.parametrize(("program", "name", "at", "values"), OUTSIDE, ids=str)
@pytest.mark.sanitizer
def test_length_or_offset_outside_its_buffer(backend, program, name, at, values):
    problem = draw(backend, program)
    for value in values:
        assert_nan_in(
            backend, problem, at % 3, **{name: changed(problem.arguments[name], at, value)}
        )


def test_kv_head_outside_the_cache(backend):
    problem = backend.problem(Program(head_map=True), [(1, 40)], head_map=[0, 0, 1, 1])
    out = backend.run(problem, head_map=changed(problem.arguments["head_map"], 2, 2))
    assert out.isnan().all(-1).tolist() == [[False, False, True, False]]


def flags(device, *shape):
    return torch.ones(shape, dtype=torch.bool, device=device)


def with_ids(count, mod):
    def options(device):
        ids = torch.zeros(count, device=device)
        return {"mask_mod": lambda b, h, i, j: mod(ids, b, h, i, j) == 0}

    return options


def with_bits(starts, size):
    return lambda device: {
        "bit_mask": torch.full((size,), 255, dtype=torch.uint8, device=device),
        "bit_mask_starts": torch.tensor(starts, dtype=torch.int32, device=device),
    }


# Each suits 2 queries on 17 keys, but not 3 on 40.
TOO_SHORT = {
    "'mask': expected entries for 40 keys, but got 39": lambda d: {"mask": flags(d, 39)},
    "'mask': expected entries for 3 queries": lambda d: {"mask": flags(d, 2, 40)},
    "'bias': expected entries for 40 keys": lambda d: {"bias": flags(d, 17).float()},
    "'tree_mask': expected entries for 3 queries": lambda d: {"tree_mask": flags(d, 3, 2)},
    "'block_mask': expected block rows for 40 keys, but got 32": lambda d: {
        "block_mask": flags(d, 1, 3),
        "block_size": (32, 16),
    },
    "'block_mask': expected block columns for 40 keys": lambda d: {
        "block_mask": flags(d, 2, 2),
        "block_size": (32, 16),
    },
    "shape [39] to have entries for 40 keys": with_ids(39, lambda ids, b, h, i, j: ids[j]),
    "shape [17] to have entries for 40 keys": with_ids(17, lambda ids, b, h, i, j: ids[i]),
    "3 x 40 bits for sequence 1, but got 14 bytes": with_bits([0, 5, 19], 30),
    "never decrease) at [2], but got 20": with_bits([0, 5, 20], 19),
}


@pytest.mark.parametrize("message", TOO_SHORT)
def test_short_mask_raises_on_the_cpu(message):
    call = small_call(op="prefill", sequences=[(2, 17), (3, 40)]) | TOO_SHORT[message]("cpu")
    with pytest.raises(attnc.ArgumentError, match=re.escape(message)):
        attnc.attention(**call)


@pytest.mark.parametrize("message", TOO_SHORT)
@pytest.mark.devices("cpu", "cuda", "sm_80")
def test_short_mask_gives_nan(device, unchecked, message):
    call = small_call(device, op="prefill", sequences=[(2, 17), (3, 40)])
    out = attnc.attention(**call, **TOO_SHORT[message](device))
    assert out.isnan().all(-1).all(-1).tolist() == [False] * 2 + [True] * 3
    torch.testing.assert_close(out[:2], attnc.attention(**call)[:2])


@pytest.mark.parametrize(
    ("options", "keys", "message"),
    [
        (lambda d: {"block_mask": flags(d, 2, 3)}, 300, "block rows for 300 keys, but got 256"),
        (lambda d: {"block_mask": flags(d, 3, 3)}, 100, "for 200 queries before the first key"),
        (with_ids(299, lambda ids, b, h, i, j: ids[j]), 300, "for 300 keys, but got 299"),
        (with_ids(150, lambda ids, b, h, i, j: ids[i]), 100, "200 queries before the first key"),
        (with_ids(1, lambda ids, b, h, i, j: ids[b]), 300, "for 2 sequences, but got 1"),
        (with_ids(3, lambda ids, b, h, i, j: ids[h]), 300, "for 4 heads, but got 3"),
    ],
)
@pytest.mark.devices("cpu", "cuda")
def test_what_shapes_show_is_refused_on_every_device(device, unchecked, options, keys, message):
    q = torch.zeros(2, 300, 4, 16, device=device)
    with pytest.raises(attnc.ArgumentError, match=message):
        attnc.attention(q, q[:, :keys], q[:, :keys], **options(device))


PAGED, CSR = {}, {"view": "csr"}
UNPAGED, ROWS = {"page_size": None}, {"page_size": None, "view": "batched_rows_left"}
BAD_DATA = [
    (PAGED, "page_table", (1, 2), 900, "(the pages of 'k') at [1, 2], but got 900"),
    (PAGED, "page_table", (0, 0), -1, "(the pages of 'k') at [0, 0], but got -1"),
    (PAGED, "lengths", 1, 900, "(what 'page_table' holds) at [1], but got 900"),
    (PAGED, "q_starts", 2, 1, "(offsets into 'q' never decrease) at [2], but got 1"),
    (CSR, "page_starts", 2, 900, "(offsets into 'page_table' never decrease) at [2], but got 900"),
    (CSR, "last_page", 0, 17, "from 0 to 16 (the tokens of a page) at [0], but got 17"),
    (UNPAGED, "k_starts", 1, -1, "(offsets into 'k' never decrease) at [1], but got -1"),
    (ROWS, "rows", 0, 900, "(the rows of 'k') at [0], but got 900"),
    (ROWS, "left_padding", 1, 900, "(the length) at [1], but got 900"),
    ({"head_map": True}, "kv_head_map", 3, 2, "(the heads of 'k') at [3], but got 2"),
]


@pytest.mark.parametrize(("fields", "name", "at", "value", "message"), BAD_DATA)
@pytest.mark.devices("cpu", "cuda")
def test_bad_data_is_named(device, fields, name, at, value, message):
    problem = Problem(Program("prefill", **fields), [(3, 17), (2, 40)], device=device)
    call = keywords(problem)
    with attnc.kernels.configure(checked=device.type == "cuda"):
        attnc.attention(**call)
        problem.clear_outputs()
        call[name][at] = value
        with pytest.raises(attnc.ArgumentError, match=f"'{name}'.*{re.escape(message)}"):
            attnc.attention(**call)
    assert call["out"].isnan().all()


@pytest.mark.parametrize("hidden", [{"window": (19, 0)}, {"chunk": 48}], ids=str)
def test_entries_that_no_query_needs_may_hold_anything(device, hidden):
    call = small_call(device, op="prefill", sequences=[(2, 70), (0, 9), (1, 5)]) | hidden
    want = attnc.attention(**call)
    call["page_table"][0, :3] = call["page_table"][1] = call["page_table"][2, 1:] = -5
    call["lengths"][1] = INT_MAX
    assert same_bits(attnc.attention(**call), want)


def kv_cache(device, dtype=torch.bfloat16):
    caches = torch.ones(2, 2, 64, 2, 64, dtype=dtype, device=device)
    new = torch.ones(3, 2, 1, 2, 64, dtype=torch.bfloat16, device=device)
    table = torch.ones(32, 16, device=device)
    return caches, new, (table, table * 0)


@pytest.mark.parametrize(("length", "rotary"), [(64, False), (32, True)])
@pytest.mark.devices("cpu", "cuda", "sm_90a")
def test_append_past_the_cache_or_the_rotary_table(device, request, length, rotary):
    caches, (q, k, v), tables = kv_cache(device)
    arguments = (q, *caches, k * 2, v * 2, *(tables if rotary else (None, None)))
    lengths = torch.tensor([5, length], dtype=torch.int32, device=device)
    for given in [length] if device.type == "cuda" else [length, lengths]:
        with pytest.raises(attnc.ArgumentError, match=r"64 tokens|positions"):
            flash_attn_with_kvcache(*arguments, cache_seqlens=given)
    assert (caches == 1).all()

    request.getfixturevalue("unchecked")
    out = flash_attn_with_kvcache(*arguments, cache_seqlens=lengths)
    assert out[0].isfinite().all()
    assert out[1].isnan().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.int8])
@pytest.mark.devices("cpu", "cuda", "sm_80")
def test_key_past_the_rotary_table_spoils_later_attention(device, unchecked, dtype):
    caches, (q, k, v), tables = kv_cache(device, dtype)
    scales = {}
    if dtype == torch.int8:
        scales = {f"{n}_token_scales": torch.ones(2, 64, 2, device=device) for n in "kv"}
    lengths = torch.tensor([31, 32], dtype=torch.int32, device=device)
    cache.append(k, v, *caches, lengths, rotary=cache.Rotary(*tables), **scales)
    out = attnc.attention(q, *caches, lengths=lengths + 1, **scales)
    assert out.isnan().flatten(1).all(1).tolist() == [False, True]


@pytest.mark.devices("cpu", "cuda", "sm_80")
def test_int8_key_past_the_rotary_table_fails_a_call(device, unchecked):
    caches, (q, k, v), tables = kv_cache(device, torch.int8)
    scales = {f"{n}_scale": torch.ones(2, device=device) for n in "kv"}

    def step(*lengths):
        lengths = torch.tensor(lengths, dtype=torch.int32, device=device)
        cache.append(k, v, *caches, lengths, rotary=cache.Rotary(*tables), **scales)
        lengths = (lengths.cpu() + 1).to(device)  # waits for the kernel
        return attnc.attention(q, *caches, lengths=lengths, **scales)

    for _ in range(3):  # The later ones are replayed.
        with pytest.raises(attnc.DeviceError, match="outside the rotary tables"):
            step(31, 32)
        assert step(31, -1)[0].eq(1).all()


@pytest.mark.parametrize("hint", [None, 1, 9])
@pytest.mark.parametrize(
    ("starts", "spoilt"),
    [
        ([0, 9, 30, 27, 36], slice(9, 36)),
        ([0, 9, 2, 27, 36], slice(0, 27)),
        ([0, 1, 3, 2, 4], slice(1, 4)),
        ([0, 9, 18, 0, 0], slice(0, 9)),
        # No sequence that has rows lies beside these.
        ([0, 1, 1, 1, 1, 0, 0, 0, 1, 4], slice(0)),
        ([0, 40, 40, 40, 40, 3, 3, 3, 50, 81], slice(0)),
    ],
)
def test_offsets_that_decrease_fail_a_call(device, unchecked, starts, spoilt, hint):
    sound = small_call(device, op="prefill", sequences=[(9, 40)] * (len(starts) - 1))
    sound |= {"max_queries": hint, "out": torch.zeros_like(sound["q"])}

    def step():
        attnc.attention(**sound | {"q_starts": sound["q_starts"].new_tensor(starts)})
        sound["out"].cpu()  # waits for the kernel
        attnc.attention(**sound)

    with pytest.raises(attnc.DeviceError, match="the offsets of its queries decrease"):
        step()
    assert sound["out"][spoilt].isnan().all()
    assert not attnc.attention(**sound)[: sound["q_starts"][-1]].isnan().any()
