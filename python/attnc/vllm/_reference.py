"""Reference sliding windows: a query sees the prompt, and a window of what was generated."""

from dataclasses import replace

import torch
from torch import Tensor

from attnc._adapters.adapt import unsupported
from attnc.vllm._batch import FAR, Batch, Reference


class ReferenceWindow:
    """Takes the blocks between the prompt and the window out of a step's table.

    vLLM frees those, so they must not be read, and a mask that has a gap skips no tile. The
    queries move with their window, so the mask stays the same.
    """

    def __init__(self, window: int, block_size: int, most_sequences: int) -> None:
        self.window, self.block_size, self.most_sequences = window, block_size, most_sequences
        self.buffers: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        """By the table's width. A graph reads them anew at each replay."""

    def apply(self, batch: Batch, prefix_lens: Tensor | None) -> Batch:
        """Without `prefix_lens`, as when vLLM captures a graph, all keys are the prompt's."""
        unsupported("the cache is sharded for context parallelism", rswa_window=batch.shard)
        (count, width), block = batch.block_table.shape, self.block_size
        table, lengths, prefixes = (buffer[:count] for buffer in self._get_buffers(batch))
        if prefix_lens is None:
            prefixes.fill_(FAR)
        else:
            prefixes.copy_(prefix_lens[:count], non_blocking=True)

        first_query = batch.seq_lens - batch.query_start_loc.diff()
        kept = (prefixes + (block - 1)) // block
        gap = ((first_query - (self.window - 1)) // block - kept).clamp_(min=0)
        columns = torch.arange(width, device=table.device)
        sources = columns + (columns >= kept[:, None]) * gap[:, None]
        torch.gather(batch.block_table, 1, sources.clamp_(max=width - 1), out=table)
        torch.sub(batch.seq_lens, gap, alpha=block, out=lengths)
        reference = Reference(prefixes, self.window)
        return replace(batch, block_table=table, seq_lens=lengths, reference=reference)

    def _get_buffers(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        count, width = batch.block_table.shape
        if count > self.most_sequences:
            unsupported(f"a step has more than {self.most_sequences} sequences", rswa_window=True)
        if width not in self.buffers:
            zeros, rows = batch.block_table.new_zeros, self.most_sequences
            self.buffers[width] = zeros(rows, width), zeros(rows), zeros(rows)
        return self.buffers[width]
