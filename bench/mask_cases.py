"""Masks and score functions of published models, and the calls that compute them."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnc._mods.trace import MaskMod, ScoreMod

PAGE = 16
FP8 = torch.float8_e4m3fn
_CHECKED_QUERIES = 8


class Heads(NamedTuple):
    queries: int = 32
    keys: int = 8
    size: int = 128


def causal(b: Any, h: Any, q: Any, k: Any) -> Any:
    return k <= q


@dataclass
class Case:
    """`mask` and `score` say what is computed, in terms of positions."""

    sequences: int
    keys: int
    mask: MaskMod | None
    score: ScoreMod | None = None
    heads: Heads = field(default_factory=Heads)
    options: dict[str, Any] = field(default_factory=dict)
    """What `attention` gets in place of the two functions, if it has arguments for them."""
    is_plain_causal: bool = True
    queries: int = 0
    """By default, as many as keys."""
    is_paged: bool = False
    cache: torch.dtype = torch.bfloat16

    def __post_init__(self) -> None:
        self.queries = self.queries or self.keys

    @property
    def traffic(self) -> int:
        """The bytes of the inputs and the output."""
        rows = (
            2 * self.queries * self.heads.queries
            + self.cache.itemsize * self.keys * self.heads.keys
        )
        return 2 * self.sequences * rows * self.heads.size

    def draw(self) -> dict[str, Any]:
        """One copy of the tensors, as arguments of `attention`."""
        sequences, (heads, kv_heads, size) = self.sequences, self.heads
        q = torch.randn(sequences, self.queries, heads, size, dtype=torch.bfloat16)
        k, v = torch.randn(2, sequences, self.keys, kv_heads, size, dtype=q.dtype).to(self.cache)
        if not self.is_paged:
            return {"q": q, "k": k, "v": v}
        table = torch.randperm(sequences * self.keys // PAGE, dtype=torch.int32)
        inputs = {
            "q": q.flatten(0, 1),
            "k": k.view(-1, PAGE, kv_heads, size),
            "v": v.view(-1, PAGE, kv_heads, size),
            "page_table": table.view(sequences, -1),
            "lengths": torch.full((sequences,), self.keys, dtype=torch.int32),
            "q_starts": torch.arange(sequences + 1, dtype=torch.int32) * self.queries,
            "max_queries": self.queries,
        }
        if self.cache == FP8:
            return inputs | {"k_scale": torch.tensor(0.75), "v_scale": torch.tensor(1.25)}
        return inputs

    def count_kept(self) -> float:
        """The share of the last sequence's scores."""
        if self.mask is None:
            return 1.0
        keys, b = torch.arange(self.keys), torch.tensor(self.sequences - 1)
        runs = keys[-self.queries :, None].split(1024)  # type: ignore[no-untyped-call]
        kept = sum(int(self.mask(b, 0 * b, run, keys).sum()) for run in runs)
        return kept / (self.queries * self.keys)

    def compare(self, call: dict[str, Any], out: Tensor, is_plain: bool) -> tuple[Tensor, Tensor]:
        """Some of the last sequence's queries in `out`, and what float64 gives for them."""
        rows = torch.linspace(0, self.queries - 1, _CHECKED_QUERIES).long()
        q, got = (x.flatten(0, -3)[-self.queries :][rows] for x in (call["q"], out))
        k, v = (self._read_last(call, name) for name in "kv")
        grouped = q.double().unflatten(1, (self.heads.keys, -1))
        scores = torch.einsum("qhgd,khd->hgqk", grouped, k).flatten(0, 1) * self.heads.size**-0.5
        place = (
            torch.tensor(self.sequences - 1),
            torch.arange(self.heads.queries)[:, None, None],
            rows[:, None] + self.keys - self.queries,
            torch.arange(self.keys),
        )
        if self.score and not is_plain:
            scores = self.score(scores, *place)
        if mask := (causal if self.is_plain_causal else None) if is_plain else self.mask:
            scores = scores.masked_fill(~mask(*place), -math.inf)
        weights = scores.softmax(-1).unflatten(0, (self.heads.keys, -1))
        return got, torch.einsum("hgqk,khd->qhgd", weights, v).flatten(1, 2)

    def _read_last(self, call: dict[str, Any], name: str) -> Tensor:
        if not self.is_paged:
            return torch.as_tensor(call[name][-1].double())
        pages = call["page_table"][-1].long()
        values = call[name].view(torch.uint8)[pages].view(self.cache).double()
        if (scales := call.get(f"{name}_token_scales")) is not None:
            return torch.as_tensor(values * scales[pages, ..., None]).flatten(0, 1)
        return torch.as_tensor(values * call.get(f"{name}_scale", 1)).flatten(0, 1)


def _documents(n: int) -> Case:
    ids = torch.bucketize(torch.arange(n), torch.randperm(n)[:15].sort().values).int()
    return Case(1, n, lambda b, h, q, k: (ids[q] == ids[k]) & (k <= q))


