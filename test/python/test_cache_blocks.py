"""Copies of whole blocks."""

import pytest
import torch
from caches import E4M3, Caches, bits, one_gpu_target

import attnc
from attnc import cache

PAIRS = [[0, 3], [0, 1], [-1, 2], [2, -1], [5, -1], [2, 5], [2, 2**32 + 4], [4, 4]]


def noise(device, *shape):
    """Any bits at all, signalling NaNs among them."""
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32).to(device).view(torch.float32)


def copied(tensor):
    return bits(tensor)[[0, 0, 2, 0, 4]]


@one_gpu_target
@pytest.mark.sanitizer
@pytest.mark.parametrize(
    ("layout", "dtype", "shape"),
    [
        ("hnd", torch.float16, (5, 16, 5, 72)),
        ("interleaved", E4M3, (5, 3, 2, 40)),
        ("legacy", torch.bfloat16, (5, 16, 2, 64)),
    ],
)
def test_blocks_move_with_their_scales(device, unchecked, layout, dtype, shape):
    caches, scales = Caches(device, layout, dtype, shape), noise(device, 2, *shape[:3])
    caches.memory.copy_(caches.wanted.random_(256))
    wanted = copied(scales[1])
    # Only the keys: what lies between their rows must stay.
    cache.copy_blocks([caches.keys, scales[1]], torch.tensor(PAIRS, device=device))
    keys = caches.views(caches.wanted)[0]
    keys.view(bits(keys).dtype).copy_(copied(keys))
    caches.check()
    assert torch.equal(bits(scales[1]), wanted)


@one_gpu_target
def test_many_layers_and_odd_tensors(device):
    tensors = [*noise(device, 9, 5, 64), noise(device, 5), noise(device, 5, 40, 3)[..., 1]]
    wanted = [copied(tensor) for tensor in tensors]
    cache.copy_blocks(tensors, torch.tensor(PAIRS[:5], dtype=torch.int32))
    assert all(torch.equal(bits(t), want) for t, want in zip(tensors, wanted, strict=True))


@one_gpu_target
def test_swap_on_one_device_between_layouts(device):
    source, destination = noise(device, 3, 2, 4, 64).transpose(1, 2), noise(device, 6, 4, 2, 64)
    wanted = bits(destination).clone()
    wanted[[5, 0]] = bits(source)[[0, 2]]
    cache.swap_blocks([source], [destination], torch.tensor([[1, 5], [0, 5], [2, 0]]))
    assert torch.equal(bits(destination), wanted)


@one_gpu_target
def test_a_copy_and_then_a_swap_of_like_tensors(device):
    first, second = noise(device, 2, 5, 64)
    pairs = torch.tensor([[0, 3]], device=device)
    cache.copy_blocks([first, second], pairs)
    wanted = bits(second).clone()
    wanted[3] = bits(first)[0]
    cache.swap_blocks([first], [second], pairs)
    assert torch.equal(bits(second), wanted)


def draw_pairs(blocks, count, seed):
    random = torch.Generator().manual_seed(seed)
    return torch.randint(-1, blocks, (count, 2), generator=random).tolist()


TANGLED = {
    "exchange": [[0, 1], [1, 0]],
    "chains": [[0, 1], [1, 2], [2, 3], [6, 5], [7, 6], [8, 7]],
    "trees on cycles": [[2, 5], [5, 6], [3, 3], [3, 4], [0, 1], [1, 2], [2, 0], [5, 7]],
    "overwritten": [[0, 1], [1, 2], [2, 0], [3, 1], [1, 3], [1, 3]],
    "over 128 pairs": [[-1, -1]] * 126 + [[0, 1], [1, 2], [2, 3], [3, 0]] + [[-1, 0]] * 126,
    **{f"random {seed}": draw_pairs(9, 12, seed) for seed in range(4)},
}


@one_gpu_target
@pytest.mark.sanitizer
@pytest.mark.parametrize("name", TANGLED)
def test_all_pairs_copy_as_if_at_once(device, name):
    pools, scales = noise(device, 2, 9, 40, 64), noise(device, 9, 3)
    tensors = [*pools, scales]
    wanted = [bits(tensor).clone() for tensor in tensors]
    for origin, target in filter(lambda pair: min(pair) >= 0, TANGLED[name]):
        for tensor, want in zip(tensors, wanted, strict=True):
            want[target] = bits(tensor)[origin]
    cache.copy_blocks([*tensors, pools[0]], torch.tensor(TANGLED[name], device=device))
    assert all(torch.equal(bits(t), want) for t, want in zip(tensors, wanted, strict=True))


@one_gpu_target
@pytest.mark.parametrize("rows", [slice(0, 4), slice(1, 5)], ids=["same", "shifted"])
def test_swap_within_one_tensor(device, rows):
    pool = noise(device, 5, 64)
    wanted = bits(pool).clone()
    wanted[rows][[1, 0, 2]] = bits(pool)[:3]
    cache.swap_blocks([pool[:4]], [pool[rows]], torch.tensor([[0, 1], [1, 0], [2, 2]]))
    assert torch.equal(bits(pool), wanted)


@one_gpu_target
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, E4M3])
def test_block_without_a_source_becomes_nan(device, unchecked, dtype):
    pool = torch.zeros(3, 128, dtype=dtype, device=device)
    cache.copy_blocks([pool], torch.tensor([[3, 1]], device=device))
    assert pool.float().isnan().sum(1).tolist() == [0, 128, 0]


@one_gpu_target
def test_nothing_to_copy(device):
    pool = noise(device, 5, 64)
    before = bits(pool).clone()
    cache.copy_blocks([pool, pool[:0]], torch.empty(0, 2, dtype=torch.int64))
    cache.copy_blocks([], torch.tensor(PAIRS))
    assert torch.equal(bits(pool), before)


@pytest.mark.devices("cuda")
@pytest.mark.parametrize("pinned", [False, True])
def test_swap_out_and_in(device, pinned):
    tensors = [noise(device, 6, 2, 16, 32).view(E4M3).transpose(1, 2), noise(device, 6, 16, 2)]
    host = [torch.empty(9, *t.shape[1:], dtype=t.dtype, pin_memory=pinned) for t in tensors]
    wanted = [bits(tensor)[[0, 1, 5, 0, 1, 5]] for tensor in tensors]
    cache.swap_blocks(tensors, host, torch.tensor([[0, 7], [1, 8], [-1, -1], [5, 2]]))
    cache.swap_blocks(host, tensors, torch.tensor([[7, 3], [8, 4], [2, 2]]))
    with pytest.raises(attnc.ArgumentError, match="destination blocks from 0 to 5, but got 6"):
        cache.swap_blocks(host, tensors, torch.tensor([[8, 0], [7, 6]]))
    assert all(torch.equal(bits(t), want) for t, want in zip(tensors, wanted, strict=True))
