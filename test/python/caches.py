"""Caches in every layout, and plain references, for the tests of `attnc.cache`."""

import math

import pytest
import torch

from attnc.cache import Rotary

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
BYTES = (E4M3, E5M2, torch.int8)
# Apart from 8-bit conversions, the GPU targets get the same code.
one_gpu_target = pytest.mark.devices("cpu", "cuda", "sm_90a")


def bits(tensor):
    words = {1: torch.int8, 2: torch.int16, 4: torch.int32}
    return tensor.view(words[tensor.element_size()]).cpu()


def largest(dtype):
    return 127 if dtype == torch.int8 else torch.finfo(dtype).max


def stored(values, dtype, scale=1.0):
    """What a cache of `dtype` holds for `values`."""
    if dtype not in BYTES:
        return values.to(dtype)
    scaled = (values.cpu().float() / scale).clamp(-128 if dtype == torch.int8 else -largest(dtype))
    scaled = scaled.clamp(max=largest(dtype))
    return (scaled.round() if dtype == torch.int8 else scaled).to(dtype)


class Caches:
    """Keys and values in one allocation of noise, beside a copy of how it should end up."""

    MARGIN = 256

    def __init__(self, device, layout="nhd", dtype=torch.bfloat16, shape=(5, 16, 2, 64)):
        self.layout, self.dtype, self.shape = layout, dtype, shape
        size = 2 * math.prod(shape) * dtype.itemsize + 2 * self.MARGIN
        # No byte below 64 is part of a NaN.
        self.wanted = torch.randint(64, (size,), dtype=torch.uint8)
        self.memory = self.wanted.to(device, copy=True)
        self.keys, self.values = self.views(self.memory)

    def views(self, memory):
        pages, page, heads, size = self.shape
        skew = self.dtype.itemsize if self.layout == "unaligned" else 0
        flat = memory[self.MARGIN + skew : len(memory) - self.MARGIN + skew].view(self.dtype)
        if self.layout == "hnd":
            return flat.view(pages, 2, heads, page, size).transpose(2, 3).unbind(1)
        if self.layout == "interleaved":
            return flat.view(pages, heads, page, 2 * size).transpose(1, 2).split(size, -1)
        keys, values = flat.view(2, *self.shape)
        if self.layout == "legacy":
            x = 16 // self.dtype.itemsize
            keys = keys.view(pages, heads, size // x, page, x).permute(0, 3, 1, 2, 4)
            values = values.view(pages, heads, size, page).permute(0, 3, 1, 2)
        return keys, values

    def expect(self, slots, key, value, k_scale=1.0, v_scale=1.0):
        pages, page = self.shape[:2]
        slots = torch.as_tensor(slots).cpu().long()
        used = (slots >= 0) & (slots < pages * page)
        for cache, new, scale in zip(
            self.views(self.wanted), (key, value), (k_scale, v_scale), strict=True
        ):
            if new is not None:
                rows = bits(stored(new, self.dtype, scale))[: len(slots)][used]
                rows = rows.view(len(rows), *cache.shape[2:])
                cache.view(rows.dtype)[slots[used] // page, slots[used] % page] = rows

    def check(self):
        assert torch.equal(self.memory.cpu(), self.wanted)


def make_rotary(device, pairs, interleaved=False, dtype=torch.float32, positions=200):
    angles = torch.arange(positions)[:, None] * 100 ** -(torch.arange(pairs) / pairs)
    # Two views of one tensor, as vLLM has them.
    tables = torch.cat([angles.cos(), angles.sin()], 1).to(device, dtype)
    return Rotary(*tables.chunk(2, 1), interleaved)


def rotated(x, rotary, positions):
    """[tokens, heads, size] in float64, by complex multiplication."""
    positions = torch.as_tensor(positions).cpu().long()
    cos, sin = (table.cpu().double()[positions, None] for table in rotary[:2])
    x, n = x.cpu().to(torch.float64, copy=True), cos.shape[-1]
    pairs = x[..., : 2 * n]
    real, imaginary = (
        (pairs[..., ::2], pairs[..., 1::2]) if rotary.interleaved else pairs.chunk(2, -1)
    )
    turned = torch.complex(real, imaginary) * torch.complex(cos, sin)
    real[:], imaginary[:] = turned.real, turned.imag
    return x


def assert_rounded(got, exact):
    """`got` is `exact`, computed in float32 and rounded once."""
    unit = torch.finfo(got.dtype).eps
    torch.testing.assert_close(got.cpu().double(), exact, rtol=unit / 2, atol=1e-6)
