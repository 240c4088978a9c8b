//===- AttnViews.td - Buffers seen as keys or values -------*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_ATTNVIEWS_TD
#define ATTN_DIALECT_ATTN_IR_ATTNVIEWS_TD

include "attn/Dialect/Attn/IR/AttnRecords.td"
include "attn/Dialect/Attn/IR/AttnInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

defvar Attn_CacheElements = [F16, BF16, F32, Attn_Format];
def Attn_Pool : MemRefRankOf<Attn_CacheElements, [4, 5]>;

// `sequenceArguments` and `sequenceFormat` say where a sequence's tokens are.
class Attn_ViewOp<string mnemonic, Type memory, dag sequenceArguments,
                  string sequenceFormat, string moreTypes = "">
    : Attn_Op<mnemonic, [Pure, AttrSizedOperandSegments,
        Attn_ViewOpInterface]> {
  let arguments = !con((ins memory:$memory), sequenceArguments,
    (ins Optional<MemRefRankOf<[F32], [0, 1, 2]>>:$scales,
         Optional<MemRefRankOf<[F32], [2, 3]>>:$tokenScales,
         OptionalAttr<Attn_RecordAttr>:$record,
         Optional<MemRefRankOf<[I8], [3, 4]>>:$tail));
  let results = (outs Attn_KVType:$result);
  let assemblyFormat = !strconcat("$memory ", sequenceFormat,
      "(`record` `(` qualified($record)^ `)`)?", Attn_TailFormat, [{
    (`scales` `(` $scales^ `:` type($scales) `)`)?
    (`token_scales` `(` $tokenScales^ `:` type($tokenScales) `)`)?
    attr-dict `:` type($memory)
  }], moreTypes, "`->` qualified(type($result))");
  let hasVerifier = 1;
  code viewMethods = [{
    SmallVector<Value> getSequenceBuffers();
    Scalar countSequences(ScalarBuilder &b);
    Scalar getCapacity(ScalarBuilder &b);
  }];
  let extraClassDeclaration = viewMethods;
}

def Attn_PagedKVOp : Attn_ViewOp<"paged_kv", Attn_Pool,
    (ins MemRefRankOf<[I32], [1, 2]>:$table, Optional<Attn_IntList>:$offsets,
         Optional<Attn_IntList>:$lengths, Optional<Attn_IntList>:$lastPage),
    [{
      `[` $table `]` (`offsets` `(` $offsets^ `)`)?
      (`lengths` `(` $lengths^ `)`)? (`last_page` `(` $lastPage^ `)`)?
    }], "`,` type($table)"> {
  let summary = "Views a pool of pages as keys or values";
  let description = [{
    Sequence `s` has `lengths[s]` tokens, and its token `j` is

        pool[table[s, j / page], j % page, :, :]

    With `offsets` the table is a list (CSR), and the pages of `s` are
    `table[offsets[s] : offsets[s + 1]]`. `last_page[s]`, the number of tokens
    in the last of them, may then stand for `lengths[s]`.

    Entries of the table that no query needs, past the length or before a
    window, may hold anything. Layouts are strides:

    | Pool | Static stride of 1 | Serves |
    |---|---|---|
    | `[pages, page, heads, dim]` | `dim` | NHD, HND, interleaved K and V |
    | `[pages, page, heads, dim]` | `page` | vLLM's legacy values |
    | `[pages, page, heads, dim / x, x]` | `x` | vLLM's legacy keys |

    An element of an 8-bit view stands for itself times a scale, if there is
    one. `scales` has the shape `[]`, `[heads]` or `[sequences, heads]`.
    `token_scales` has the shape of the memory without `dim`, and its unused
    slots may hold anything. With `record`, the memory holds
    [records](#recordattr) instead, and the view has 16-bit elements, which
    `scales` may multiply too. The other views take scales and records in the same way.

    ```mlir
    %k = attn.paged_kv %pool[%table] lengths(%lengths)
        : memref<?x16x8x128xbf16, strided<[?, ?, ?, 1]>>, memref<?x?xi32>
        -> !attn.kv<heads = 8, dim = 128, bf16, page = 16>
    %v = attn.paged_kv %bytes[%indices] offsets(%indptr) last_page(%last)
        scales(%scale : memref<f32>) : memref<?x24x8x128xi8>, memref<?xi32>
        -> !attn.kv<heads = 8, dim = 128, i8, page = 24>
    ```
  }];
  let extraClassDeclaration = viewMethods # [{
    TypedValue<MemRefType> getPool() { return getMemory(); }
  }];
}

def Attn_RaggedKVOp : Attn_ViewOp<"ragged_kv",
    Attn_Buffer<Attn_CacheElements, 3>, (ins Attn_IntList:$starts),
    "`starts` `(` $starts `)`"> {
  let summary = "Views sequences laid end to end as keys or values";
  let description = [{
    Sequence `s` is `tokens[starts[s] : starts[s + 1], :, :]`, so `starts` has
    one entry more than there are sequences.

    ```mlir
    %k = attn.ragged_kv %tokens starts(%starts)
        : memref<?x8x128xbf16> -> !attn.kv<heads = 8, dim = 128, bf16>
    ```
  }];
  let extraClassDeclaration = viewMethods # [{
    TypedValue<MemRefType> getTokens() { return getMemory(); }
  }];
}

