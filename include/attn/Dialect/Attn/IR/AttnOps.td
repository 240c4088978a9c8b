//===- AttnOps.td - The attn ops ---------------------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_ATTNOPS_TD
#define ATTN_DIALECT_ATTN_IR_ATTNOPS_TD

include "attn/Dialect/Attn/IR/AttnAttrs.td"
include "attn/Dialect/Attn/IR/AttnCacheOps.td"
include "attn/Dialect/Attn/IR/AttnIndexer.td"
include "attn/Dialect/Attn/IR/AttnInterfaces.td"
include "attn/Dialect/Attn/IR/AttnViews.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Attn_Count<int most>
    : ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<most>]>;

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

def Attn_FloatList
    : Type<CPred<"$_self == ::mlir::MemRefType::get({::mlir::ShapedType::kDynamic}, "
                 "::mlir::Float32Type::get($_self.getContext()))">,
           "memref<?xf32>", "::mlir::MemRefType">,
      BuildableType<"::mlir::MemRefType::get({::mlir::ShapedType::kDynamic}, "
                    "$_builder.getF32Type())">;

def Attn_Plan
    : Type<CPred<"$_self == ::mlir::attn::getPlanType($_self.getContext())">,
           "memref<?x16xi32>", "::mlir::MemRefType">,
      BuildableType<"::mlir::attn::getPlanType($_builder.getContext())">;

// `rowArguments` and `rowFormat` say which query rows a sequence owns;
// `outArguments` and `outFormat` describe the results.
class Attn_AttentionOp<string mnemonic, dag rowArguments, string rowFormat,
                       dag outArguments, string outFormat>
    : Attn_Op<mnemonic, [Attn_AttentionOpInterface, AttrSizedOperandSegments]> {
  let arguments = !con(
    (ins Arg<Attn_Buffer<[F16, BF16, F32, F8E4M3FN, F8E5M2], 3>,
             "[tokens, heads, dim]", [MemRead]>:$query),
    rowArguments,
    (ins Attn_KVType:$keys, Attn_KVType:$values, F32:$scale,
         UnitAttr:$causal, Variadic<I32>:$window, UnitAttr:$invariant,
         Arg<Optional<Attn_FloatList>, "[heads]", [MemRead]>:$sinks,
         Arg<Optional<Attn_IntList>, "[heads]", [MemRead]>:$kvHeads,
         UnitAttr:$ifIrregular,
         Arg<Optional<Attn_Plan>, "[sequences, 16]", [MemRead]>:$prefixes,
         Arg<Variadic<MemRefOf<[F32]>>, "", [MemRead]>:$prefixResults),
    outArguments,
    (ins OptionalAttr<Attn_ScheduleAttr>:$schedule));
  let regions = (region MaxSizedRegion<1>:$score, MaxSizedRegion<1>:$mask,
                        MaxSizedRegion<1>:$valid);
  let assemblyFormat = "(`invariant` $invariant^)? (`causal` $causal^)? $query "
      # rowFormat # [{
    `,` $keys `,` $values `scale` `(` $scale `)` (`window` `(` $window^ `)`)?
    (`sinks` `(` $sinks^ `)`)? (`kv_heads` `(` $kvHeads^ `)`)?
    (`if_irregular` $ifIrregular^)? (`prefixes` `(` $prefixes^ `)`)?
    (`after` `(` $prefixResults^ `:` type($prefixResults) `)`)?
  }] # outFormat # [{
    attr-dict `:` type($query) `,` qualified(type($keys)) `,`
    qualified(type($values)) `->` type($out) ``
    custom<Regions>($score, $mask, $valid)
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def Attn_RowResult : Arg<Optional<Attn_Buffer<[F32], 2>>, "[tokens, heads]", [MemWrite]>;
defvar Attn_KeyResults = (ins Attn_RowResult:$keyLse, Attn_RowResult:$keyMax);
defvar Attn_Results = !con((ins
  Arg<Attn_Buffer<[F16, BF16, F32], 3>, "[tokens, heads, dim]", [MemWrite]>:$out,
  Attn_RowResult:$lse), Attn_KeyResults);
