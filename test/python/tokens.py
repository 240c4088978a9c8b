"""Inputs and a float64 reference for the tests of the stand-ins for other libraries."""

import itertools
import math

import torch

from harness.tolerance import check_logarithms, check_rows

MIXED = ((5, 37), (1, 70), (9, 9), (0, 3), (7, 20))
DECODES = ((1, 37), (1, 1), (1, 70))
E4M3 = torch.float8_e4m3fn


def causal(b, h, qpos, kpos):
    return kpos <= qpos


def window(left, right):
    return lambda b, h, qpos, kpos: (kpos >= qpos - left) & (kpos <= qpos + right)


def alibi(slopes):
    return lambda s, b, h, qpos, kpos: s - slopes[b, h] * (qpos - kpos).abs()


def softcap(cap):
    return lambda s, *place: cap * torch.tanh(s / cap)


class Tokens:
    """Sequences of (queries, keys), with their keys and values in each form of cache."""

    def __init__(
        self, device, sequences=MIXED, heads=(4, 2), size=64, v_size=None, dtype=torch.float16
    ):
        self.device, self.sequences, self.dtype = device, sequences, dtype
        self.random = torch.Generator().manual_seed(0)
        queries, keys = zip(*sequences, strict=True)
        self.q_starts = self.ints([0, *itertools.accumulate(queries)])
        self.k_starts = self.ints([0, *itertools.accumulate(keys)])
        self.lengths, self.max_q, self.max_k = self.ints(keys), max(queries), max(keys)
        self.scale = size**-0.5
        self.q = self.normal(sum(queries), heads[0], size).to(dtype)
        self.k = self.normal(sum(keys), heads[1], size).to(dtype)
        self.v = self.normal(sum(keys), heads[1], v_size or size).to(dtype)

        self.page, width = 16, -(-self.max_k // 16)
        self.pages = len(keys) * width + 1
        order = torch.randperm(self.pages, generator=self.random)[1:]
        self.table = order.view(len(keys), width).int().to(device)
        slots = (self.table[..., None] * self.page + self.ints(range(self.page))).flatten(1).long()
        self.slots = torch.cat([row[:count] for row, count in zip(slots, keys, strict=True)])

    def ints(self, values):
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def normal(self, *shape):
        return torch.randn(shape, generator=self.random).to(self.device)

    def nans(self, *shape, dtype=None):
        return torch.full(shape, math.nan, device=self.device).to(dtype or self.dtype)

    def paged(self, tokens):
        """[pages, page, ...], with NaN in the slots of no token."""
        pool = self.nans(self.pages * self.page, *tokens.shape[1:], dtype=torch.float32)
        pool[self.slots] = tokens.float()
        return pool.unflatten(0, (self.pages, self.page)).to(tokens.dtype)

    def batched(self, tokens, left=None, capacity=96):
        """[sequences, capacity, ...], with `left` unused slots before each sequence."""
        cache = self.nans(len(self.sequences), capacity, *tokens.shape[1:])
        for b, rows in enumerate(tokens.split(self.lengths.tolist())):
            cache[b, left[b] if left else 0 :][: len(rows)] = rows
        return cache

    def quantise(self, name, scale, dtype=E4M3):
        """Returns what is stored of 'q', 'k' or 'v', which the reference then reads."""
        stored = (getattr(self, name).float() / scale).to(dtype)
        setattr(self, name, stored.double() * scale)
        return stored

    def expect(self, visible=None, score=None, sinks=None):
        """The output [T, H, D] and the LSE [T, H]."""
        results, group = [], self.q.shape[1] // self.k.shape[1]
        keys, values = (
            tokens.double().repeat_interleave(group, 1).split(self.lengths.tolist())
            for tokens in (self.k, self.v)
        )
        for b, q in enumerate(self.q.double().split(self.q_starts.diff().tolist())):
            scores = torch.einsum("qhd,khd->hqk", q, keys[b]) * self.scale
            h, i, kpos = (torch.arange(n, device=self.device) for n in scores.shape)
            place = (b, h[:, None, None], i[:, None] + len(kpos) - len(i), kpos)
            if score:
                scores = score(scores, *place)
            if visible:
                scores = scores.masked_fill(~visible(*place), -math.inf)
            lse = scores.logsumexp(-1)
            if sinks is not None:
                lse = lse.logaddexp(sinks.double()[:, None])
            weights = (scores - lse[..., None]).exp().nan_to_num()
            results.append((torch.einsum("hqk,khd->qhd", weights, values[b]), lse.T))
        return [torch.cat(pieces) for pieces in zip(*results, strict=True)]

    def check(self, out, lse=None, empty=-math.inf, **variant):
        """`lse` is [T, H]; `empty` is its value for a query that sees no key."""
        want, want_lse = self.expect(**variant)
        check_rows(out.flatten(0, -3), want, out.dtype, "the output")
        if lse is not None:
            check_logarithms(lse, want_lse.masked_fill(want_lse.isinf(), empty), "the LSE")


def latent_tokens(device, sequences, heads=16):
    """MLA's: the values are the first 512 columns of the one KV head."""
    tokens = Tokens(device, sequences, heads=(heads, 1), size=576, dtype=torch.bfloat16)
    tokens.v = tokens.k[..., :512]
    return tokens


def deal(tokens, rank, ranks, interleave=1):
    """One rank's pools of keys and values, and its lengths, under context parallelism."""
    positions = torch.cat([torch.arange(keys) for _, keys in tokens.sequences]).to(tokens.device)
    is_mine = positions // interleave % ranks == rank
    lengths = tokens.ints([int(mine.sum()) for mine in is_mine.split(tokens.lengths.tolist())])
    slots = tokens.slots[positions < lengths.repeat_interleave(tokens.lengths)]
    pools = []
    for rows in (tokens.k, tokens.v):
        pool = tokens.nans(tokens.pages * tokens.page, *rows.shape[1:])
        pool[slots] = rows[is_mine]
        pools.append(pool.unflatten(0, (tokens.pages, tokens.page)))
    return *pools, lengths


def merge(results):
    """Of several (output, LSE), the LSEs [T, H]."""
    outs, lses = (torch.stack(pieces) for pieces in zip(*results, strict=True))
    lse = lses.double().logsumexp(0)
    return (outs * (lses - lse).exp().nan_to_num()[..., None]).sum(0).to(outs.dtype), lse
