"""What the layers know of a step."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from attnc._adapters.shards import Shard

# Further than any key is from a query, yet safe to add to a position.
FAR = 2**29


class Request(NamedTuple):
    """The queries of one sequence, as the host knows them."""

    rows: range
    first_position: int
    images: list[range]
    """The positions of those that have a query."""


class Reference(NamedTuple):
    """A query sees its sequence's first `prefix_lens` keys, and its last `window` keys."""

    prefix_lens: Tensor
    window: int


@dataclass
class Batch:
    """One step, for all layers. A CUDA graph replays with whatever the tensors then hold."""

    query_start_loc: Tensor
    seq_lens: Tensor
    """Of the keys that this rank has."""
    block_table: Tensor
    slot_mapping: Tensor | None
    max_query_len: int
    causal: bool | Tensor = True
    shard: Shard | None = None
    reference: Reference | None = None
    requests: list[Request] | None = None
    """Only if a query is part of an image. No graph may capture such a step."""
    prefixes: Tensor | None = None
    """The plan for the table, which only layers without a window use."""
    prepared: dict[object, dict[str, Any]] = field(default_factory=dict, init=False, repr=False)
    """Arguments that one layer has worked out, for the others of its kind."""

    def layout(self) -> dict[str, Any]:
        return {
            "q_starts": self.query_start_loc,
            "max_queries": self.max_query_len,
            "page_table": self.block_table,
            "lengths": self.seq_lens,
        }
