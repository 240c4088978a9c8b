"""Plans the shared prefixes of a step. Nothing here needs vLLM."""

from dataclasses import replace

import torch

from attnc._attention.prefixes import plan_prefixes
from attnc._ir.types import PLAN_COLUMNS
from attnc.vllm._batch import Batch


class Planner:
    """Keeps every plan in one buffer, where a CUDA graph finds it."""

    def __init__(self, page_size: int, most_sequences: int, device: torch.device) -> None:
        self.page_size = page_size
        self.buffer = torch.zeros(most_sequences, PLAN_COLUMNS, dtype=torch.int32, device=device)

    def apply(self, batch: Batch) -> Batch:
        sequences = len(batch.seq_lens)
        # Chunked local attention makes more of its requests, in steps that no graph captures.
        out = self.buffer[:sequences] if sequences <= len(self.buffer) else None
        return replace(
            batch, prefixes=plan_prefixes(**batch.layout(), page_size=self.page_size, out=out)
        )
