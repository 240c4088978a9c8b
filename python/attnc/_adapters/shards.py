"""Attention over one rank's share of the keys, for context parallelism."""

from typing import Any, NamedTuple

from torch import Tensor

from attnc._mods.trace import MaskMod


class Shard(NamedTuple):
    """Runs of `interleave` keys are dealt to the ranks in turn.

    The methods are for a `mask_mod`. A `position` is one in the whole sequence.
    """

    rank: int
    ranks: int
    interleave: int
    total_lengths: Tensor
    """[B], the keys of each sequence on all ranks together."""

    def causal_mask(self, lengths: Tensor) -> MaskMod:
        """Causality in the whole sequence, of which this rank has `lengths`."""
        return lambda seq, head, qpos, kpos: self.is_up_to(kpos, self.of_query(seq, qpos, lengths))

    def of_query(self, seq: Any, qpos: Any, lengths: Tensor) -> Any:
        return qpos + (self.total_lengths[seq] - lengths[seq])

    def is_up_to(self, kpos: Any, position: Any) -> Any:
        if self.interleave == 1:
            return self._upper_bound(kpos) <= position
        # Only the first condition is linear, and skips tiles.
        lower_bound = self._upper_bound(kpos) - (self.interleave - 1) * (self.ranks - 1)
        return (lower_bound <= position) & (self._of_key(kpos) <= position)

    def is_from(self, kpos: Any, position: Any) -> Any:
        may_be = self._upper_bound(kpos) >= position
        return may_be if self.interleave == 1 else may_be & (self._of_key(kpos) >= position)

    def _upper_bound(self, kpos: Any) -> Any:
        """Of a key's position. It is exact for the first key of a run."""
        return kpos if self.ranks == 1 else kpos * self.ranks + self.rank * self.interleave

    def _of_key(self, kpos: Any) -> Any:
        return self._upper_bound(kpos) - kpos % self.interleave * (self.ranks - 1)
