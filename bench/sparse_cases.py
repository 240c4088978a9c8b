"""The sparse layers of published models, with random lists."""

import functools
import itertools
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

import attnc
from attnc import deep_gemm, flash_mla, records
from harness.sparse import attend_to, decode, draw_records, list_positions, part_tails, score_keys

PAGE = 64
FP8 = torch.float8_e4m3fn


class Case(NamedTuple):
    """One copy of a call's inputs."""

    run: Callable[[], Tensor]
    traffic: int
    """The bytes that must be read and written."""
    operations: int
    compare: Callable[[Tensor], tuple[Tensor, Tensor]]
    """Gives the last query's part of a result, and what that should be."""
    precision: torch.dtype | None = None
    """The type whose bound it must meet, if not its own."""


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def _shuffled_table(batch: int, pages: int) -> Tensor:
    return torch.randperm(batch * pages, dtype=torch.int32).view(batch, pages)


class _Pool(NamedTuple):
    """Records in shuffled pages, of which each sequence lists some of its own."""

    cache: Tensor
    slots: Tensor
    last_keys: Tensor

    @staticmethod
    def draw(record: records.Record, batch: int, context: int, listed: int) -> "_Pool":
        table, tokens = _shuffled_table(batch, context // PAGE), torch.rand(batch, context)
        tokens = tokens.topk(listed).indices
        slots = table.gather(1, tokens // PAGE) * PAGE + tokens % PAGE
        rows = torch.empty(batch * context, record.size, dtype=torch.uint8)
        rows[slots] = draw_records(record, (batch, listed), rows.device)
        cache = part_tails(rows.view(-1, PAGE, 1, record.size), record)
        return _Pool(cache, slots.int()[:, None], decode(rows[slots[-1]], record))


def v32_decode(
    heads: int, batch: int, context: int = 16384, top: int = 2048, mla: ModuleType = flash_mla
) -> Case:
    pool, plan = _Pool.draw(records.DEEPSEEK_V32, batch, context, top), mla.get_mla_metadata()[0]
    # FlashMLA takes 64 or 128 heads, so engines pad fewer.
    q = _normal(batch, 1, heads if mla is flash_mla else max(heads, 64), 576)
    keys = pool.last_keys
    return Case(
        lambda: mla.flash_mla_with_kvcache(
            q, pool.cache, None, None, 512, plan, is_fp8_kvcache=True, indices=pool.slots
        )[0],
        batch * (top * 656 + heads * 1088 * 2),
        2 * batch * heads * top * 1088,
        lambda out: (out[-1, 0], attend_to(q[-1, 0], keys, keys[:, :512], 576**-0.5).out),
    )


def v32_prefill(
    heads: int, context: int, tokens: int = 4096, top: int = 2048, mla: ModuleType = flash_mla
) -> Case:
    q, cache = _normal(tokens, heads, 576), _normal(context, 1, 576)
    lists = torch.rand(tokens, 1, context).topk(top).indices.int()
    keys = cache[lists[-1, 0], 0]
    return Case(
        lambda: mla.flash_mla_sparse_fwd(q, cache, lists, 576**-0.5)[0],
        cache.nbytes + lists.nbytes + tokens * heads * 1088 * 2,
        2 * tokens * heads * top * 1088,
        lambda out: (out[-1], attend_to(q[-1], keys, keys[:, :512], 576**-0.5).out),
    )


def v4_decode(batch: int, mla: ModuleType = flash_mla) -> Case:
    """A window of 128 tokens, and 512 of 4,096 compressed ones."""
    window = _Pool.draw(records.DEEPSEEK_V4, batch, 128, 128)
    compressed = _Pool.draw(records.DEEPSEEK_V4, batch, 4096, 512)
    q, sinks, plan = _normal(batch, 1, 64, 512), torch.randn(64), mla.get_mla_metadata()[0]
    keys = torch.cat([window.last_keys, compressed.last_keys])
    return Case(
        lambda: mla.flash_mla_with_kvcache(
            q, window.cache, None, None, 512, plan, is_fp8_kvcache=True, indices=window.slots,
            attn_sink=sinks, extra_k_cache=compressed.cache,
            extra_indices_in_kvcache=compressed.slots,
        )[0],
        batch * len(keys) * 584 + 2 * q.nbytes,
        4 * q.numel() * len(keys),
        lambda out: (out[-1, 0], attend_to(q[-1, 0], keys, keys, 512**-0.5, sinks).out),
    )  # fmt: skip


class BlockLayer(NamedTuple):
    heads: int
    kv_heads: int
    size: int
    granule: int
    top: int
    lists: int
    """For each query: one, or one for each KV head."""


MINIMAX = BlockLayer(heads=64, kv_heads=4, size=128, granule=128, top=16, lists=4)
QWEN4 = BlockLayer(heads=16, kv_heads=2, size=256, granule=4, top=512, lists=1)


def blocks(layer: BlockLayer, batch: int, queries: int, context: int = 16384) -> Case:
    """The last `queries` tokens of each sequence list blocks among those before them."""
    heads, kv_heads, size, granule, top, _ = layer
    page = max(PAGE, granule)
    table, q = _shuffled_table(batch, context // page), _normal(batch, queries, heads, size)
    k, v = _normal(2, table.numel(), page, kv_heads, size)
    lengths = torch.full((batch,), context, dtype=torch.int32)
    choices = torch.rand(batch, queries, layer.lists, (context - queries) // granule)
    lists = choices.topk(top).indices.int()

    def compare(out: Tensor) -> tuple[Tensor, Tensor]:
        seen = list_positions(lists[-1, -1, 0], granule, context)
        keys, values = (pool[table[-1], :, 0].flatten(0, 1)[seen] for pool in (k, v))
        group = slice(heads // kv_heads)
        return out[-1, -1, group], attend_to(q[-1, -1, group], keys, values, size**-0.5).out

    return Case(
        lambda: attnc.attention(
            q, k, v, causal=True, page_table=table, lengths=lengths, indices=lists, granule=granule
        ),
        batch * min(queries * top * granule, context) * kv_heads * size * 4 + 2 * q.nbytes,
        4 * q.numel() * top * granule,
        compare,
    )


def indexer_prompt(heads: int, tokens: int = 4096, context: int = 32768) -> Case:
    q, keys = _normal(tokens, heads, 128).to(FP8), _normal(context, 128).to(FP8)
    scales, weights = torch.rand(context), torch.randn(tokens, heads)
    ends = torch.arange(context - tokens, context, dtype=torch.int32) + 1
    inputs = ((q, None), (keys, scales), weights, torch.zeros_like(ends), ends, context)
    pairs = int(ends.sum())
    return Case(
        functools.partial(deep_gemm.fp8_fp4_mqa_logits, *inputs),
        q.nbytes + keys.nbytes + 4 * pairs,
        2 * pairs * heads * 128,
        lambda out: (out[-1:], score_keys(q[-1:], keys, scales, weights[-1:])),
        # The sums of FP8 products have 14 bits.
        precision=torch.float16,
    )


def indexer_decode(batch: int, context: int = 16384, heads: int = 64) -> Case:
    table = _shuffled_table(batch, context // PAGE)
    rows = draw_records(records.INDEXER, (table.numel(), PAGE, 1), table.device)
    q, weights = _normal(batch, 1, heads, 128).to(FP8), torch.randn(batch, heads)
    lengths = torch.full((batch,), context, dtype=torch.int32)
    inputs = ((q, None), part_tails(rows, records.INDEXER), weights, lengths, table, None, context)
    keys = decode(rows[table[-1]], records.INDEXER, torch.float32).flatten(0, 2)
    return Case(
        functools.partial(deep_gemm.fp8_fp4_paged_mqa_logits, *inputs),
        batch * context * (132 + 4),
        2 * batch * context * heads * 128,
        lambda out: (out[-1:], score_keys(q[-1], keys, keys.new_ones(1), weights[-1:])),
    )


def _list_rows() -> dict[str, Callable[..., Case]]:
    partial, rows = functools.partial, dict[str, Callable[..., Case]]()
    for heads, batch in itertools.product((128, 64, 16), (1, 16, 64)):
        rows[f"v32-h{heads}-b{batch}"] = partial(v32_decode, heads, batch)
    rows["v32-h64-b16-of-128k"] = partial(v32_decode, 64, 16, context=131072)
    rows["v32-h64-b16-top512"] = partial(v32_decode, 64, 16, top=512)
    for heads, thousands in itertools.product((128, 64, 16), (8, 64)):
        rows[f"v32-h{heads}-4k-of-{thousands}k"] = partial(v32_prefill, heads, thousands * 1024)
    rows |= {f"v4-b{batch}": partial(v4_decode, batch) for batch in (1, 64)}
    for name, layer in (("minimax", MINIMAX), ("qwen4", QWEN4)):
        rows[f"{name}-b1"] = partial(blocks, layer, batch=1, queries=1)
        rows[f"{name}-b64"] = partial(blocks, layer, batch=64, queries=1)
        rows[f"{name}-2k-of-16k"] = partial(blocks, layer, batch=1, queries=2048)
    rows |= {f"indexer-h{heads}-4k-of-32k": partial(indexer_prompt, heads) for heads in (64, 32)}
    return rows | {f"indexer-b{batch}-16k": partial(indexer_decode, batch) for batch in (1, 64)}


ROWS = _list_rows()
FLASH_MLA_ROWS = [name for name in ROWS if name.startswith(("v32", "v4"))]
"""These take the module to call as `mla`."""
