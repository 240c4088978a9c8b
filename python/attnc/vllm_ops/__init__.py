"""Stands in for vLLM's attention and cache ops, in every generation of their signatures."""

from attnc.vllm_ops._cache import (
    concat_and_cache_mla,
    copy_blocks,
    copy_blocks_mla,
    merge_attn_states,
    reshape_and_cache,
    reshape_and_cache_flash,
    swap_blocks,
)
from attnc.vllm_ops._install import install
from attnc.vllm_ops._paged import paged_attention_v1, paged_attention_v2
from attnc.vllm_ops._unified import unified_attention

__all__ = [
    "concat_and_cache_mla",
    "copy_blocks",
    "copy_blocks_mla",
    "install",
    "merge_attn_states",
    "paged_attention_v1",
    "paged_attention_v2",
    "reshape_and_cache",
    "reshape_and_cache_flash",
    "swap_blocks",
    "unified_attention",
]
