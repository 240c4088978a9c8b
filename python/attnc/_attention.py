"""The one call that every attention interface comes down to."""

from torch import Tensor

from attnc import _ops
from attnc._mods import NO_MODS, record_mods
from attnc._operands import as_factor
from attnc._replay import replayed
from attnc._trace import MaskMod, ScoreMod, Traced


@replayed()
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor | None = None,
    *,
    scale: float | None = None,
    out: Tensor | None = None,
    lse: Tensor | None = None,
    q_starts: Tensor | None = None,
    max_queries: int | Tensor | None = None,
    lengths: Tensor | None = None,
    page_table: Tensor | None = None,
    page_starts: Tensor | None = None,
    last_page: Tensor | None = None,
    k_starts: Tensor | None = None,
    rows: Tensor | None = None,
    left_padding: Tensor | None = None,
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
            decoding, speculative or not, faster, and changes no result. A tensor is ignored.

    Keys and values, of the result's type, FP8 or int8, are laid out in one of four ways:
        Paged: k and v are [pages, page, Hk, D], `page_table` [B, most pages] and `lengths` [B].
            Permute other layouts to that shape; a pool may also be [pages, page, Hk, D / x, x].
        CSR: the same pools; sequence b has pages page_table[page_starts[b] : page_starts[b + 1]],
            and either `lengths` or `last_page` [B], the tokens in its last page.
        Ragged: k and v are [tokens, Hk, D], divided by `k_starts` [B + 1].
        Batched: k and v are [rows, tokens, Hk, D]; sequence b is k[rows[b], left_padding[b] :
            lengths[b]]. Each of the three is optional.
        v_head_size: instead of v, the values are this many leading columns of k, as in MLA.
        kv_head_map: [H], the KV head of each query head; by default h // (H / Hk).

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
    causal_each = None
    if causal is not True and causal is not False and isinstance(causal, Tensor):
        causal, causal_each = False, causal
    if max_queries is not None and isinstance(max_queries, Tensor):
        # To read this hint would synchronise.
        max_queries = None
    if q_scale is not None or k_scale is not None or v_scale is not None:
        q_scale = as_factor(q_scale, q)
        k_scale, v_scale = as_factor(k_scale, q), as_factor(v_scale, q)
    mods = NO_MODS
    if score_mod is not None or mask_mod is not None:
        mods = record_mods(score_mod, mask_mod, q)

    # The fields of `Call`, which would itself take a microsecond to make.
    call = (
        q, k, v, out, lse, scale, q_starts, max_queries,
        lengths, page_table, page_starts, last_page, k_starts, rows, left_padding,
        v_head_size, kv_head_map, q_scale, k_scale, v_scale, k_token_scales, v_token_scales,
        causal, causal_each, left, right, chunk, mask, tree_mask, bit_mask, bit_mask_starts,
        block_mask, block_rows, block_columns, softcap, alibi_slopes, bias, tree_bias, sinks,
        invariant, partial_out, partial_max, partial_sum, partition_size,
    )  # fmt: skip
    return _ops.run(call, mods)


def _pair(name: str, value: tuple[int, int]) -> tuple[int, int]:
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        raise TypeError(f"argument '{name}': expected two integers, but got {value!r}")
    return value
