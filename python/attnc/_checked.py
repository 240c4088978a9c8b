"""Checked mode: reports bad data on the device, which a kernel would only clamp."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from attnc._call import Call
from attnc._operands import refuse

T = TypeVar("T")


def run_check(check: Callable[[T], None], call: T, device: torch.device) -> None:
    """A check reads tensors back and works on the CPU, so a graph cannot capture it."""
    if not (device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
        with torch.device("cpu"):
            check(call)


def _fetch(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.int64)


def _check_range(
    name: str, values: Tensor, least: Tensor | int, most: Tensor | int, meaning: str
) -> None:
    """`meaning` says where the bounds come from."""
    low, high = (torch.as_tensor(bound).expand_as(values) for bound in (least, most))
    if len(bad := ((values < low) | (values > high)).nonzero()):
        at = tuple(bad[0].tolist())
        expected = f"a value from {int(low[at])} to {int(high[at])} ({meaning}) at {list(at)}"
        refuse(name, expected, int(values[at]))


def _check_starts(name: str, starts: Tensor, end: int, buffer: str) -> Tensor:
    """Returns the size of each part."""
    starts = _fetch(starts)
    before = torch.cat([starts.new_zeros(1), starts[:-1]])
    _check_range(name, starts, before, end, f"offsets into '{buffer}' never decrease")
    return starts.diff()


def _count_queries(call: Call) -> Tensor:
    if call.q_starts is None:
        return torch.full((len(call.q),), call.q.shape[1] if call.q.ndim == 4 else 1)
    queries = _check_starts("q_starts", call.q_starts, len(call.q), "q")
    if call.max_queries is not None and (queries > call.max_queries).any():
        refuse("max_queries", f"at least {int(queries.max())}, by 'q_starts'", call.max_queries)
    return queries


def _check_pages(call: Call, table: Tensor, queries: Tensor) -> Tensor:
    page = call.k.shape[1]
    if call.page_starts is None:
        pages = torch.full_like(queries, table.shape[1])
        starts = torch.arange(len(pages)) * pages
    else:
        pages = _check_starts("page_starts", call.page_starts, len(table), "page_table")
        starts = _fetch(call.page_starts)[:-1]
    if call.last_page is not None:
        last = _fetch(call.last_page).masked_fill(pages == 0, page)
        _check_range("last_page", last, 0, page, "the tokens of a page")
        keys = (pages - 1) * page + last
    else:
        assert call.lengths is not None
        keys = _fetch(call.lengths)
        _check_range("lengths", keys, 0, pages * page, "what 'page_table' holds")

    # Entries past the end, or left of every query's window, may hold anything.
    first = (keys - queries - call.left).clamp(min=0) * (call.left >= 0) // page
    used = torch.zeros_like(table, dtype=torch.bool)
    for begin, end in torch.stack([starts + first, starts + (keys + page - 1) // page], 1).tolist():
        used.view(-1)[begin:end] = True
    _check_range("page_table", table * used, 0, (len(call.k) - 1) * used, "the pages of 'k'")
    return keys


def _count_keys(call: Call, queries: Tensor) -> Tensor:
    if call.page_table is not None:
        return _check_pages(call, _fetch(call.page_table).contiguous(), queries)
    if call.k_starts is not None:
        return _check_starts("k_starts", call.k_starts, len(call.k), "k")
    if call.rows is not None:
        _check_range("rows", _fetch(call.rows), 0, len(call.k) - 1, "the rows of 'k'")
    capacity = call.k.shape[1]
    keys = torch.full_like(queries, capacity) if call.lengths is None else _fetch(call.lengths)
    _check_range("lengths", keys, 0, capacity, "the tokens of a row of 'k'")
    if call.left_padding is None:
        return keys
    _check_range("left_padding", _fetch(call.left_padding), 0, keys, "the length")
    return keys - _fetch(call.left_padding)


def _check_extents(name: str, tensor: Tensor | None, rows: Tensor, columns: Tensor) -> None:
    if tensor is None:
        return
    needed = [int(rows.max()), int(columns.max())]
    extents = [1, 1, *tensor.shape][-2:]
    if any(1 != extent < least for extent, least in zip(extents, needed, strict=True)):
        refuse(name, f"last dimensions of at least {needed}", extents)


def check_contents(call: Call) -> None:
    """The call's shapes and types are known to be right."""
    queries = _count_queries(call)
    keys = _count_keys(call, queries)
    if call.kv_head_map is not None:
        heads = call.k.shape[1 if call.k_starts is not None else 2]
        _check_range("kv_head_map", _fetch(call.kv_head_map), 0, heads - 1, "the heads of 'k'")
    if len(queries) == 0:
        return
    _check_extents("mask", call.mask, queries, keys)
    _check_extents("bias", call.bias, queries, keys)
    _check_extents("tree_mask", call.tree_mask, queries, queries)
    _check_extents("tree_bias", call.tree_bias, queries, queries)
    if call.block_mask is not None:
        blocks = (-(-keys // size) for size in (call.block_rows, call.block_columns))
        _check_extents("block_mask", call.block_mask, *blocks)
    if call.bit_mask is not None and call.bit_mask_starts is not None:
        room = _check_starts(
            "bit_mask_starts", call.bit_mask_starts, len(call.bit_mask), "bit_mask"
        )
        least = (queries * keys + 7) // 8
        _check_range("bit_mask_starts", room, least, len(call.bit_mask), "bytes up to the next one")