def Attn_BatchedKVOp : Attn_ViewOp<"batched_kv",
    Attn_Buffer<Attn_CacheElements, 4>,
    (ins Attn_IntList:$lengths, Optional<Attn_IntList>:$rows,
         Optional<Attn_IntList>:$left),
    [{
      `lengths` `(` $lengths `)` (`rows` `(` $rows^ `)`)? (`left` `(` $left^ `)`)?
    }]> {
  let summary = "Views a cache with a row for each sequence as keys or values";
  let description = [{
    Sequence `s` is `cache[rows[s], left[s] : lengths[s], :, :]`, and its first
    key has position 0. By default `rows[s]` is `s` and `left[s]` is 0.

    ```mlir
    %k = attn.batched_kv %cache lengths(%lengths) rows(%rows) left(%left)
        : memref<?x?x8x128xbf16> -> !attn.kv<heads = 8, dim = 128, bf16>
    ```
  }];
}

def Attn_PooledKVOp : Attn_ViewOp<"pooled_kv", Attn_Pool, (ins), ""> {
  let summary = "Views all slots of a pool as the keys or values of every sequence";
  let description = [{
    Key `j` is `pool[j / page, j % page, :, :]`. This serves lists of physical
    slots, so it must be the source of an `attn.indexed_kv`. Slots have no order,
    and take neither `causal` nor `window`.

    ```mlir
    %slots = attn.pooled_kv %bytes record(#attn.record<
        <512 of f8E4M3FN at 0 times <4 of f32 at 512>>, <64 of bf16 at 528>>)
        : memref<?x64x1x656xi8> -> !attn.kv<heads = 1, dim = 576, bf16, page = 64>
    ```
  }];
}

def Attn_IndexedKVOp : Attn_Op<"indexed_kv",
    [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Gives each query the keys or values that it lists";
  let description = [{
    `indices` is `[tokens, 1 or KV heads, entries]`. Entry `i` of a query token
    stands for the keys of its sequence from `i * granule` up to
    `(i + 1) * granule`, as far as the sequence has them. They keep their positions,
    so `causal` cuts the last granule. A key that is listed twice counts twice.

    An entry of -1 is skipped. Any other that stands for no key is a bad index, or
    with `skip_outside` is skipped too. Keys that a query does not list, or that
    `causal` or a window hides, are not read for it.

    With `counts`, only the first `counts[t]` entries of token `t` are read. It may
    be shorter than the tokens by a whole factor: neighbours then share a count.

    ```mlir
    %k = attn.indexed_kv %all[%blocks] counts(%counts) granule(128)
        : !attn.kv<heads = 4, dim = 128, bf16, page = 128>, memref<?x4x?xi32>
    ```
  }];
  let arguments = (ins Attn_KVType:$source, Attn_Buffer<[I32], 3>:$indices,
      Optional<Attn_IntList>:$counts,
      DefaultValuedAttr<ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<128>]>,
                        "1">:$granule,
      UnitAttr:$skipOutside);
  let results = (outs Attn_KVType:$result);
  let assemblyFormat = [{
    $source `[` $indices `]` (`counts` `(` $counts^ `)`)?
    (`granule` `(` $granule^ `)`)? (`skip_outside` $skipOutside^)? attr-dict
    `:` qualified(type($source)) `,` type($indices)
  }];
  let hasVerifier = 1;
}

def Attn_ConcatKVOp : Attn_Op<"concat_kv",
    [Pure, AllTypesMatch<["first", "result"]>]> {
  let summary = "Puts two lists of keys or values under one softmax";
  let description = [{
    Each *segment* is an `attn.indexed_kv` without scales, and has its own pages,
    record and positions. A query's position follows from the length of the first.

    ```mlir
    %k = attn.concat_kv %recent, %compressed
        : !attn.kv<heads = 1, dim = 512, bf16, page = 64>,
          !attn.kv<heads = 1, dim = 512, bf16, page = 2>
    ```
  }];
  let arguments = (ins Attn_KVType:$first, Attn_KVType:$second);
  let results = (outs Attn_KVType:$result);
  let assemblyFormat = [{
    $first `,` $second attr-dict
    `:` qualified(type($first)) `,` qualified(type($second))
  }];
  let hasVerifier = 1;
}

def Attn_KVSliceOp : Attn_Op<"kv_slice", [Pure]> {
  let summary = "The leading columns of a view";
  let description = [{
    Values that are a slice of the keys, as in multi-head latent attention, are
    loaded once with them, and have their scales.

    ```mlir
    %v = attn.kv_slice %k : !attn.kv<heads = 1, dim = 576, bf16, page = 64>
        -> !attn.kv<heads = 1, dim = 512, bf16, page = 64>
    ```
  }];
  let arguments = (ins Attn_KVType:$source);
  let results = (outs Attn_KVType:$result);
  let assemblyFormat = [{
    $source attr-dict `:` qualified(type($source)) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

#endif // ATTN_DIALECT_ATTN_IR_ATTNVIEWS_TD
