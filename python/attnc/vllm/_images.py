"""Lets the tokens of an image see each other.

A query sees one interval of keys, but the compiler skips tiles only by bounds that are linear
within a sequence. So the queries are cut into pieces where an end of that interval changes its
rule, and each piece becomes a sequence over all the keys of its request.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnc._adapters.shards import Shard
from attnc._mods.trace import MaskMod
from attnc.vllm._batch import FAR, Batch, Request


class _Edge(NamedTuple):
    """One end of what a query sees: no further from it than `reach`, and not past `limit`."""

    reach: int
    limit: int


def find_images(
    ranges: Mapping[int, Sequence[tuple[int, int]]], starts: Sequence[int], lengths: Sequence[int]
) -> list[Request] | None:
    """None unless a query is in one of its sequence's `ranges`, which are inclusive."""
    requests = []
    for index, (start, stop) in enumerate(itertools.pairwise(starts)):
        end = lengths[index]
        begin = end - (stop - start)
        images = [
            range(first, last + 1)
            for first, last in ranges.get(index, ())
            if first < last and max(first, begin) < min(last + 1, end)
        ]
        requests.append(Request(range(start, stop), begin, images))
    return requests if any(request.images for request in requests) else None


def _cut(request: Request, reach: int) -> Iterator[tuple[int, range | None]]:
    """The first position of each piece, and its image."""
    positions = range(request.first_position, request.first_position + len(request.rows))
    cuts = {positions.start}
    for image in request.images:
        # In a long image, a query's window may hold either end or neither.
        inner = (image.start + reach + 1, image[-1] - reach)
        cuts |= {image.start, image.stop, *(cut for cut in inner if cut in image)}
    for cut in sorted(cut for cut in cuts if cut in positions):
        yield cut, next((image for image in request.images if cut in image), None)


def _begin(position: int, image: range | None, reach: int) -> _Edge:
    if image and image.start < position - reach:
        return _Edge(FAR, image.start)
    return _Edge(reach, 0)


def _end(position: int, image: range | None, reach: int) -> _Edge:
    if image and image[-1] > position + reach:
        return _Edge(FAR, image[-1])
    return _Edge(reach, FAR)


def _tabulate(requests: Sequence[Request], reach: int, is_clamped: bool) -> list[list[int]]:
    """A row for each piece, and then one for where the last ends."""
    table = []
    for index, request in enumerate(requests):
        pieces = list(_cut(request, reach))
        end = request.first_position + len(request.rows)
        for (position, image), (stop, _) in itertools.pairwise([*pieces, (end, None)]):
            row = request.rows.start + position - request.first_position
            begin = _begin(position, None if is_clamped else image, reach)
            ends = (*_end(position, image, 0), *_end(position, image, reach))
            table.append([row, index, end - stop, *begin, *ends])
    return [*table, [requests[-1].rows.stop] * len(table[0])]


def _upload(table: list[list[int]], device: torch.device) -> Tensor:
    columns = list(zip(*table, strict=True))
    pinned = torch.tensor(columns, dtype=torch.int32, device="cpu", pin_memory=device.type != "cpu")
    return pinned.to(device, non_blocking=True)


def cut_at_images(
    batch: Batch, requests: Sequence[Request], reach: int, is_clamped: bool
) -> tuple[Batch, MaskMod]:
    """The pieces, and a mask that stands for causality, the window and the images together.

    The window is `reach` keys to either side. If `is_clamped`, it also hides an image's own keys
    on the left. The pieces' shard tells where their queries are, even if there is one rank.
    """
    table = _tabulate(requests, reach, is_clamped)
    columns = _upload(table, batch.seq_lens.device)
    owners, later, behind, first = columns[1:5, :-1]
    if_causal, otherwise = columns[5:7, :-1], columns[7:, :-1]
    if isinstance(batch.causal, Tensor):
        ahead, last = torch.where(batch.causal[owners].bool(), if_causal, otherwise)
    else:
        ahead, last = if_causal if batch.causal else otherwise

    whole = batch.shard or Shard(0, 1, 1, batch.seq_lens)
    # For a request that decodes, the host has only a bound on the length.
    shard = whole._replace(total_lengths=whole.total_lengths[owners] - later)
    lengths, reference = batch.seq_lens[owners], batch.reference
    pieces = replace(
        batch,
        query_start_loc=columns[0],
        seq_lens=lengths,
        block_table=batch.block_table[owners],
        max_query_len=max(after[0] - row[0] for row, after in itertools.pairwise(table)),
        shard=shard,
        reference=reference and reference._replace(prefix_lens=reference.prefix_lens[owners]),
    )

    def mask(seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
        query = shard.of_query(seq, qpos, lengths)
        visible = shard.is_from(kpos, query - behind[seq]) & shard.is_from(kpos, first[seq])
        return visible & shard.is_up_to(kpos, query + ahead[seq]) & shard.is_up_to(kpos, last[seq])

    return pieces, mask