def _tenth_of_blocks(n: int) -> Case:
    blocks = -(-n // 128)
    keep = (torch.rand(blocks, blocks) < 0.1) | torch.eye(blocks, dtype=torch.bool)
    return Case(
        1,
        n,
        lambda b, h, q, k: keep[q // 128, k // 128],
        heads=Heads(24, 24),
        options={"block_mask": keep[None, None]},
        is_plain_causal=False,
    )


def _window_and_first_tokens(n: int) -> Case:
    return Case(1, n, lambda b, h, q, k: (k <= q) & ((q - k < n // 16) | (k < 4)))


def _neighbourhood(n: int) -> Case:
    def is_near(b: Any, h: Any, q: Any, k: Any) -> Any:
        return ((q // 128 - k // 128).abs() <= 6) & ((q % 128 - k % 128).abs() <= 6)

    return Case(1, n, is_near, heads=Heads(16, 16, 64), is_plain_causal=False)


def _dense_mask(n: int) -> Case:
    allowed = torch.ones(n, n, dtype=torch.bool).tril()
    return Case(4, n, lambda b, h, q, k: allowed[q, k], options={"mask": allowed[None, None]})


def _prefix_lm(n: int) -> Case:
    return Case(1, n, lambda b, h, q, k: (k < n // 8) | (k <= q))


def _image_spans(n: int) -> Case:
    at = torch.arange(n)
    ends = torch.where(at % 1024 < 256, at // 1024 * 1024 + 255, at).int()
    return Case(1, n, lambda b, h, q, k: k <= ends[q], heads=Heads(16, 8, 256))


def _eighty_spans(n: int) -> Case:
    spans = [(i * n // 80, (2 * i + 1) * n // 160) for i in range(80)]

    def is_visible(b: Any, h: Any, q: Any, k: Any) -> Any:
        visible = k <= q
        for first, end in spans:
            visible = visible | ((q >= first) & (q < end) & (k >= first) & (k < end))
        return visible

    return Case(1, n, is_visible)


def _tree(n: int) -> Case:
    tree = (torch.rand(8, 32, 32) < 0.3).tril() | torch.eye(32, dtype=torch.bool)

    def is_visible(b: Any, h: Any, q: Any, k: Any) -> Any:
        return (k < n - 32) | tree[b, q - n + 32, (k - n + 32).clamp(min=0)]

    return Case(8, n, is_visible, options={"tree_mask": tree}, queries=32, is_paged=True)


def _softcap(n: int, **cache: Any) -> Case:
    options = {"causal": True, "softcap": 50.0}
    return Case(
        4, n, causal, lambda s, b, h, q, k: 50 * torch.tanh(s / 50), options=options, **cache
    )


def _alibi(n: int, **cache: Any) -> Case:
    slopes = 2 ** -(torch.arange(1, 33) / 4)
    options = {"causal": True, "alibi_slopes": slopes}
    return Case(
        4, n, causal, lambda s, b, h, q, k: s - slopes[h] * (q - k), options=options, **cache
    )


def _relative_bias(n: int) -> Case:
    table = torch.randn(16, 2 * n)
    return Case(
        8,
        n,
        None,
        lambda s, b, h, q, k: s + table[h, k - q + n],
        heads=Heads(16, 16, 64),
        is_plain_causal=False,
    )


def _token_scales(n: int, **cache: Any) -> Case:
    k, v = torch.rand(2, 4 * n // PAGE, PAGE, Heads().keys) + 0.5
    scales = {"k_token_scales": k, "v_token_scales": v, "k_scale": None, "v_scale": None}
    return Case(4, n, causal, options={"causal": True, **scales}, **cache)


def _in_fp8(make: Callable[..., Case]) -> Callable[[int], Case]:
    return functools.partial(make, is_paged=True, cache=FP8)


CASES: dict[str, tuple[Callable[[int], Case], int]] = {
    "documents-16k": (_documents, 16384),
    "tenth-of-blocks-16k": (_tenth_of_blocks, 16384),
    "window-and-first-tokens-16k": (_window_and_first_tokens, 16384),
    "neighbourhood-128x128": (_neighbourhood, 16384),
    "dense-mask-4x2k": (_dense_mask, 2048),
    "prefix-lm-8k": (_prefix_lm, 8192),
    "image-spans-8k": (_image_spans, 8192),
    "80-spans-8k": (_eighty_spans, 8192),
    "tree-of-32-on-8k": (_tree, 8192),
    "softcap-4x4k": (_softcap, 4096),
    "alibi-4x4k": (_alibi, 4096),
    "relative-bias-table-8x2k": (_relative_bias, 2048),
    "softcap-4x4k-fp8kv": (_in_fp8(_softcap), 4096),
    "alibi-4x4k-fp8kv": (_in_fp8(_alibi), 4096),
    "token-scales-4x4k-fp8kv": (_in_fp8(_token_scales), 4096),
}
"""How each is made for a number of keys, and that number."""
