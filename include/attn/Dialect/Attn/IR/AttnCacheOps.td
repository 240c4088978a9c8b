//===- AttnCacheOps.td - Ops that maintain a cache ---------*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_ATTNCACHEOPS_TD
#define ATTN_DIALECT_ATTN_IR_ATTNCACHEOPS_TD

include "attn/Dialect/Attn/IR/AttnViews.td"

def Attn_PositionsType : TypeDef<Attn_Dialect, "Positions"> {
  let mnemonic = "positions";
  let summary = "A position for each new token";
}

def Attn_RotationType : TypeDef<Attn_Dialect, "Rotation"> {
  let mnemonic = "rotation";
  let summary = "The rotary embedding of each new token";
}

defvar Attn_Floats = [F16, BF16, F32];

class Attn_Tokens<MemoryEffect effect>
    : Arg<Attn_Buffer<Attn_Floats, 3>, "[tokens, heads, dim]", [effect]>;

//===----------------------------------------------------------------------===//
// Positions
//===----------------------------------------------------------------------===//

def Attn_ListedPositionsOp : Attn_Op<"listed_positions", [Pure]> {
  let summary = "Takes each token's position from a list";
  let description = [{
    Token `t` is at `list[t]`. In a cache that is a slot, counted through all
    pages: `cache[list[t] / page, list[t] % page]`.

    ```mlir
    %at = attn.listed_positions %slots : memref<?xi64>
    ```
  }];
  let arguments = (ins Attn_Buffer<[I32, I64], 1>:$list);
  let results = (outs Attn_PositionsType:$result);
  let assemblyFormat = "$list attr-dict `:` type($list)";
  let hasVerifier = 1;
}

def Attn_NextPositionsOp : Attn_Op<"next_positions",
                                   [Pure, AttrSizedOperandSegments]> {
  let summary = "Puts each sequence's new tokens after those that it has";
  let description = [{
    New token `i` of sequence `s` is at `p = lengths[s] + i`, or with `fixed` at
    `p = lengths[s]`. The sequence owns tokens `starts[s]` to
    `starts[s + 1] - 1`; without `starts`, all own equally many. A token has no
    position if no sequence owns it, or if the length is negative.

    | Clause | Place in a cache |
    |---|---|
    | `table` | `cache[table[s, p / page], p % page]` |
    | `rows` | `cache[rows[s], p]` |
    | neither | `cache[s, p]` |

    ```mlir
    %at = attn.next_positions %lengths table(%table : memref<?x?xi32>)
    ```
  }];
  let arguments = (ins UnitAttr:$fixed, Attn_IntList:$lengths,
                       Optional<Attn_IntList>:$starts,
                       Optional<Attn_Buffer<[I32], 2>>:$table,
                       Optional<Attn_IntList>:$rows);
  let results = (outs Attn_PositionsType:$result);
  let assemblyFormat = [{
    (`fixed` $fixed^)? $lengths (`starts` `(` $starts^ `)`)?
    (`table` `(` $table^ `:` type($table) `)`)? (`rows` `(` $rows^ `)`)? attr-dict
  }];
  let hasVerifier = 1;
}