defvar Attn_ResultsFormat = [{
  `into` $out (`lse` `(` $lse^ `:` type($lse) `)`)?
  (`key_lse` `(` $keyLse^ `:` type($keyLse) `)`)?
  (`key_max` `(` $keyMax^ `:` type($keyMax) `)`)?
}];

defvar Attn_RaggedRows = (ins
  DefaultValuedAttr<Attn_Count<4096>, "1">:$tokens, Optional<I32>:$longest,
  OptionalAttr<Attn_Subset>:$subset, Optional<Index>:$fewKeys,
  Arg<Optional<Attn_IntList>, "[0 or 1]", [MemRead]>:$unless);
defvar Attn_RaggedRowsFormat = [{
  (`longest` `(` $longest^ `)`)? (`only` $subset^ `(` $fewKeys `)`)?
  (`unless` `(` $unless^ `)`)?
}];

def Attn_DecodeOp : Attn_AttentionOp<"decode",
    (ins DefaultValuedAttr<Attn_Count<4096>, "1">:$tokens),
    "(`tokens` `(` $tokens^ `)`)?", Attn_Results, Attn_ResultsFormat> {
  let summary = "Attention for the same few query tokens of each sequence";
  let description = [{
    Sequence `s` owns query rows `s * tokens` to `(s + 1) * tokens - 1`. Query
    head `h` reads KV head `h / (heads / KV heads)`. Over the visible keys `j`:

        x[j] = score(scale * q . K[j])
        lse  = log(sum(exp(x[j])))
        out  = sum(exp(x[j] - lse) * V[j])

    A key is visible if all of these that are present hold:

    | Clause | Condition |
    |---|---|
    | `causal` | `kpos <= qpos` |
    | `window(%left, %right)` | `qpos - left <= kpos <= qpos + right`; a negative bound is no bound |
    | `mask(%seq, %head, %qpos, %kpos)` | The region yields true |

    | Clause | Meaning |
    |---|---|
    | `sinks(%s)` | Head `h` has one more term `exp(s[h])` in the sum, which has no value |
    | `kv_heads(%m)` | Head `h` reads KV head `m[h]`; any head count will do |
    | `invariant` | A sequence gives the same bits alone and in any batch, on one kind of device |
    | `valid(%seq, %queries, %keys)` | A last region, which says whether the buffers of the others suit a sequence of so many queries and keys |
    | `key_lse(%l)` | One more result, in FlashMLA's convention: the LSE without the sink, or `+inf` for a row without keys |
    | `key_max(%m)` | Another: the greatest `x[j]`, or `-inf` |
    | `prefixes(%plan)` | The op may read once what sequences share, as `attn.plan_prefixes` found it. A sequence that no longer suits the plan is NaN |
    | `if_irregular` | Internal: the op does nothing if `kv_heads` is the usual mapping |
    | `after(%parts, %max, %sum)` | Internal: the results of an `attn.partial` with `only prefixes`. Short sequences take those for their first keys |

    Bad indices make the affected rows of the results NaN: a page, row, length,
    offset, count, listed index or KV head that lies outside its buffer, or a sequence that has keys
    and is not `valid`. Nothing outside the buffers is read.

    The regions hold scalar `arith` and `math` ops, and
    `memref.load`s of buffers that the op does not write. A load out of
    bounds gives 0. A mask's linear bound on the key position is evaluated
    exactly, even where its `i32` sums would wrap. Any other condition may be
    evaluated by kernels that run first, to find the tiles that it hides.

    ```mlir
    attn.decode causal %q tokens(4), %k, %v scale(%scale) into %out
        lse(%lse : memref<?x32xf32>) : !tokens, !kv, !kv -> !tokens
    score(%s: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
      %t = math.tanh %s : f32
      attn.yield %t : f32
    }
    ```
  }];
  let extraClassDeclaration = [{
    Value getQueryStarts() { return {}; }
    TypedValue<IntegerType> getLongest() { return {}; }
    std::optional<Subset> getSubset() { return std::nullopt; }
    TypedValue<IndexType> getFewKeys() { return {}; }
    TypedValue<MemRefType> getUnless() { return {}; }
  }];
}

