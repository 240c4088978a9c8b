"""What each cache format costs a small model that reads Python's manual. Needs transformers."""

import argparse
import functools
import math
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

import attnc
from attnc import cache, records
from attnc.records import Record
from bench.fit_scores import MODEL

Store = Callable[[Tensor, Tensor], dict[str, Any]]
"""Writes keys and values [tokens, heads, size] to caches, and gives `attention`'s arguments."""


def _store_elements(dtype: torch.dtype, per_token: bool, k: Tensor, v: Tensor) -> dict[str, Any]:
    keys, values = torch.empty(2, 1, *k.shape, dtype=dtype)
    names = ("k_token_scales", "v_token_scales") if per_token else ()
    scales: dict[str, Any] = {name: torch.empty(keys.shape[:-1]) for name in names}
    cache.write(k, v, keys, values, torch.arange(len(k)), **scales)
    return {"k": keys, "v": values, **scales}


def _store_blocks(
    key_format: Callable[[int], Record], value_format: Callable[[int], Record], k: Tensor, v: Tensor
) -> dict[str, Any]:
    def write(rows: Tensor, record: Record) -> Tensor:
        pool = torch.empty(1, *rows.shape[:2], record.size, dtype=torch.uint8)
        cache.write_records(rows, pool, torch.arange(len(rows)), record)
        return pool

    record, v_record = key_format(k.shape[-1]), value_format(v.shape[-1])
    return {"k": write(k, record), "v": write(v, v_record), "record": record, "v_record": v_record}


FORMATS: dict[str, Store] = {
    "bf16": functools.partial(_store_elements, torch.bfloat16, False),
    "int8-per-token": functools.partial(_store_elements, torch.int8, True),
    "e4m3-per-token": functools.partial(_store_elements, torch.float8_e4m3fn, True),
    "e4m3": functools.partial(_store_elements, torch.float8_e4m3fn, False),
    "e5m2": functools.partial(_store_elements, torch.float8_e5m2, False),
    "mxfp8": functools.partial(_store_blocks, records.mxfp8, records.mxfp8),
    "mxfp8-keys-nvfp4-values": functools.partial(_store_blocks, records.mxfp8, records.nvfp4),
    "nvfp4": functools.partial(_store_blocks, records.nvfp4, records.nvfp4),
    "mxfp4": functools.partial(_store_blocks, records.mxfp4, records.mxfp4),
}


def _attend(
    store: Store, _: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, scaling: float, **__: Any
) -> tuple[Tensor, None]:
    """Every query reads every key from the cache, its own too."""
    q, k, v = (rows[0].transpose(0, 1).bfloat16() for rows in (q, k, v))
    return attnc.attention(q[None], **store(k, v), scale=scaling, causal=True).float(), None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.perplexity", description=__doc__)
    parser.add_argument("--format", action="append", choices=FORMATS, help="by default all")
    parser.add_argument("--texts", type=int, default=8, help="the manual's longest topics")
    parser.add_argument("--tokens", type=int, default=1024, help="of each text")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    longest = sorted(set(topics.values()), key=lambda text: (-len(text), text))[: options.texts]
    texts = [
        tokenizer(
            " ".join(text.split()), return_tensors="pt", truncation=True, max_length=options.tokens
        ).input_ids
        for text in longest
    ]
    counts = [tokens.numel() - 1 for tokens in texts]
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    print(f"{MODEL}, {sum(counts)} predicted tokens")
    for name in options.format or FORMATS:
        AttentionInterface.register("cached", functools.partial(_attend, FORMATS[name]))
        model.set_attn_implementation("cached")
        with torch.no_grad():
            losses = [model(tokens, labels=tokens, use_cache=False).loss.item() for tokens in texts]
        mean = sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)
        print(f"{name:<24} {math.exp(mean):7.2f}", flush=True)


if __name__ == "__main__":
    main()