def Attn_RotaryOp : Attn_Op<"rotary", [Pure, AllTypesMatch<["cos", "sin"]>]> {
  let summary = "Describes a rotary position embedding";
  let description = [{
    The tables are `[positions, n]`. In a token at position `p`, pair `j` of the
    first `2 * n` elements of each head becomes

        (x * cos[p, j] - y * sin[p, j],  y * cos[p, j] + x * sin[p, j])

    where `(x, y)` are elements `j` and `n + j`, or with `interleaved`, `2 * j`
    and `2 * j + 1`. A position outside the tables or a negative length gives
    NaN there, and a token that no sequence owns gets zeros.

    ```mlir
    %rotation = attn.rotary %cos, %sin at %positions : memref<?x64xf32>
    ```
  }];
  let arguments = (ins UnitAttr:$interleaved, Attn_Buffer<Attn_Floats, 2>:$cos,
                       Attn_Buffer<Attn_Floats, 2>:$sin,
                       Attn_PositionsType:$positions);
  let results = (outs Attn_RotationType:$result);
  let assemblyFormat = [{
    (`interleaved` $interleaved^)? $cos `,` $sin `at` $positions attr-dict
    `:` type($cos)
  }];
  let extraClassDeclaration = [{
    int64_t getPairs() { return getCos().getType().getDimSize(1); }
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// New tokens
//===----------------------------------------------------------------------===//

def Attn_CacheWriteOp : Attn_Op<"cache_write", [AttrSizedOperandSegments]> {
  let summary = "Stores new tokens in a cache";
  let description = [{
    The cache is any pool that `attn.paged_kv` can view. Its page size may be
    `?`, so an unpaged cache is a pool whose pages are its rows. A token is
    skipped if it has no position, or if its place lies outside the cache or the
    page table. Tokens with one place overwrite each other in no fixed order.

    Two sources are laid side by side, as MLA's latent and rotary parts are.
    `rotary` applies to the last source, which must then have 16 or 32 bits.

    An 8-bit cache holds `x / scale`, rounded to nearest even and saturated.

    | Clause | Scale |
    |---|---|
    | none | 1 |
    | `scales` | Given, in the shape `[]`, `[heads]` or, with `attn.next_positions`, `[sequences, heads]` |
    | `token_scales` | Computed for each token and head, so that its largest finite element becomes the type's largest, and written to this `[pages, page, heads]` buffer |

    Neighbouring writes at the same positions share one kernel.

    ```mlir
    attn.cache_write %key rotary(%rotation) into %k_pool[%at]
        token_scales(%k_scales : memref<?x16x8xf32>)
        : memref<?x8x128xbf16> -> memref<?x16x8x128xi8>
    ```
  }];
  let arguments = (ins
    Arg<Variadic<Attn_Buffer<Attn_CacheElements, 3>>, "[tokens, heads, dim]",
        [MemRead]>:$sources,
    Optional<Attn_RotationType>:$rotation,
    Arg<Attn_Pool, "[pages, page, heads, dim]", [MemWrite]>:$cache,
    Attn_PositionsType:$positions,
    Arg<Optional<MemRefRankOf<[F32], [0, 1, 2]>>, "", [MemRead]>:$scales,
    Arg<Optional<Attn_Buffer<[F32], 3>>, "[pages, page, heads]",
        [MemWrite]>:$tokenScales);
  let assemblyFormat = [{
    $sources (`rotary` `(` $rotation^ `)`)? `into` $cache `[` $positions `]`
    (`scales` `(` $scales^ `:` type($scales) `)`)?
    (`token_scales` `(` $tokenScales^ `:` type($tokenScales) `)`)?
    attr-dict `:` type($sources) `->` type($cache)
  }];
  let hasVerifier = 1;
}

class Attn_Records<MemoryEffect effect> {
  dag arguments = (ins
    Arg<Attn_Buffer<[I8], 4>, "[pages, page, heads, bytes]", [effect]>:$cache,
    Attn_PositionsType:$positions, Attn_RecordAttr:$record,
    Arg<Optional<Attn_Buffer<[I8], 4>>, "", [effect]>:$tail);
}
defvar Attn_RecordsFormat =
    !strconcat("$cache `[` $positions `]` `record` `(` qualified($record) `)`", Attn_TailFormat);

def Attn_WriteRecordsOp : Attn_Op<"write_records", [AttrSizedOperandSegments]> {
  let summary = "Stores new tokens in a cache of records";
  let description = [{
    Places and sources are those of `attn.cache_write`, and no field spans both
    sources. A group's scale makes its largest element the largest code; a
    scale of 8 bits is rounded up. Codes round to nearest even and saturate. An element
    that is not finite makes its group NaN. With `scales`, of the shape `[]` or
    `[heads]`, the sources are divided by them first.

    ```mlir
    attn.write_records %latent, %rotary into %bytes[%at] record(#attn.record<
        <512 of f8E4M3FN at 0 times <4 of f32 at 512>>, <64 of bf16 at 528>>)
        : memref<?x1x512xbf16>, memref<?x1x64xbf16> -> memref<?x?x1x656xi8>
    ```
  }];
  let arguments = !con(
    (ins Arg<Variadic<Attn_Buffer<Attn_Floats, 3>>, "[tokens, heads, dim]",
             [MemRead]>:$sources),
    Attn_Records<MemWrite>.arguments,
    (ins Arg<Optional<MemRefRankOf<[F32], [0, 1]>>, "", [MemRead]>:$scales));
  let assemblyFormat = !strconcat("$sources `into`", Attn_RecordsFormat,
      "(`scales` `(` $scales^ `:` type($scales) `)`)?",
      "attr-dict `:` type($sources) `->` type($cache)");
  let hasVerifier = 1;
}

def Attn_ReadRecordsOp : Attn_Op<"read_records"> {
  let summary = "Gathers tokens from a cache of records";
  let description = [{
    Token `t` of `out` gets the values at its place. One without a position gets
    zeros, and one whose place is outside the cache or the page table gets NaN.

    ```mlir
    attn.read_records %bytes[%at] record(#attn.record<<512 of bf16 at 0>>) into %out
        : memref<?x?x1x1024xi8> -> memref<?x1x512xbf16>
    ```
  }];
  let arguments = !con(Attn_Records<MemRead>.arguments,
                       (ins Attn_Tokens<MemWrite>:$out));
  let assemblyFormat = Attn_RecordsFormat #
      "`into` $out attr-dict `:` type($cache) `->` type($out)";
  let hasVerifier = 1;
}

def Attn_RotateOp : Attn_Op<"rotate"> {
  let summary = "Applies a rotary embedding, as to queries";
  let description = [{
    ```mlir
    attn.rotate %q rotary(%rotation) into %out : !tokens -> !tokens
    ```
  }];
  let arguments = (ins Attn_Tokens<MemRead>:$input,
                       Attn_RotationType:$rotation,
                       Attn_Tokens<MemWrite>:$out);
  let assemblyFormat = [{
    $input `rotary` `(` $rotation `)` `into` $out attr-dict
    `:` type($input) `->` type($out)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Blocks and states
//===----------------------------------------------------------------------===//

def Attn_CopyBlocksOp : Attn_Op<"copy_blocks", [AttrSizedOperandSegments]> {
  let summary = "Copies blocks of some buffers, such as a cache and its scales";
  let description = [{
    For each row `(from, to)` of `pairs`, and each source and its destination:

        destination[to] = source[from]

    All pairs copy as if at once, so a source may be its own destination, and a
    block may be both read and written. Of several pairs with one `to`, the last
    counts. A pair with a negative number or a `to` outside its buffer is
    skipped, and a `from` outside its buffer gives NaN.

    Extents after the first are static. Unless the elements are `f32`, the last
    dimension is contiguous and a multiple of 8.

    ```mlir
    attn.copy_blocks %pool, %scales into %pool, %scales
        pairs(%pairs : memref<?x2xi64>) : !pool, !scales -> !pool, !scales
    ```
  }];
  let arguments = (ins
    Arg<Variadic<MemRefOf<Attn_CacheElements>>, "[blocks, ...]", [MemRead]>:$sources,
    Arg<Variadic<MemRefOf<Attn_CacheElements>>, "[blocks, ...]", [MemWrite]>:$destinations,
    Arg<Attn_Buffer<[I32, I64], 2>, "[pairs, 2]", [MemRead]>:$pairs);
  let assemblyFormat = [{
    $sources `into` $destinations `pairs` `(` $pairs `:` type($pairs) `)`
    attr-dict `:` type($sources) `->` type($destinations)
  }];
  let hasVerifier = 1;
}

def Attn_MergeStatesOp : Attn_Op<"merge_states"> {
  let summary = "Combines attention over two disjoint sets of keys";
  let description = [{
    `attn.merge` for two results in buffers of their own:

        lse = log(exp(left_lse) + exp(right_lse))
        out = exp(left_lse - lse) * left + exp(right_lse - lse) * right

    A side whose LSE is infinite, of either sign, is empty, and its values are
    ignored. The results may replace either side.

    ```mlir
    attn.merge_states %a lse(%a_lse : !lse), %b lse(%b_lse : !lse) into %out
        : !tokens, !tokens -> !tokens
    ```
  }];
  let arguments = (ins
    Attn_Tokens<MemRead>:$left,
    Arg<Attn_Buffer<[F32], 2>, "[tokens, heads]", [MemRead]>:$leftLse,
    Attn_Tokens<MemRead>:$right,
    Arg<Attn_Buffer<[F32], 2>, "[tokens, heads]", [MemRead]>:$rightLse,
    Attn_Tokens<MemWrite>:$out,
    Arg<Optional<Attn_Buffer<[F32], 2>>, "[tokens, heads]", [MemWrite]>:$lse);
  let assemblyFormat = [{
    $left `lse` `(` $leftLse `:` type($leftLse) `)` `,`
    $right `lse` `(` $rightLse `:` type($rightLse) `)`
    `into` $out (`lse` `(` $lse^ `:` type($lse) `)`)?
    attr-dict `:` type($left) `,` type($right) `->` type($out)
  }];
  let hasVerifier = 1;
}

#endif // ATTN_DIALECT_ATTN_IR_ATTNCACHEOPS_TD