def Attn_PrefillOp : Attn_AttentionOp<"prefill",
    !con((ins Arg<Attn_IntList, "[sequences + 1]", [MemRead]>:$starts), Attn_RaggedRows),
    !strconcat("(`tokens` `(` $tokens^ `)`)? `starts` `(` $starts `)`",
               Attn_RaggedRowsFormat),
    Attn_Results, Attn_ResultsFormat> {
  let summary = "Attention for any number of query tokens of each sequence";
  let description = [{
    Computes what `attn.decode` does, but sequence `s` owns query rows
    `starts[s]` to `starts[s + 1] - 1`. Rows that no sequence owns are not
    written. Prompts and decodes may come in any order. Offsets that decrease
    give NaN beside them, and make the device's next call fail.

    `longest(%n)` hints that no sequence has more than `n` queries, and saves a
    batch of decodes the launch for prompts. A longer sequence is still right,
    but slow.

    Internal: a sequence is *short* if it has at most `tokens` queries and more
    than `%few` keys, and `only short(%few)` or `only long(%few)` leaves the
    others alone. If the hint says that there are no long ones, `only short`
    takes them too. With `unless(%word)`, no key is attended to if there is such a
    word on the device, and it is not 0.

    ```mlir
    attn.prefill causal %q starts(%starts), %k, %v scale(%scale) into %out
        : !tokens, !kv, !kv -> !tokens
    mask(%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
      %visible = arith.cmpi sge, %kpos, %first : i32
      attn.yield %visible : i1
    }
    ```
  }];
  let extraClassDeclaration = [{
    Value getQueryStarts() { return getStarts(); }
  }];
}

class Attn_Statistic<MemoryEffect effect>
    : Arg<Optional<Attn_Buffer<[F32], 3>>, "[tokens, heads, partitions]", [effect]>;
class Attn_Parts<MemoryEffect effect>
    : Arg<Attn_Buffer<[F16, BF16, F32], 4>, "[tokens, heads, partitions, dim]",
          [effect]>;
defvar Attn_MaxSumFormat = [{
  (`max` `(` $max^ `:` type($max) `)`)? (`sum` `(` $sum^ `:` type($sum) `)`)?
}];

def Attn_SplitOp : Attn_Op<"split", [Pure, AttrSizedOperandSegments]> {
  let summary = "Gives each sequence its partitions (internal)";
  let description = [{
    A sequence's partitions are neighbours along the third dimension of the
    partial results, and the first dimension counts its own `tokens`.

    If `even` is positive, each sequence has that many partitions. Otherwise each
    has one, and each 128 sequences have `extra` more, which the device deals in
    proportion to their lengths, up to `reach`. It deals `fill` of them in
    partitions as small as a `granule` of keys, and the others only in those of a
    `piece`. A sequence of up to `whole` keys is not dealt any, and one with a
    single partition has no partial result. With `most`, a sequence has one partition for
    each granule up to that many, whatever the others have.

    `starts` and `few` choose the short sequences among `rows` query rows, as
    in `attn.prefill`. What a sequence shares in `prefixes` does not count, if
    `shares` is positive.

    ```mlir
    %split = attn.split %k rows(%rows) even(%c0) extra(%extra) fill(%fill)
        reach(%reach) whole(%c0) {granule = 16, piece = 2048, tokens = 1} : !kv
    ```
  }];
  let arguments = (ins Attn_KVType:$keys, Index:$rows, Optional<Attn_IntList>:$starts,
                       Optional<Index>:$fewKeys, Index:$even, Index:$extra,
                       Index:$fill, Index:$reach, Index:$whole,
                       Optional<Attn_Plan>:$prefixes, Optional<Index>:$shares,
                       Attn_Count<4096>:$tokens,
                       Attn_Count<65536>:$granule,
                       Attn_Count<0x3fffffff>:$piece,
                       OptionalAttr<Attn_Count<16>>:$most);
  let results = (outs Attn_SplitType:$result);
  let assemblyFormat = [{
    $keys `rows` `(` $rows `)` (`starts` `(` $starts^ `)` `few` `(` $fewKeys `)`)?
    `even` `(` $even `)` `extra` `(` $extra `)` `fill` `(` $fill `)`
    `reach` `(` $reach `)` `whole` `(` $whole `)`
    (`prefixes` `(` $prefixes^ `)` `shares` `(` $shares `)`)? attr-dict
    `:` qualified(type($keys))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The sequences that share their extra partitions.
    static constexpr int64_t kGroup = 128;
    static constexpr int64_t kMaxExtra = 2048;
  }];
}

