"""What all layers need to know of one forward pass, in the form that `attention` takes."""

from dataclasses import dataclass, field
from typing import Any

import torch
from sglang.kernels.ops.speculative.spec_tree import TreeMaskMode
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind
from sglang.srt.speculative.eagle_utils import default_tree_mask_mode
from torch import Tensor

WINDOW = IdSpaceKind.SLIDING_WINDOW


@dataclass
class Step:
    lengths: Tensor
    """With the new tokens."""
    q_starts: Tensor
    max_queries: int
    table: Tensor
    window_table: Tensor | None = None
    """Window layers may have a pool of their own, which numbers its slots differently."""
    window_slots: Tensor | None = None
    tree_mask: Tensor | None = None


@dataclass
class Planner:
    """Makes steps. Those of a CUDA graph lie in buffers that stay."""

    slots: Tensor
    """SGLang's `req_to_token`: for each request, the slot of each of its tokens."""
    page_size: int
    runner_ids: Any
    has_window_pool: bool
    _buffers: dict[object, Tensor] = field(default_factory=dict)
    _most_requests: int = 0
    _most_tokens: int = 0

    def reserve(self, requests: int, tokens: int) -> None:
        """For the graphs captured from now on. Those from before keep their buffers."""
        self._most_requests, self._most_tokens = requests, tokens

    def plan(self, batch: Any, for_graph: bool) -> Step:
        """Never synchronises."""
        count, mode = batch.batch_size, batch.forward_mode
        lengths, drafted = batch.seq_lens[:count].int(), 0
        if mode.is_extend_without_speculative():
            q_starts = torch.nn.functional.pad(batch.extend_seq_lens.cumsum(0).int(), (1, 0))
            max_queries = max(batch.extend_seq_lens_cpu, default=0)
        else:
            if mode.is_target_verify():
                drafted = batch.spec_info.draft_token_num
                lengths = lengths + drafted
            max_queries = drafted or 1
            q_starts = torch.arange(count + 1, dtype=torch.int32, device=lengths.device)
            q_starts *= max_queries

        known = batch.seq_lens_cpu
        longest = int(known.max()) + drafted if known is not None and len(known) else None
        firsts = self.slots[:, : longest : self.page_size][batch.req_pool_indices[:count]]
        step = Step(lengths, q_starts, max_queries, self._to_pages(firsts))
        if self.has_window_pool:
            step.window_table = self._to_pages(self.runner_ids.ids_in(WINDOW, firsts))
            step.window_slots = self.runner_ids.write_ids(batch, WINDOW)
        if drafted:
            step.tree_mask = read_tree(batch.spec_info, lengths)
        return self._keep(step) if for_graph else step

    def _to_pages(self, firsts: Tensor) -> Tensor:
        return (firsts if self.page_size == 1 else firsts // self.page_size).int()

    def _keep(self, step: Step) -> Step:
        requests, width = self._most_requests, len(range(0, self.slots.shape[1], self.page_size))
        shapes = {
            "lengths": (requests,),
            "q_starts": (requests + 1,),
            "table": (requests, width),
            "window_table": (requests, width),
            "window_slots": (self._most_tokens,),
            "tree_mask": (requests, step.max_queries, step.max_queries),
        }
        for name, shape in shapes.items():
            if (fresh := getattr(step, name)) is None:
                continue
            if (name, shape) not in self._buffers:
                self._buffers[name, shape] = fresh.new_zeros(shape)
            kept = self._buffers[name, shape][: len(fresh)]
            # A table is written only as far as the longest sequence.
            kept[..., : fresh.shape[-1]].copy_(fresh)
            setattr(step, name, kept)
        return step


def read_tree(drafts: Any, lengths: Tensor) -> Tensor:
    """[requests, n, n]: which of its n drafted tokens each of them sees."""
    size: int = drafts.draft_token_num
    flat: Tensor | None = drafts.custom_mask
    places = torch.arange(size, device=lengths.device)
    if flat is None:
        return (places <= places[:, None]).expand(len(lengths), size, size).contiguous()
    # A request's mask has a row for each drafted token, which ends with the drafted tokens.
    is_full = default_tree_mask_mode() == TreeMaskMode.FULL_MASK
    widths = lengths.long() if is_full else torch.full_like(lengths, size, dtype=torch.int64)
    ends = (widths.cumsum(0) - widths)[:, None] * size + widths[:, None] * (places + 1)
    # The requests that pad a graph's batch have no mask.
    return flat.view(-1)[(ends[..., None] - size + places).clamp_(max=flat.numel() - 1)].bool()
