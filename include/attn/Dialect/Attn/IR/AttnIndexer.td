//===- AttnIndexer.td - The scores that choose sparse keys -*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_ATTNINDEXER_TD
#define ATTN_DIALECT_ATTN_IR_ATTNINDEXER_TD

include "attn/Dialect/Attn/IR/AttnViews.td"

def Attn_IndexerLogitsOp : Attn_Op<"indexer_logits", [AttrSizedOperandSegments]> {
  let summary = "Scores each key for each query, so that the best can be listed";
  let description = [{
    The keys have one head, and each sequence owns equally many query tokens.
    For token `t`, and each key `j` from `begins[t]` up to `ends[t]`:

        out[t, j] = sum over h of weights[t, h] * max(q[t, h] . K[j], 0)

    By default `begins[t]` is 0, and `ends[t]` is the token's position plus one.
    With `packed`, key `j` goes to column `j - begins[t]`. No other column is written.
    A range that leaves its sequence or its row of `out` gives NaN in the part that
    does not, and a bad page gives NaN for its keys.

    Products are exact, and sums in `f32`; but on sm_90a a prompt may take
    [FP8 products](../formats.md#fp8-products). A key's scale multiplies the whole sum,
    so it should be positive.

    ```mlir
    attn.indexer_logits %q, %k weights(%w : memref<?x64xf32>) ends(%ends)
        into %logits : memref<?x64x128xf8E4M3FN>, !kv -> memref<?x?xf32>
    ```
  }];
  let arguments = (ins
    UnitAttr:$packed,
    Arg<Attn_Buffer<[F16, BF16, F8E4M3FN, F8E5M2], 3>, "[tokens, heads, dim]",
        [MemRead]>:$query,
    Attn_KVType:$keys,
    Arg<Attn_Buffer<[F32], 2>, "[tokens, heads]", [MemRead]>:$weights,
    Arg<Optional<Attn_IntList>, "[tokens]", [MemRead]>:$begins,
    Arg<Optional<Attn_IntList>, "[tokens]", [MemRead]>:$ends,
    Arg<Attn_Buffer<[F32], 2>, "[tokens, keys]", [MemWrite]>:$out);
  let assemblyFormat = [{
    (`packed` $packed^)? $query `,` $keys `weights` `(` $weights `:` type($weights) `)`
    (`begins` `(` $begins^ `)`)? (`ends` `(` $ends^ `)`)? `into` $out attr-dict
    `:` type($query) `,` qualified(type($keys)) `->` type($out)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The 16-bit type in which queries are multiplied by keys.
    Type getProductType();
  }];
}

#endif // ATTN_DIALECT_ATTN_IR_ATTNINDEXER_TD
