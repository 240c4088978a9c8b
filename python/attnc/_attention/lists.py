"""Binds the arguments with which each query lists its keys."""

from typing import Any

from torch import Tensor

from attnc._attention.variant import KeyList
from attnc._launch.operands import INTEGERS, Operands, refuse

# What these need of positions or sequences, a pool of slots does not have.
_POSITIONAL = (
    *("page_table", "page_starts", "last_page", "k_starts", "lengths", "rows", "left_padding"),
    *("q_starts", "causal_each", "chunk", "mask", "tree_mask", "bit_mask", "block_mask"),
    *("alibi_slopes", "bias", "tree_bias", "score_mod", "mask_mod"),
)
_MOST_GRANULE = 128


def check_arguments(operands: Operands) -> None:
    """Refuses those that do not go with the lists given."""
    values = operands.values
    if operands.has("slots"):
        reason = "with 'slots', which have no positions"
        operands.forbid(reason, "indices", *filter(values.__contains__, _POSITIONAL))
        if values["causal"]:
            refuse("causal", f"False {reason}", True)
        if (window := (values["left"], values["right"])) != (-1, -1):
            refuse("window", f"(-1, -1) {reason}", window)
    else:
        operands.forbid("without 'slots'", "extra_k")
    if not operands.has("extra_k"):
        operands.forbid("without 'extra_k'", "extra_slots", "extra_counts", "extra_record")
    if operands.has("slots") or operands.has("indices"):
        operands.forbid("with a list of keys", "partial_out")
        return
    operands.forbid("without 'indices' or 'slots'", "counts")
    for name, usual in (("granule", 1), ("skip_outside", False)):
        if values[name] != usual:
            refuse(name, f"{usual} without 'indices' or 'slots'", values[name])


def bind_list(
    operands: Operands, name: str, counts: str, rows: list[int], kv_heads: int
) -> KeyList:
    """`rows` are the dimensions of the queries' tokens."""
    entries = operands.cast(name, INTEGERS)
    if entries.ndim == len(rows) + 1:
        operands.check(name, (), [*rows, None])
        entries = operands.convert(name, lambda lists: lists.unsqueeze(-2))
    is_shared = entries.shape[-2:-1] == (1,)
    operands.check(name, (), [*rows, 1 if is_shared else kv_heads, None])
    operands.token_rows(name, batched=len(rows) == 2, heads=False, written=False)
    if operands.has(counts):
        has_each = operands.check(counts).ndim == len(rows)
        operands.cast(counts, INTEGERS, rows if has_each else rows[:1])
        operands.convert(counts, lambda numbers: numbers.flatten().contiguous())
    return KeyList(
        name=name,
        counts=counts if operands.has(counts) else None,
        is_shared=is_shared,
        granule=operands.integer("granule", 1, _MOST_GRANULE),
        skips_outside=bool(operands.values["skip_outside"]),
    )


def check_list(call: dict[str, Any], name: str, counts: str, keys: Tensor) -> None:
    """`keys` has the number that each token's sequence has, or -1 if the token has none."""
    tokens = call["q"].shape[:-2]
    entries = call[name].cpu().long()
    entries = entries.unsqueeze(-2) if entries.ndim == len(tokens) + 1 else entries
    keys, width = keys.view(*tokens, 1, 1), entries.shape[-1]
    is_read = keys >= 0
    if call[counts] is not None:
        used = call[counts].cpu().long()
        used = used.view(*used.shape, *[1] * (keys.ndim - used.ndim)).expand_as(keys)
        if (wrong := is_read & ((used < 0) | (used > width))).any():
            expected = f"a value from 0 to {width} (the entries of '{name}')"
            refuse(counts, expected, int(used[wrong][0]))
        is_read = is_read & (entries.new_ones(width).cumsum(0) <= used)
    ends = -(-keys // call["granule"])
    wrong = is_read & ((entries < -1) | (entries >= ends))
    if wrong.any() and not call["skip_outside"]:
        at = tuple(wrong.nonzero()[0].tolist())
        last = int(ends.expand_as(entries)[at]) - 1
        place = list(at) if call[name].ndim == len(at) else [*at[:-2], at[-1]]
        refuse(
            name,
            f"a value from -1 to {last} (the keys that there are) at {place}",
            int(entries[at]),
        )
