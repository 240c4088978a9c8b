"""Attention over one rank's share of the keys, for context parallelism."""

from typing import Any, NamedTuple

from torch import Tensor

from attnc._mods.trace import MaskMod


class Shard(NamedTuple):
    """Runs of `interleave` keys are dealt to the ranks in turn."""

    rank: int
    ranks: int
    interleave: int
    total_lengths: Tensor
    """[B], the keys of each sequence on all ranks together."""

    def causal_mask(self, lengths: Tensor) -> MaskMod:
        """Causality by positions in the whole sequence, of which this rank has `lengths`."""
        rank, ranks, run, total_lengths = self

        def mask(seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
            if run == 1:
                key = kpos * ranks + rank
            else:
                key = (kpos // run * ranks + rank) * run + kpos % run
            return key <= qpos + (total_lengths[seq] - lengths[seq])

        return mask