def Attn_PartialOp : Attn_AttentionOp<"partial",
    !con((ins Arg<Optional<Attn_IntList>, "[sequences + 1]", [MemRead]>:$starts),
         Attn_RaggedRows),
    !strconcat("(`tokens` `(` $tokens^ `)`)? (`starts` `(` $starts^ `)`)?",
               Attn_RaggedRowsFormat),
    !con((ins OptionalAttr<Attn_Count<0x3fffffff>>:$partition_size,
         Optional<Attn_SplitType>:$split,
         Attn_Parts<MemWrite>:$out, Attn_Statistic<MemWrite>:$lse,
         Attn_Statistic<MemWrite>:$max, Attn_Statistic<MemWrite>:$sum,
         Arg<Optional<Attn_Buffer<[F16, BF16, F32], 3>>, "", [MemWrite]>:$wholeOut,
         Attn_RowResult:$wholeLse), Attn_KeyResults),
    !strconcat("(`partition_size` `(` $partition_size^ `)`)? (`split` `(` $split^ `)`)?",
               Attn_ResultsFormat, Attn_MaxSumFormat, [{
      (`whole` `(` $wholeOut^ `:` type($wholeOut) `)`)?
      (`whole_lse` `(` $wholeLse^ `:` type($wholeLse) `)`)?
    }])> {
  let summary = "Attention over each partition of the keys";
  let description = [{
    Computes `attn.decode`, or with `starts` `attn.prefill`, once for each
    partition; the result's shape gives their number. With `partition_size(n)`,
    partition `p` holds keys `p * n` to `(p + 1) * n - 1`, and the last one also
    all that follow. Without it the schedule divides the keys.

    Beside its normalised output, each partition gives either its `lse`, or

        max = max(x[j])        sum = sum(exp(x[j] - max))

    An empty partition gives zeros, with an `lse` or `max` of `-inf`. Sinks
    belong to partition 0.

    Internal: with `whole`, a sequence that has one partition is written there
    instead, as final, and only it gets the sinks, `key_lse` and `key_max`; for the
    others the merge sees to those. `split` takes the partitions from an `attn.split`.
    With `only prefixes` the op attends from the queries of each group of its plan
    to the keys that they share, and each partition has rows of its own in the results.

    ```mlir
    attn.partial %q, %k, %v scale(%scale) partition_size(512) into %parts
        max(%max : !stats) sum(%sum : !stats) : !tokens, !kv, !kv -> !parts
    ```
  }];
  let extraClassDeclaration = [{
    Value getQueryStarts() { return getStarts(); }
  }];
}

