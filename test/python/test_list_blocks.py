"""`attnc.list_blocks` changes no result, and spares a call the examining of its mask."""

import pytest
import torch
from calls import Batch

import attnc
from harness.emulator import counting
from harness.tolerance import check_rows


def draw_documents(device, keys):
    documents = torch.stack([torch.arange(keys, device=device) // n for n in (300, 170)])
    return documents, lambda b, h, i, j: (documents[b, i] == documents[b, j]) & (j <= i + h)


def draw_paged(device, queries, keys, room=1024):
    k, v = torch.randn(2, 2 * room // 16, 16, 1, 32, device=device).half()
    table = torch.randperm(len(k), device=device).int().view(2, -1)
    starts = torch.tensor([0, *queries], device=device).cumsum(0)
    call = {"k": k, "v": v, "page_table": table, "lengths": torch.tensor(keys, device=device)}
    call["q"] = torch.randn(sum(queries), 2, 32, device=device).half()
    return call | ({} if queries == (1, 1) else {"q_starts": starts})


def attend(call, queries, mask_mod):
    outs = []
    for b, q in enumerate(call["q"].double().split(queries)):
        keys = int(call["lengths"][b])
        k, v = (call[n][call["page_table"][b].long()].flatten(0, 2)[:keys].double() for n in "kv")
        j, h = (torch.arange(n, device=q.device) for n in (keys, 2))
        visible = mask_mod(b, h[:, None], j[-len(q) :, None, None], j)
        outs.append((q @ k.T / 32**0.5).masked_fill(~visible, -torch.inf).softmax(-1) @ v)
    return torch.cat(outs)


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("queries", [(1, 1), (400, 3)], ids=["decode", "prefill"])
def test_a_paged_batch_is_right_whatever_was_examined(device, queries):
    _, mask_mod = draw_documents(device, 1024)
    call = draw_paged(device, queries, (900, 515))
    first = call["lengths"] - torch.tensor(queries, device=device)
    want = attend(call, queries, mask_mod)
    for keys, start, heads in ((1024, first, 2), (300, first + 150, 1), (700, first[:1] - 200, 2)):
        listed = attnc.list_blocks(mask_mod, max(queries), keys, first=start, heads=heads)
        check_rows(attnc.attention(**call, mask_mod=listed), want, torch.float16, "the output")


@pytest.mark.devices("cpu", "cuda")
def test_a_ragged_batch_with_queries_before_the_keys(device):
    batch = Batch(device)
    first = torch.tensor([keys - queries for queries, keys in batch.SEQUENCES], device=device)

    def mask_mod(b, h, i, j):
        return (i < 0) | (j % 3 == b)

    for start in (first, None):
        traced = attnc.trace_mask_mod(mask_mod)
        listed = attnc.list_blocks(traced, batch.SQ, batch.SK, first=start, device=device)
        batch.check_mask(lambda b, h, _, i, j: mask_mod(b, h, i, j), mask_mod=listed)


@pytest.mark.devices("cpu", "cuda")
def test_it_keeps_the_mask_as_it_was(device):
    documents, mask_mod = draw_documents(device, 1024)
    call = draw_paged(device, (1, 1), (900, 515))
    first, want = call["lengths"].int() - 1, attend(call, (1, 1), mask_mod)
    listed = attnc.list_blocks(mask_mod, 1, 1024, first=first, heads=2)
    documents.zero_()
    first.zero_()
    check_rows(attnc.attention(**call, mask_mod=listed), want, torch.float16, "the output")


@pytest.mark.devices("cpu")
def test_under_torch_compile(device):
    _, mask_mod = draw_documents(device, 1024)
    call = draw_paged(device, (1, 1), (900, 515))

    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(call):
        listed = attnc.list_blocks(mask_mod, 1, 1024, first=call["lengths"] - 1, heads=2)
        return attnc.attention(**call, mask_mod=listed)

    check_rows(step(call), attend(call, (1, 1), mask_mod), torch.float16, "the output")


@pytest.mark.devices("emulator")
def test_a_call_reads_less_of_the_mask(device):
    documents = torch.arange(2048, dtype=torch.int32) // 128
    call = draw_paged(device, (1, 1), (2048, 1500), 2048)

    def mask_mod(b, h, i, j):
        return documents[i] == documents[j]

    listed = attnc.list_blocks(mask_mod, 1, 2048, first=call["lengths"] - 1)
    with counting() as counters:
        out = attnc.attention(**call, mask_mod=listed)
    check_rows(out, attend(call, (1, 1), mask_mod), torch.float16, "the output")
    assert counters.traffic["k"].bytes_read <= call["k"].nbytes // 16
    # To examine the mask would take a document of 4 bytes for each of 3,548 keys.
    traffic = counters.traffic["mask_captured0"]
    assert traffic.bytes_read - traffic.bytes_reread < 4 * 3548 // 4


def test_refusals():
    def mask_mod(b, h, i, j):
        return j <= i

    with pytest.raises(attnc.ArgumentError, match="'max_keys': expected a number from 0"):
        attnc.list_blocks(mask_mod, 1, -1)
    with pytest.raises(attnc.ArgumentError, match="'first': expected integers"):
        attnc.list_blocks(mask_mod, 1, 8, first=torch.zeros(2))
    with pytest.raises(TypeError, match="'max_queries': expected an int"):
        attnc.list_blocks(mask_mod, torch.tensor(1), 8)
    with pytest.raises(TypeError, match="expected it to return a bool"):
        attnc.list_blocks(lambda b, h, i, j: i - j, 1, 8)
