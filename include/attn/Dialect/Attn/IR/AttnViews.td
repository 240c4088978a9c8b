//===- AttnViews.td - Buffers seen as keys or values -------*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_ATTNVIEWS_TD
#define ATTN_DIALECT_ATTN_IR_ATTNVIEWS_TD

include "attn/Dialect/Attn/IR/AttnBase.td"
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
         Optional<MemRefRankOf<[F32], [2, 3]>>:$tokenScales));
  let results = (outs Attn_KVType:$result);
  let assemblyFormat = "$memory " # sequenceFormat # [{
    (`scales` `(` $scales^ `:` type($scales) `)`)?
    (`token_scales` `(` $tokenScales^ `:` type($tokenScales) `)`)?
    attr-dict `:` type($memory)
  }] # moreTypes # "`->` qualified(type($result))";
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
    slots may hold anything. The other views take scales in the same way.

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