def Attn_MergeOp : Attn_Op<"merge", [AttrSizedOperandSegments]> {
  let summary = "Reduces the partitions of `attn.partial`";
  let description = [{
    With `l[p]` the `lse` of partition `p`, or `max[p] + log(sum[p])`:

        lse = log(sum(exp(l[p])))
        out = sum(exp(l[p] - lse) * parts[p])

    A partition whose `l` is infinite, of either sign, is empty, and its values
    are ignored. With `starts`, only rows from its first entry up to its last
    are written. `wide` suits many rows of few partitions. `sinks`, `key_lse` and
    `key_max` are those of `attn.decode`; the last needs `max`.

    Internal: with `split` it must directly follow its `attn.partial`, and writes
    the sequences that have several partitions.

    ```mlir
    attn.merge %parts lse(%part_lse : !stats) into %out : !parts -> !tokens
    ```
  }];
  let arguments = !con(
    (ins Attn_Parts<MemRead>:$parts,
         Arg<Optional<Attn_IntList>, "[sequences + 1]", [MemRead]>:$starts,
         Attn_Statistic<MemRead>:$partLse, Attn_Statistic<MemRead>:$max,
         Attn_Statistic<MemRead>:$sum, Optional<Attn_SplitType>:$split,
         UnitAttr:$wide, Arg<Optional<Attn_FloatList>, "[heads]", [MemRead]>:$sinks),
    Attn_Results);
  let assemblyFormat = !strconcat([{
    (`wide` $wide^)? $parts (`starts` `(` $starts^ `)`)? (`split` `(` $split^ `)`)?
    (`sinks` `(` $sinks^ `)`)? (`lse` `(` $partLse^ `:` type($partLse) `)`)?
  }], Attn_MaxSumFormat, Attn_ResultsFormat, [{
    attr-dict `:` type($parts) `->` type($out)
  }]);
  let hasVerifier = 1;
}

def Attn_PlanPrefixesOp : Attn_Op<"plan_prefixes", [AttrSizedOperandSegments]> {
  let summary = "Finds the sequences that begin with the same pages";
  let description = [{
    The table and the lengths are those of an `attn.paged_kv`, and the queries are
    divided as in `attn.decode` or `attn.prefill`. One plan serves the `prefixes` of
    all ops on that batch, whatever their heads. Its contents are internal.

    A group has at least two sequences and 256 keys. Each member has up to 8 queries
    if `tokens` or `longest` says that all do, and otherwise one. There are at most
    128 groups, and none unless they save enough reading to repay a kernel.

    ```mlir
    attn.plan_prefixes %table lengths(%lengths) page(16) into %plan : memref<?x?xi32>
    ```
  }];
  let arguments = (ins
      Arg<Attn_Buffer<[I32], 2>, "[sequences, pages]", [MemRead]>:$table,
      Arg<Attn_IntList, "[sequences]", [MemRead]>:$lengths, Attn_Count<65536>:$page,
      DefaultValuedAttr<Attn_Count<4096>, "1">:$tokens,
      Arg<Optional<Attn_IntList>, "[sequences + 1]", [MemRead]>:$starts,
      Optional<I32>:$longest, Arg<Attn_Plan, "[sequences, 16]", [MemWrite]>:$plan);
  let assemblyFormat = [{
    $table `lengths` `(` $lengths `)` `page` `(` $page `)` (`tokens` `(` $tokens^ `)`)?
    (`starts` `(` $starts^ `)`)? (`longest` `(` $longest^ `)`)? `into` $plan attr-dict
    `:` type($table)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kColumns = 16, kMostTokens = 8, kMostGroups = 128;
  }];
}

