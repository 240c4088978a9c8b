"""Stands in for `flash_attn`: FlashAttention-2's signatures, and then FlashAttention-3's keywords.

The LSE is [B, H, Sq], or [H, T] for queries of varying length, and is +inf for a query that sees
no key. `num_splits=1` makes a sequence's result independent of the batch.
"""

from attnc.flash_attn._combine import flash_attn_combine
from attnc.flash_attn._functions import flash_attn_func, flash_attn_varlen_func
from attnc.flash_attn._kvcache import flash_attn_with_kvcache, get_scheduler_metadata
from attnc.flash_attn._packed import (
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)

__all__ = [
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "get_scheduler_metadata",
]
