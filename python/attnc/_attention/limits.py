"""The longest sequences that a call's masks, biases and captured tensors have entries for."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from attnc._launch.operands import refuse

Counted = Literal["queries", "keys", "early_queries"]
"""Early queries come before the first key, and so have negative positions."""

COUNTED = get_args(Counted)
_WORDS = {"early_queries": "queries before the first key"}


class Limit(NamedTuple):
    argument: str
    counted: Counted
    most: int
    holder: str = "entries"
    """What the argument needs, for so many."""


def check_limits(limits: Iterable[Limit], queries: int | None, keys: int | None) -> None:
    """Of one sequence. None is for a number that is not known."""
    if queries == 0 or keys == 0:
        return
    early = None if queries is None or keys is None else queries - keys
    counts = {"queries": queries, "keys": keys, "early_queries": early}
    for argument, counted, most, holder in limits:
        if (count := counts[counted]) is not None and count > most:
            refuse(argument, f"{holder} for {count} {_WORDS.get(counted, counted)}", f"{most}")


def find_tightest(limits: Iterable[Limit], counted: Counted) -> int:
    return min([2**30, *(limit.most for limit in limits if limit.counted == counted)])
