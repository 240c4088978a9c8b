"""`attnc.explain`."""

import pytest
import torch
from calls import Batch, keywords

import attnc
from attnc import flex_attention
from harness.emulator import counting


def count_tiles(visible, tiles, group):
    """`visible` is one sequence's [heads, queries, keys]."""
    heads = min(group, tiles.rows)
    shape = (heads, tiles.rows // heads, tiles.columns)
    pooled = torch.nn.functional.max_pool3d(visible[None].float(), shape, ceil_mode=True)
    return torch.tensor([int(pooled.sum()), pooled.numel()])


@pytest.mark.devices("cpu", "cuda")
def test_it_counts_the_tiles_of_the_whole_mask_and_writes_nothing(device):
    lengths = ((200, 500), (0, 30), (3, 330))
    q = torch.randn(203, 4, 32, device=device).half()
    k, v = torch.randn(2, 860, 2, 32, device=device).half()
    q_starts, k_starts = torch.tensor([[0, 200, 200, 203], [0, 500, 530, 860]], device=device)
    # A result with such strides is computed in a copy.
    out, lse = q.new_full((203, 4, 64), 7)[..., ::2], q.new_full((203, 4), 7, dtype=torch.float32)
    versions = out._version, lse._version

    def mask_mod(b, h, i, j):
        return (j // 100 % 2 == h // 2) | (i % 150 < b)

    call = {"q_starts": q_starts, "k_starts": k_starts, "causal": True, "window": (260, -1)}
    found = attnc.explain(q, k, v, **call, mask_mod=mask_mod, out=out, lse=lse)
    assert (out == 7).all()
    assert (lse == 7).all()
    assert (out._version, lse._version) == versions
    assert found.tiles
    for tiles in found.tiles.values():
        want = 0
        for b, (queries, keys) in list(enumerate(lengths))[::2]:
            h, j = torch.arange(4)[:, None, None], torch.arange(keys)
            i = j[-queries:, None]
            want += count_tiles(mask_mod(b, h, i, j) & (j <= i) & (j >= i - 260), tiles, 2)
        assert [tiles.visited, tiles.total] == want.tolist()
        assert f"visits {tiles.visited} of {tiles.total} tiles" in str(found)

    (remark,) = [remark for remark in found.remarks if "no linear bound" in remark]
    line = int(remark.split(":")[0].removeprefix("line "))
    assert "arith.ori" in found.program.splitlines()[line - 1]


@pytest.mark.devices("emulator")
def test_it_tells_what_the_call_then_does(device):
    q, (k, v) = torch.randn(1, 4, 32).half(), torch.randn(2, 1, 2048, 1, 32).half()
    mask = torch.arange(2048) % 1024 < 128
    found = attnc.explain(q, k, v, mask=mask)
    with counting() as counters:
        attnc.attention(q, k, v, mask=mask)
    ran = {kernel for kernel, _ in counters.lines}
    assert ran <= {kernel.name for kernel in found.kernels}
    (kernel,) = [kernel for kernel in found.kernels if kernel.name in ran & found.tiles.keys()]
    assert found.tiles[kernel.name].share == counters.traffic["k"].bytes_read / k.nbytes == 1 / 8
    assert kernel.smem_bytes > 0
    assert f"{kernel.smem_bytes} bytes of shared memory" in str(found)


@pytest.mark.devices("cpu")
def test_other_calls(device):
    q, k, v = torch.randn(3, 1, 2, 256, 32)
    mask = flex_attention.create_block_mask(lambda b, h, i, j: j < 128, 1, 1, 256, 256, device)
    assert {t.share for t in flex_attention.explain(q, k, v, None, mask).tiles.values()} == {0.5}

    call = keywords(Batch(device).problem)
    assert {tiles.share for tiles in attnc.explain(**call).tiles.values()} == {1}
    sparse = attnc.explain(**call, indices=torch.zeros(len(call["q"]), 1, dtype=torch.int32))
    assert sparse.kernels
    assert not sparse.tiles
    with pytest.raises(attnc.ArgumentError, match="'softcap'"):
        attnc.explain(**call, softcap=-1.0)
