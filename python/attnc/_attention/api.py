"""The one call that every attention interface comes down to."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from attnc._attention.mods import record_mods, trace_for_one_call
from attnc._attention.op import Call, attention_op
from attnc._launch.operands import as_factor
from attnc._launch.records import get_key
from attnc._launch.replay import replayed
from attnc._mods.trace import MaskMod, ScoreMod, Traced
from attnc.records import Record


def _simplify(args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Traces the mods that are functions, and makes tensors of the scales that are numbers."""
    q, simpler = args[0] if args else kwargs.get("q"), dict[str, Any]()
    for name, value in kwargs.items():
        if name in ("score_mod", "mask_mod") and callable(value):
            simpler[name] = trace_for_one_call(name.removesuffix("_mod"), value, q)
        elif name in ("q_scale", "k_scale", "v_scale") and isinstance(value, (int, float)):
            simpler[name] = as_factor(value, q)
    return simpler


@replayed(simplify=_simplify)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor | None = None,
    *,
    scale: float | None = None,
    out: Tensor | None = None,
    lse: Tensor | None = None,
    key_lse: Tensor | None = None,
    key_max: Tensor | None = None,
    q_starts: Tensor | None = None,
    max_queries: int | Tensor | None = None,
    lengths: Tensor | None = None,
    page_table: Tensor | None = None,
    page_starts: Tensor | None = None,
    last_page: Tensor | None = None,
    prefixes: Tensor | None = None,
    k_starts: Tensor | None = None,
    rows: Tensor | None = None,
    left_padding: Tensor | None = None,
    indices: Tensor | None = None,
    slots: Tensor | None = None,
    counts: Tensor | None = None,
    granule: int = 1,
    skip_outside: bool = False,
    record: Record | None = None,
    v_record: Record | None = None,
    extra_k: Tensor | None = None,
    extra_slots: Tensor | None = None,
    extra_counts: Tensor | None = None,
    extra_record: Record | None = None,
    v_head_size: int | None = None,
    kv_head_map: Tensor | None = None,
    q_scale: Tensor | float | None = None,
    k_scale: Tensor | float | None = None,
    v_scale: Tensor | float | None = None,
    k_token_scales: Tensor | None = None,
    v_token_scales: Tensor | None = None,
    causal: bool | Tensor = False,
    window: tuple[int, int] | None = None,
    chunk: int | None = None,
    mask: Tensor | None = None,
    tree_mask: Tensor | None = None,
    bit_mask: Tensor | None = None,
    bit_mask_starts: Tensor | None = None,
    block_mask: Tensor | None = None,
    block_size: tuple[int, int] = (128, 128),
    mask_mod: MaskMod | Traced | None = None,
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    bias: Tensor | None = None,
    tree_bias: Tensor | None = None,
    score_mod: ScoreMod | Traced | None = None,
    sinks: Tensor | None = None,
    invariant: bool = False,
    partial_out: Tensor | None = None,
    partial_max: Tensor | None = None,
    partial_sum: Tensor | None = None,
    partition_size: int = 512,
) -> Tensor:
    """Computes softmax(scale * q . k) v on a CUDA device or the CPU, and returns `out`.

    There are B sequences, H query heads, Hk KV heads, and D elements in a head. Tensors may have
    any strides. Integers are int32; int64 costs a copy. Of a sequence's Sq queries and Sk keys,
    query i is at position i + Sk - Sq. A query that sees no key gives zeros, and an LSE of -inf.
    An index outside its buffer, or a mask that is too short, raises ArgumentError on the CPU. On a
    GPU it makes the affected rows NaN.

    Queries, in float16, bfloat16, float32 or FP8:
        q: [B, H, D] for one query each, [B, Sq, H, D], or [T, H, D] with `q_starts`.
        q_starts: [B + 1]; sequence b has rows q_starts[b] to q_starts[b + 1] - 1. Rows of no
            sequence are not written.
        max_queries: with `q_starts`, a hint that no sequence has more queries. It makes
            decoding, speculative or not, faster. Any number is right; a tensor is ignored.

    Keys and values, of the result's type, FP8 or int8, are laid out in one of four ways:
        Paged: k and v are [pages, page, Hk, D], `page_table` [B, most pages] and `lengths` [B].
            Permute other layouts to that shape; a pool may also be [pages, page, Hk, D / x, x].
        CSR: the same pools; sequence b has pages page_table[page_starts[b] : page_starts[b + 1]],
            and either `lengths` or `last_page` [B], the tokens in its last page.
        Ragged: k and v are [tokens, Hk, D], divided by `k_starts` [B + 1].
        Batched: k and v are [rows, tokens, Hk, D]; sequence b is k[rows[b], left_padding[b] :
            lengths[b]]. Each of the three is optional.
        prefixes: with paged keys, from `plan_prefixes`; decodes then read shared pages once.
        v_head_size: instead of v, the values are this many leading columns of k, as in MLA.
        kv_head_map: [H], the KV head of each query head; by default h // (H / Hk).
        record: the last dimension of k and of v is the bytes of such a record, as in NVFP4.
        v_record: that of v, if it is another.

    In sparse attention, each query sees only the keys that it lists:
        indices: positions in its sequence, [T, K] or for each KV head [T, Hk, K], where T stands
            for the dimensions of q before its heads. -1 is skipped.
        slots: instead, places in a pool k [pages, page, Hk, D]: page * its size + offset. They
            have no positions, and so take no table, lengths, mask, bias or mod.
        counts: the entries that are read, for each token; or [B], if `q` is [B, Sq, H, D].
        granule: entry i stands for the keys from i * granule up to (i + 1) * granule; up to 128.
        skip_outside: an entry that stands for no key is skipped, and is no error.
        extra_k, extra_slots, extra_counts, extra_record: with `slots` and `v_head_size`, a second
            pool and its lists, under the same softmax.

    Scales; a value is what is stored times its scale:
        scale: of the scores; by default D ** -0.5.
        q_scale, k_scale, v_scale: a number, or a tensor that broadcasts to [B, Hk].
        k_token_scales, v_token_scales: float32, shaped like k without D.

    A key is visible if all of these allow it:
        causal: kpos <= qpos; a bool, or a tensor [B] of them.
        window: (left, right) for qpos - left <= kpos <= qpos + right; negative for no bound.
        chunk: qpos // chunk == kpos // chunk.
        mask: bool, broadcasts to [B, H, Sq, Sk].
        tree_mask: bool, broadcasts to [B, Sq, Sq]; covers the last Sq keys, and allows the rest.
        bit_mask: uint8; from byte bit_mask_starts[b] on, a sequence's [Sq, Sk] bits, lowest first.
        block_mask: bool, read at [b, h, qpos // block_size[0], kpos // block_size[1]].
        mask_mod: (b, h, qpos, kpos) -> bool, in FlexAttention's style.

    A score is changed by these, in order:
        softcap: softcap * tanh(score / softcap); 0 for none.
        alibi_slopes: [H] or [B, H]; subtracts slope * |qpos - kpos|.
        bias, tree_bias: added; shaped like `mask` and `tree_mask`.
        score_mod: (score, b, h, qpos, kpos) -> score, in FlexAttention's style.
        sinks: [H], one more score for each head, which has no value.

    Results:
        out: shaped like q, with the values' head size. For FP8 queries, bfloat16 or float16.
            It may overlap an input, which is then copied first.
        lse: float32, shaped like q without D; receives the natural log-sum-exp of the scores.
        key_lse, key_max: the same shape; as in FlashMLA, receive the log-sum-exp and the greatest
            of the scores without the sink. For a query that sees no key, +inf and -inf.
        partial_out, partial_max, partial_sum: [T, H, P, D], [T, H, P] and [T, H, P]; receive the
            output, the greatest score and the sum of exp(score - that) of each `partition_size`
            keys, as in vLLM's paged_attention_v2.
        invariant: a sequence gives the same bits alone and in any batch, among calls that all
            have `q_starts`, or all lack it.

    Types, head counts and sizes, the layout and the set of arguments given select a kernel, which
    `attnc.kernels` provides. Lengths, the batch size and the values of numbers do not.
    """
    left, right = (-1, -1) if window is None else _pair("window", window)
    block_rows, block_columns = (0, 0) if block_mask is None else _pair("block_size", block_size)
    call = Call(
        q=q, k=k, v=v, out=out, lse=lse, scale=scale, q_starts=q_starts,
        # To read this hint from a tensor would synchronise.
        max_queries=None if isinstance(max_queries, Tensor) else max_queries,
        lengths=lengths, page_table=page_table, page_starts=page_starts, last_page=last_page,
        prefixes=prefixes, k_starts=k_starts, rows=rows, left_padding=left_padding,
        indices=indices, slots=slots, counts=counts, granule=granule,
        skip_outside=bool(skip_outside), record=get_key("record", record),
        v_record=get_key("v_record", v_record),
        extra_k=extra_k, extra_slots=extra_slots, extra_counts=extra_counts,
        extra_record=get_key("extra_record", extra_record), key_lse=key_lse, key_max=key_max,
        v_head_size=v_head_size, kv_head_map=kv_head_map,
        q_scale=as_factor(q_scale, q), k_scale=as_factor(k_scale, q), v_scale=as_factor(v_scale, q),
        k_token_scales=k_token_scales, v_token_scales=v_token_scales,
        causal=False if isinstance(causal, Tensor) else causal,
        causal_each=causal if isinstance(causal, Tensor) else None,
        left=left, right=right, chunk=chunk, mask=mask, tree_mask=tree_mask,
        bit_mask=bit_mask, bit_mask_starts=bit_mask_starts,
        block_mask=block_mask, block_rows=block_rows, block_columns=block_columns,
        softcap=softcap, alibi_slopes=alibi_slopes, bias=bias, tree_bias=tree_bias, sinks=sinks,
        invariant=bool(invariant), partial_out=partial_out, partial_max=partial_max,
        partial_sum=partial_sum, partition_size=partition_size,
    )  # fmt: skip
    made: Tensor = attention_op(*call, *record_mods(score_mod, mask_mod, q))
    return made if out is None else out


def _pair(name: str, value: tuple[int, int]) -> tuple[int, int]:
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        raise TypeError(f"argument '{name}': expected two integers, but got {value!r}")
    return value
