"""Reports the indices for which a kernel would skip a token, or give NaN.

These functions get a call's arguments by name, once their types and shapes have passed.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnc._launch.operands import refuse, require_all

Arguments = dict[str, Any]


def _caches(call: Arguments) -> list[Tensor]:
    return [call[n] for n in ("cache", "key_cache", "value_cache") if call.get(n) is not None]


def _require_below(name: str, values: Tensor, limit: int, what: str) -> None:
    require_all(name, values, (values >= 0) & (values < limit), f"{what} from 0 to {limit - 1}")


def _require_distinct(name: str, values: Tensor, what: str) -> None:
    distinct, counts = torch.unique(values, return_counts=True)
    if (counts > 1).any():
        refuse(name, f"distinct {what}", f"{int(distinct[counts > 1][0])} more than once")


def _require_in_tables(call: Arguments, name: str, positions: Tensor) -> None:
    if call["cos"] is not None:
        _require_below(name, positions, len(call["cos"]), "positions in the rotary tables,")


def _locate_tokens(call: Arguments, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The sequence of each token that has one, and its number there."""
    if call["starts"] is None:
        starts = torch.arange(len(tokens) + 1, device="cpu") * tokens.shape[1]
    else:
        starts = call["starts"].cpu().long()
        _require_below("starts", starts, len(tokens) + 1, "numbers")
        require_all("starts", starts[1:], starts.diff() >= 0, "no number less than the one before")
    sequences = torch.repeat_interleave(starts.diff())
    return sequences, torch.arange(len(sequences), device="cpu") + starts[0] - starts[sequences]


def check_write(call: Arguments) -> None:
    slots = call["slots"].cpu().long()
    used = slots >= 0
    for cache in _caches(call):
        _require_below("slots", slots[used], cache.shape[0] * cache.shape[1], "slots")
    _require_distinct("slots", slots[used], "slots")
    if call.get("positions") is not None:
        _require_in_tables(call, "positions", call["positions"].cpu()[: len(slots)][used])


def check_read(call: Arguments) -> None:
    pages, size = call["cache"].shape[:2]
    if call["slots"] is not None:
        slots = call["slots"].cpu().long()
        _require_below("slots", slots[slots >= 0], pages * size, "slots")
        return
    sequences, positions = _locate_tokens(call, call["out"])
    if call["first"] is not None:
        first = call["first"].cpu().long()[sequences]
        sequences, positions = sequences[first >= 0], (positions + first)[first >= 0]
    table = call["page_table"].cpu().long()
    _require_below("starts", positions, size * table.shape[1], "tokens at positions")
    _require_below("page_table", table[sequences, positions // size], pages, "numbers")


def check_append(call: Arguments) -> None:
    sequences, numbers = _locate_tokens(call, call["key"])
    lengths = call["lengths"].cpu().long()[sequences]
    sequences, numbers, lengths = (t[lengths >= 0] for t in (sequences, numbers, lengths))
    positions = lengths + numbers
    is_paged = call["page_table"] is not None
    name = "page_table" if is_paged else "rows"
    for cache in _caches(call):
        pages, size = cache.shape[:2]
        room = size * call["page_table"].shape[1] if is_paged else size
        _require_below("lengths", positions, room, "room for the new tokens, at positions")
        if is_paged:
            ids = call["page_table"].cpu().long()[sequences, positions // size]
        else:
            ids = sequences if call["rows"] is None else call["rows"].cpu().long()[sequences]
        _require_below(name, ids, pages, "numbers")
        _require_distinct(name, ids * size + positions % size, "slots for the new tokens")
    if call["rotary_offsets"] is None:
        _require_in_tables(call, "lengths", positions)
    else:
        offsets = call["rotary_offsets"].cpu().long()
        _require_in_tables(call, "rotary_offsets", offsets[sequences] + numbers)


def check_rotate(call: Arguments) -> None:
    if call["positions"] is not None:
        _require_in_tables(call, "positions", call["positions"].cpu())
        return
    sequences, numbers = _locate_tokens(call, call["x"])
    offsets = call["offsets"].cpu().long()[sequences]
    positions = offsets if call["fixed"] else offsets + numbers
    _require_in_tables(call, "offsets", positions)


def check_pairs(pairs: Tensor, sources: Sequence[Tensor], destinations: Sequence[Tensor]) -> Tensor:
    """Returns the pairs that are not padding, on the CPU."""
    pairs = pairs.cpu().long()
    pairs = pairs[(pairs >= 0).all(1)]
    origins, targets = pairs.unbind(1)
    _require_below("pairs", origins, min(map(len, sources)), "source blocks")
    _require_below("pairs", targets, min(map(len, destinations)), "destination blocks")
    return pairs
