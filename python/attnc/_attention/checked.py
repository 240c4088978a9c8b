"""Reports bad indices, for which a kernel could only give NaN."""

import itertools
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from attnc._attention.lists import check_list
from attnc._launch.operands import refuse

Counted = Literal["queries", "keys", "early_queries"]
"""Early queries come before the first key, and so have negative positions."""

COUNTED = get_args(Counted)
_WORDS = {"early_queries": "queries before the first key"}


class Limit(NamedTuple):
    """The longest sequences that a mask, a bias or a captured tensor has entries for."""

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


def _check_range(name: str, at: list[int], value: int, bounds: range, meaning: str) -> int:
    """`meaning` says where the bounds come from."""
    if value not in bounds:
        refuse(name, f"a value from {bounds.start} to {bounds.stop - 1} ({meaning}) at {at}", value)
    return value


def _read_spans(name: str, starts: Tensor, end: int, buffer: str) -> list[range]:
    offsets, before = starts.tolist(), 0
    meaning = f"offsets into '{buffer}' never decrease"
    for place, offset in enumerate(offsets):
        before = _check_range(name, [place], offset, range(before, end + 1), meaning)
    return list(itertools.starmap(range, itertools.pairwise(offsets)))


def _count_queries(call: SimpleNamespace) -> dict[int, int]:
    """By sequence. Nothing is read for one without queries, so it is left out."""
    if call.q_starts is None:
        counts = [call.q.shape[1] if call.q.ndim == 4 else 1] * len(call.q)
    else:
        counts = list(map(len, _read_spans("q_starts", call.q_starts, len(call.q), "q")))
    return {sequence: count for sequence, count in enumerate(counts) if count}


def _count_paged_keys(
    call: SimpleNamespace, sequences: list[int], entries: list[range]
) -> list[int]:
    page = call.k.shape[1]
    if call.lengths is not None:
        lengths, meaning = call.lengths.tolist(), "what 'page_table' holds"
        return [
            _check_range("lengths", [s], lengths[s], range(len(entries[s]) * page + 1), meaning)
            for s in sequences
        ]
    last, meaning = call.last_page.tolist(), "the tokens of a page"
    return [
        (len(entries[s]) - 1) * page
        + _check_range("last_page", [s], last[s], range(page + 1), meaning)
        if entries[s]
        else 0
        for s in sequences
    ]


def _find_first_key(call: SimpleNamespace, position: int) -> int:
    """No query from `position` on sees an earlier key."""
    by_window = position - call.left if call.left >= 0 else 0
    return max(0, by_window, position - position % call.chunk if call.chunk else 0)


def _check_pages(call: SimpleNamespace, table: Tensor, queries: dict[int, int]) -> list[int]:
    if call.page_starts is None:
        width = table.shape[1]
        entries = [range(row * width, (row + 1) * width) for row in range(len(table))]
    else:
        entries = _read_spans("page_starts", call.page_starts, len(table), "page_table")
    keys = _count_paged_keys(call, list(queries), entries)
    pool, page = range(len(call.k)), call.k.shape[1]
    if table.numel() == 0 or all(int(extreme) in pool for extreme in table.aminmax()):
        return keys

    # Entries that no query needs may hold anything.
    ids = table.flatten().tolist()
    for (sequence, count), length in zip(queries.items(), keys, strict=True):
        first = _find_first_key(call, length - count)
        for entry in entries[sequence][first // page : -(-length // page)]:
            if ids[entry] not in pool:
                at = [entry] if table.ndim == 1 else list(divmod(entry, table.shape[1]))
                _check_range("page_table", at, ids[entry], pool, "the pages of 'k'")
    return keys


def _count_batched_keys(call: SimpleNamespace, sequences: list[int]) -> list[int]:
    rows, lengths, padding = (
        None if t is None else t.tolist() for t in (call.rows, call.lengths, call.left_padding)
    )
    capacity, counts = call.k.shape[1], []
    for s in sequences:
        keys = capacity
        if lengths:
            meaning = "the tokens of a row of 'k'"
            keys = _check_range("lengths", [s], lengths[s], range(capacity + 1), meaning)
        if rows and keys:
            _check_range("rows", [s], rows[s], range(len(call.k)), "the rows of 'k'")
        if padding:
            keys -= _check_range("left_padding", [s], padding[s], range(keys + 1), "the length")
        counts.append(keys)
    return counts


def _count_keys(call: SimpleNamespace, queries: dict[int, int]) -> list[int]:
    if call.page_table is not None:
        return _check_pages(call, call.page_table, queries)
    if call.k_starts is None:
        return _count_batched_keys(call, list(queries))
    spans = _read_spans("k_starts", call.k_starts, len(call.k), "k")
    return [len(spans[sequence]) for sequence in queries]


def count_lengths(arguments: dict[str, Any]) -> list[tuple[int, int]]:
    """The queries and keys of each sequence that has queries. Raises for a bad index."""
    call = SimpleNamespace(**arguments)
    queries = _count_queries(call)
    return list(zip(queries.values(), _count_keys(call, queries), strict=True))


def _check_slots(arguments: dict[str, Any]) -> None:
    tokens = arguments["q"].shape[:-2]
    for prefix in ("", "extra_"):
        if (pool := arguments[f"{prefix}k"]) is not None:
            keys = torch.full(tokens, pool.shape[0] * pool.shape[1], device="cpu")
            check_list(arguments, f"{prefix}slots", f"{prefix}counts", keys)


def _check_indices(arguments: dict[str, Any], queries: Iterable[int], keys: list[int]) -> None:
    of_tokens = torch.full((arguments["q"].shape[:-2].numel(),), -1, device="cpu")
    token = 0 if arguments["q_starts"] is None else int(arguments["q_starts"][0])
    for count, length in zip(queries, keys, strict=True):
        of_tokens[token : token + count] = length
        token += count
    check_list(arguments, "indices", "counts", of_tokens)


def check_contents(limits: Sequence[Limit], arguments: dict[str, Any]) -> None:
    """Their shapes and types are known to be right."""
    call = SimpleNamespace(**arguments)
    if call.kv_head_map is not None:
        heads = range(call.k.shape[1 if call.k_starts is not None else 2])
        for head, kv_head in enumerate(call.kv_head_map.tolist()):
            _check_range("kv_head_map", [head], kv_head, heads, "the heads of 'k'")
    if call.slots is not None:
        _check_slots(arguments)
        return
    queries = _count_queries(call)
    keys = _count_keys(call, queries)
    if call.indices is not None:
        _check_indices(arguments, queries.values(), keys)
    for count, length in zip(queries.values(), keys, strict=True):
        check_limits(limits, count, length)
    if call.bit_mask is not None:
        spans = _read_spans("bit_mask_starts", call.bit_mask_starts, len(call.bit_mask), "bit_mask")
        for (sequence, count), length in zip(queries.items(), keys, strict=True):
            if (room := len(spans[sequence])) * 8 < count * length:
                expected = f"{count} x {length} bits for sequence {sequence}"
                refuse("bit_mask_starts", expected, f"{room} bytes")
