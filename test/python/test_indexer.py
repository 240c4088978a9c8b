"""The stand-ins for DeepGEMM's logits."""

import pytest
import torch

import attnc
from attnc import deep_gemm, records
from harness import emulator, sparse

FP8 = torch.float8_e4m3fn


def check(got, want):
    torch.testing.assert_close(got.double(), want, rtol=1e-4, atol=1e-3)


def ragged_call(device, heads=64, size=128, tokens=6):
    ranges = torch.tensor([[0, 0, 37, 300, 5, 699], [1, 700, 38, 300, 590, 700]]).int()
    begins, ends = ranges.repeat_interleave(-(-tokens // 6), 1)[:, :tokens]
    return {
        "q": (torch.randn(tokens, heads, size, device=device).to(FP8), None),
        "kv": (torch.randn(700, size, device=device).to(FP8), torch.rand(700, device=device)),
        "weights": torch.randn(tokens, heads, device=device),
        "cu_seqlen_ks": begins.to(device),
        "cu_seqlen_ke": ends.to(device),
        "max_seqlen_k": 701,
    }


@pytest.mark.parametrize(("heads", "size"), [(64, 128), (32, 128), (3, 48), (16, 256), (128, 64)])
@pytest.mark.parametrize("tokens", [6, 131])
def test_ragged(device, heads, size, tokens):
    call = ragged_call(device, heads, size, tokens)
    # FP8 products sum quarters without rounding.
    for rows in (call["q"][0], call["kv"][0]):
        rows.copy_((rows.float() * 4).round() / 4)
    got = deep_gemm.fp8_fp4_mqa_logits(**call)
    want = sparse.score_keys(call["q"][0], *call["kv"], call["weights"])
    for t, (begin, end) in enumerate(zip(call["cu_seqlen_ks"], call["cu_seqlen_ke"], strict=True)):
        check(got[t, : end - begin], want[t, begin:end])


@pytest.mark.devices("cuda", "sm_90a")
def test_fp8_products_cost_far_less_than_fp8_inputs(device):
    call = ragged_call(device, tokens=131)
    call["cu_seqlen_ks"][:], call["cu_seqlen_ke"][:] = 0, 700
    got = deep_gemm.fp8_fp4_mqa_logits(**call)[:, :700]
    want = sparse.score_keys(call["q"][0], *call["kv"], call["weights"])
    assert (got - want).norm() < 2**-11 * want.norm()


@pytest.mark.devices("emulator")
def test_keys_outside_the_ranges_are_not_read(device):
    call = ragged_call(device)
    call["cu_seqlen_ks"][:], call["cu_seqlen_ke"][:] = 320, 384
    with emulator.counting() as counters:
        deep_gemm.fp8_fp4_mqa_logits(**call)
    assert counters.traffic["k"].bytes_read == 6 * 64 * 128


def paged_call(device, tokens):
    rows = sparse.draw_records(records.INDEXER, (18, 64, 1), device)
    table = torch.randperm(18, device=device).int().view(3, 6)
    table[1, 1:] = -5
    return rows, {
        "q": (torch.randn(3, tokens, 64, 128, device=device).to(FP8), None),
        "kv_cache": sparse.part_tails(rows, records.INDEXER),
        "weights": torch.randn(3 * tokens, 64, device=device),
        "context_lens": table.new_tensor([384, 1, 257]),
        "block_tables": table,
        "schedule_metadata": deep_gemm.get_paged_mqa_logits_metadata(table, 64, 132),
        "max_model_len": 390,
    }


@pytest.mark.parametrize("has_each_length", [False, True])
@pytest.mark.parametrize("tokens", [1, 3])
def test_paged(device, tokens, has_each_length):
    rows, call = paged_call(device, tokens)
    later = torch.arange(tokens, device=device).flip(0).int()
    ends = (call["context_lens"][:, None] - later // (1 + has_each_length)).clamp(0)
    if has_each_length:
        call["context_lens"] = ends
    got = deep_gemm.fp8_fp4_paged_mqa_logits(**call).view(3, tokens, -1)
    for b in range(3):
        own = rows[call["block_tables"][b].clamp(0).long()].flatten(0, 2)
        keys = sparse.read_field(own, records.INDEXER.fields[0])
        weights = call["weights"].view(3, tokens, -1)[b]
        want = sparse.score_keys(call["q"][0][b], keys, keys.new_ones(1), weights)
        for t, end in enumerate(ends[b]):
            check(got[b, t, :end], want[t, :end])


def test_bad_indices_give_nan(device, unchecked):
    _, call = paged_call(device, 1)
    call["block_tables"][0, 2] = 18
    call["context_lens"][2] = 385
    got = deep_gemm.fp8_fp4_paged_mqa_logits(**call)[:, :384]
    assert got[0].isnan().nonzero().flatten().tolist() == list(range(128, 192))
    assert got[2].isnan().all()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("cu_seqlen_ks", -1, "a key of the sequence, but got -1"),
        ("cu_seqlen_ke", 701, "no end beyond the sequence, but got 701"),
        ("max_seqlen_k", 699, "at most its 699 keys for a query, but got 700"),
    ],
)
def test_bad_ranges_raise_on_the_cpu(name, value, message):
    call = ragged_call("cpu")
    call[name] = value if name == "max_seqlen_k" else call[name].fill_(value)
    with pytest.raises(attnc.ArgumentError, match=f"'{name}'.*{message}"):
        deep_gemm.fp8_fp4_mqa_logits(**call)
