"""The attention of DeepSeek V4 and V4.1: a window and a compressed cache, under one softmax."""

import functools
import importlib
from typing import TYPE_CHECKING, Any

from torch import Tensor
from vllm.forward_context import get_forward_context

from attnc._adapters import adapt
from attnc.vllm import _indexer
from attnc.vllm._sparse import Selection, attend_to_two_caches

# Those for which vLLM has built the kernel that prepares the queries.
_HEAD_COUNTS = (8, 16, 32, 64, 128)


class _Stock:
    """Stands for the members that the other base, vLLM's layer, will bring."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def select_layer(model: str, config: Any) -> type:
    """The layer's class for the package `model` of vLLM's."""
    shares_prompts = config.parallel_config.prefill_context_parallel_size > 1
    adapt.unsupported(
        "attnc's layer has whole prompts", prefill_context_parallel_size=shares_prompts
    )
    _indexer.prepare(config)
    return _derive_layer(model)


@functools.cache
def _derive_layer(model: str) -> type:
    """All but attention itself stays that of vLLM's layer for FlashMLA."""
    home = importlib.import_module(f"vllm.models.{model}.nvidia.flashmla")
    stock = home.DeepseekV4FlashMLAAttention
    builder = type("AttncWindowBuilder", (_Unplanned, stock.swa_backend_cls.get_builder_cls()), {})
    members = {"get_builder_cls": staticmethod(lambda: builder), "__module__": __name__}
    backend = type(f"AttncWindowBackend_{model}", (stock.swa_backend_cls,), members)
    members = {
        "swa_backend_cls": backend,
        "find_slots": staticmethod(home.compute_global_topk_indices_and_lens),
        "__module__": __name__,
    }
    ours = {"deepseek_v4": _V4Layer, "deepseek_v41": _V41Layer}[model]
    return type("AttncDeepseekV4Attention", (ours, stock), members)


class _Unplanned:
    def build_tile_scheduler(self, num_decode_tokens: int) -> Any:
        """FlashMLA may be missing. For no tokens, vLLM does not ask it for a plan."""
        return super().build_tile_scheduler(0)  # type: ignore[misc]


class _Layer(_Stock):
    """Prompts too read the caches' records in place, so no workspace holds them in 16 bits."""

    @classmethod
    def get_padded_num_q_heads(cls, num_heads: int) -> int:
        return next((count for count in _HEAD_COUNTS if count >= num_heads), num_heads)

    def forward_mqa(self, q: Tensor, kv: Tensor, positions: Tensor, output: Tensor) -> None:
        if (step := get_forward_context().attn_metadata) is None:
            output.zero_()
            return
        window = step[self.swa_cache_layer.prefix]
        decodes = window.num_decode_tokens
        parts = (
            (0, decodes, window.decode_swa_indices, window.decode_swa_lens),
            (
                decodes,
                window.num_prefill_tokens,
                window.prefill_swa_indices,
                window.prefill_swa_lens,
            ),
        )
        for first, count, slots, counts in parts:
            if count:
                rows = slice(first, first + count)
                recent = Selection(self.swa_cache_layer.kv_cache, slots, counts)
                older = self.select_compressed(step, rows, is_decode=first < decodes)
                attend_to_two_caches(
                    q[rows], recent, older, output[rows], scale=self.scale, sinks=self.attn_sink
                )

    def locate(
        self, step: Any, name: str, kv_cache: Tensor, entries: Tensor, rows: slice
    ) -> Selection:
        """`entries` are positions in the compressed cache `name`, for the tokens `rows`."""
        window, compressed = step[self.swa_cache_layer.prefix], step[name]
        slots, counts = self.find_slots(
            entries,
            window.token_to_req_indices[rows],
            compressed.block_table,
            compressed.block_size // self.compress_ratio,
            window.is_valid_token[rows],
        )
        return Selection(kv_cache, slots, counts)


class _V4Layer(_Layer):
    def select_compressed(self, step: Any, rows: slice, is_decode: bool) -> Selection | None:
        if self.compress_ratio <= 1:
            return None
        lists = step[self.prefix]
        if self.indexer is not None:
            entries = self.topk_indices_buffer[rows]
        elif is_decode:
            slots, counts = lists.c128a_global_decode_topk_indices, lists.c128a_decode_topk_lens
            return Selection(self.kv_cache, slots, counts)
        else:
            entries = lists.c128a_prefill_topk_indices
        return self.locate(step, self.prefix, self.kv_cache, entries, rows)


class _V41Layer(_Layer):
    def select_compressed(self, step: Any, rows: slice, is_decode: bool) -> Selection | None:
        if (name := self.compressed_cache_prefix) is None:
            return None
        kv_cache, entries = self._compressed_kv_cache(), self.topk_indices_buffer[rows]
        return self.locate(step, name, kv_cache, entries, rows)