def Attn_WidenKVOp : Attn_Op<"widen_kv", [AttrSizedOperandSegments]> {
  let summary = "Copies the keys and values of long sequences in 16 bits (internal)";
  let description = [{
    `starts`, `tokens` and `few` choose the long sequences, as in `attn.prefill`. Their
    tokens go end to end into two buffers for `attn.ragged_kv`. Token scales go to a
    buffer of their own if there is one, and otherwise multiply the copy. The other
    sequences get no tokens, and a bad page gives NaN. FP8 keys may keep their type,
    beside values of `f16`.

    That is done only if all fit, no length is bad, and a key meets `readers` queries
    on average. One of the words `done` and `undone` becomes 1, and the other 0.

    ```mlir
    attn.widen_kv %k, %v starts(%starts) few(%few) into %wide_k, %wide_v starts(%firsts)
        done(%done) undone(%undone) {readers = 512, tokens = 2}
        : !kv, !kv -> memref<?x8x128xbf16>, memref<?x8x128xbf16>
    ```
  }];
  let arguments = (ins Attn_KVType:$keys, Attn_KVType:$values,
      Arg<Attn_IntList, "[sequences + 1]", [MemRead]>:$starts, Attn_Count<4096>:$tokens,
      Index:$fewKeys, Attn_Count<65536>:$readers,
      Arg<Attn_Buffer<[F16, BF16, F8E4M3FN, F8E5M2], 3>, "[tokens, heads, dim]",
          [MemWrite]>:$wideKeys,
      Arg<Attn_Buffer<[F16, BF16], 3>, "[tokens, heads, dim]", [MemWrite]>:$wideValues,
      Attn_RowResult:$keyScales, Attn_RowResult:$valueScales,
      Arg<Attn_IntList, "[sequences + 1]", [MemWrite]>:$wideStarts,
      Arg<Attn_IntList, "[1]", [MemWrite]>:$done, Arg<Attn_IntList, "[1]", [MemWrite]>:$undone);
  let assemblyFormat = [{
    $keys `,` $values `starts` `(` $starts `)` `few` `(` $fewKeys `)`
    `into` $wideKeys `,` $wideValues `starts` `(` $wideStarts `)`
    (`key_scales` `(` $keyScales^ `:` type($keyScales) `)`)?
    (`value_scales` `(` $valueScales^ `:` type($valueScales) `)`)?
    `done` `(` $done `)` `undone` `(` $undone `)` attr-dict
    `:` qualified(type($keys)) `,` qualified(type($values))
    `->` type($wideKeys) `,` type($wideValues)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Within these, sums of lengths fit an i32.
    static constexpr int64_t kMostKeys = 1 << 20, kMostSequences = 1 << 10;
  }];
}

def Attn_ClassifyBlocksOp : Attn_Op<"classify_blocks"> {
  let summary = "Finds how much of each block of scores a mask leaves";
  let description = [{
    Every sequence has the query positions from 0 up to `queries`, and the keys up
    to `keys`. Entry `[s, h, i, j]` of `states` is about the block of sequence `s`
    and head `h` that starts at query `i * rows` and key `j * columns`:

    | State | The block's queries see |
    |---|---|
    | 0 | None of its keys |
    | 1 | Some |
    | 2 | Each of `columns` keys |

    A mask that looks up such states costs an attention op little to list its tiles.

    ```mlir
    attn.classify_blocks queries(%n) keys(%n) block(128, 128) into %states : memref<?x?x?x?xi8>
    mask(%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
      %visible = arith.cmpi sle, %kpos, %qpos : i32
      attn.yield %visible : i1
    }
    ```
  }];
  let arguments = (ins I32:$queries, I32:$keys, Attn_Count<4096>:$rows,
      Attn_Count<4096>:$columns,
      Arg<Attn_Buffer<[I8], 4>, "[sequences, heads, rows, columns]", [MemWrite]>:$states);
  let regions = (region SizedRegion<1>:$mask);
  let assemblyFormat = [{
    `queries` `(` $queries `)` `keys` `(` $keys `)` `block` `(` $rows `,` $columns `)`
    `into` $states attr-dict `:` type($states) `` custom<Mask>($mask)
  }];
  let hasRegionVerifier = 1;
}

def Attn_YieldOp : Attn_Op<"yield", [Pure, Terminator, ReturnLike,
    ParentOneOf<["DecodeOp", "PrefillOp", "PartialOp", "ClassifyBlocksOp"]>]> {
  let summary = "Ends a region of an attention op";
  let description = [{
    Gives the new score, an `f32`, or a condition, an `i1`.

    ```mlir
    attn.yield %visible : i1
    ```
  }];
  let arguments = (ins AnyTypeOf<[F32, I1]>:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def Attn_ProcessorsOp : Attn_Op<"processors", [Pure]> {
  let summary = "The number of SMs of the GPU that runs the call";
  let description = [{
    On a CPU it is the number of threads. It serves to size the
    partial results, which a `memref.alloc` takes from the call's workspace.

    ```mlir
    %processors = attn.processors
    ```
  }];
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

#endif // ATTN_DIALECT_ATTN_IR_ATTNOPS_TD
