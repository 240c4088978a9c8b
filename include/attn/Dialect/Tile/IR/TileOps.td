//===- TileOps.td - The attn_tile ops ----------------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_TILE_IR_TILEOPS_TD
#define ATTN_DIALECT_TILE_IR_TILEOPS_TD

include "attn/Dialect/Attn/IR/AttnAttrs.td"
include "attn/Dialect/Tile/IR/TileBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/FunctionInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<AttnTile_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// The host's side
//===----------------------------------------------------------------------===//

def Tile_LaunchOp : Tile_Op<"launch", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel";
  let description = [{
    The kernel's arguments are `ins`, then `outs`, the buffers that it writes. The
    runtime refuses a call in which one of those overlaps another argument. With
    `in_place` it may be that very argument.

    ```mlir
    attn_tile.launch @copy blocks(%n) ins(%a : !matrix) outs(%b : !matrix)
    ```
  }];
  let arguments = (ins SymbolRefAttr:$kernel, Index:$blocks,
                       Variadic<AnyType>:$ins, Variadic<AnyMemRef>:$outs,
                       UnitAttr:$inPlace);
  let assemblyFormat = [{
    (`in_place` $inPlace^)? $kernel `blocks` `(` $blocks `)` (`ins` `(` $ins^ `:` type($ins) `)`)?
    (`outs` `(` $outs^ `:` type($outs) `)`)? attr-dict
  }];
  let extraClassDeclaration = [{
    OperandRange getKernelOperands() { return getOperands().drop_front(); }
  }];
}

def Tile_RequireOp : Tile_Op<"require"> {
  let summary = "Refuses the call, before any launch, unless a condition holds";
  let description = [{
    `{0}`, `{1}` and so on in the message stand for the details.

    ```mlir
    attn_tile.require %equal, "out has {0} rows, but q has {1}" (%a, %b)
    ```
  }];
  let arguments = (ins I1:$condition, StrAttr:$message, Variadic<Index>:$details);
  let assemblyFormat = "$condition `,` $message (` ` `(` $details^ `)`)? attr-dict";
  let hasCanonicalizeMethod = 1;
}

def Tile_AlarmOp : Tile_Op<"alarm", [Pure]> {
  let summary = "A word that a kernel sets to make the device's next call fail";
  let description = [{
    It reports a bad index where no result can hold NaN. The host can read the word
    without synchronising.

    ```mlir
    %alarm = attn_tile.alarm : memref<1xi32>
    ```
  }];
  let results = (outs MemRefRankOf<[I32], [1]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

//===----------------------------------------------------------------------===//
// Structure
//===----------------------------------------------------------------------===//

def Tile_KernelOp : Tile_Op<"kernel", [FunctionOpInterface, IsolatedFromAbove,
    AutomaticAllocationScope, SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "A function that runs on the device";
  let description = [{
    `attn-allocate-smem` adds `smem_bytes`.

    ```mlir
    attn_tile.kernel @copy(%a: !matrix, %n: i32, %b: !matrix)
        attributes {schedule = #attn.schedule<tile = [16, 64]>} { ... }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       TypeAttrOf<FunctionType>:$function_type,
                       Attn_ScheduleAttr:$schedule,
                       OptionalAttr<I64Attr>:$smem_bytes,
                       OptionalAttr<DictArrayAttr>:$arg_attrs,
                       OptionalAttr<DictArrayAttr>:$res_attrs);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    ArrayRef<Type> getArgumentTypes() { return getFunctionType().getInputs(); }
    ArrayRef<Type> getResultTypes() { return {}; }
    Region *getCallableRegion() { return &getBodyRegion(); }
  }];
}

def Tile_ForWorkOp : Tile_Op<"for_work", [RecursiveMemoryEffects,
    SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs its body for each work item, in any order";
  let description = [{
    Block `i` of the launch takes item `i`, if that is below `count`. With a
    `counter`, which must hold 0, the blocks then claim the other items in order.

    A body that takes a round, from 0, yields whether its item needs another.
    That serves work whose amount only the device knows.

    ```mlir
    attn_tile.for_work %item in %count { ... }
    attn_tile.for_work %item, %round in %count {
      ...
      attn_tile.yield %again : i1
    }
    ```
  }];
  let arguments = (ins I32:$count,
                       Arg<Optional<MemRefRankOf<[I32], [1]>>, "", [MemRead, MemWrite]>:$counter);
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasRegionVerifier = 1;
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "Value":$count)>];
  let extraClassDeclaration = [{
    Value getItem() { return getBody()->getArgument(0); }
    /// These two are null unless the body has rounds.
    Value getRound();
    Value getAgain();
  }];
}

def Tile_ForkOp : Tile_Op<"fork", [RecursiveMemoryEffects]> {
  let summary = "Runs its body once for each slice, and combines the results";
  let description = [{
    The slices are independent; on a GPU each has its own warps. `combine` takes
    the results of two slices, and must be associative.

    ```mlir
    %total = attn_tile.fork 4 -> tensor<8x64xf32> {
    ^bb0(%slice: i32):
      ...
    } combine {
    ^bb0(%a: tensor<8x64xf32>, %b: tensor<8x64xf32>):
      ...
    }
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$slices);
  let results = (outs Variadic<Tile_F32>:$results);
  let regions = (region SizedRegion<1>:$body, MaxSizedRegion<1>:$combine);
  let assemblyFormat = [{
    $slices (`->` type($results)^)? attr-dict-with-keyword $body
    (`combine` $combine^)?
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    Value getSlice() { return getBody().getArgument(0); }
  }];
}

def Tile_ExchangeOp : Tile_Op<"exchange", [MemoryEffects<[MemWrite]>]> {
  let summary = "Trades tiles among the blocks of a cluster";
  let description = [{
    With the schedule's `cluster`, that many blocks run each item, and
    `gpu.cluster_block_id` tells them apart. All must run this op. Each gets its share
    of the columns of every block's tiles: first those of block 0, then those of
    block 1, and so on. A tile of one column goes to all.

    ```mlir
    %acc0, %sum0, %acc1, %sum1 = attn_tile.exchange %acc, %sum
        : tensor<8x64xf32>, tensor<8x1xf32>
        -> tensor<8x32xf32>, tensor<8x1xf32>, tensor<8x32xf32>, tensor<8x1xf32>
    ```
  }];
  let arguments = (ins Variadic<Tile_F32>:$tiles);
  let results = (outs Variadic<Tile_F32>:$results);
  let assemblyFormat = "$tiles attr-dict `:` type($tiles) `->` type($results)";
  let builders = [OpBuilder<(ins "ValueRange":$tiles, "int64_t":$blocks)>];
  let hasVerifier = 1;
}

def Tile_ScanOp : Tile_Op<"scan", [Pure, SingleBlock]> {
  let summary = "Adds up weights, as far as they stay within a limit";
  let description = [{
    The region gives the weight of `i`, which is not negative, for each `i` below
    `count` and below 128. `taken` is how many of them, from the first, sum to at
    most `limit`, and `sum` is that sum. Without a limit all are taken.

    On a GPU the lanes of a warp evaluate the weights side by side, in fewer rounds
    if `count` is a minimum with a small constant.

    ```mlir
    %taken, %sum = attn_tile.scan %count within %limit {
    ^bb0(%i: i32):
      %length = attn_tile.fetch %lengths[%i] : memref<?xi32>
      attn_tile.yield %length : i32
    }
    ```
  }];
  let arguments = (ins I32:$count, Optional<I32>:$limit);
  let results = (outs I32:$taken, I32:$sum);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$count (`within` $limit^)? attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kMaxCount = 128;
    /// Builds a copy of the region for `index`, and returns its weight.
    Value buildWeight(OpBuilder &builder, Value index);
  }];
}

def Tile_JoinOp : Tile_Op<"join"> {
  let summary = "Waits until the launch before this one has ended";
  let description = [{
    A kernel without this op waits before it does anything. One with it may start
    as soon as the launch before has started, and until it joins must touch
    nothing that that launch writes. At least one work item must join.

    ```mlir
    attn_tile.join
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator, ReturnLike]> {
  let summary = "Ends a region";
  let description = [{
    ```mlir
    attn_tile.yield %product : f32
    ```
  }];
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let builders = [OpBuilder<(ins), [{ build($_builder, $_state, ValueRange()); }]>];
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

def Tile_FetchOp : Tile_Op<"fetch", [Pure,
    TypesMatchWith<"the result is an element of the buffer", "memref", "result",
                   "::llvm::cast<MemRefType>($_self).getElementType()">]> {
  let summary = "Reads one element, or 0 if the indices are out of bounds";
  let description = [{
    No kernel writes a buffer that it fetches from, so this is a pure function
    that may run early, or needlessly. A `stale` fetch may come before the
    kernel's `attn_tile.join`, and then gives any value.

    ```mlir
    %length = attn_tile.fetch %lengths[%sequence] : memref<?xi32>
    ```
  }];
  let arguments = (ins AnyStridedMemRef:$memref, Variadic<I32>:$indices, UnitAttr:$stale);
  let results = (outs AnyType:$result);
  let assemblyFormat = "(`stale` $stale^)? $memref `[` $indices `]` attr-dict `:` type($memref)";
  let hasVerifier = 1;
}

def Tile_LoadOp : Tile_Op<"load", [Tile_AccessOpInterface,
                                   AttrSizedOperandSegments]> {
  let summary = "Reads a tile";
  let description = [{
    `box` is a slice of the buffer that starts at `indices`. Its last dimension,
    or its last `column_dims`, give the tile's columns, and the others its rows,
    both in row-major order. If the tile has one column, all dimensions give
    rows. Strides are free. Along a stride of 1 the index is a multiple of 16
    bytes, or of the box's extent, unless the buffer is `attn.unaligned`.

    With `gather`, the tile is a stack of boxes: box `b` is moved by `gather[b]`
    along the buffer's first dimension, and reads as zeros if that takes it out
    of bounds. With `wrap` too, each box starts along the second dimension where
    the one before ends, modulo the buffer's extent, and none crosses its end.
    This is all that paging needs. A second column of `gather` moves each box
    along the second dimension in the same way; the box's extent there is 1.

    With `record`, each row of the box is a record, and the tile holds its values. The
    same indices lead to its `tail`. Block-scaled records may be `packed`: a GPU then
    widens them only on their way out of shared memory. Such a tile holds each value
    exactly, but times 2^-7 if the scales are `f8E4M3FN`.

    Only rows from `rowBegin` up to `rowEnd` are read; either may lie beyond the
    tile. Those rows must otherwise be in bounds. The other rows, and rows and
    columns that the boxes do not fill, are zeros. With `transposed`, which the
    CPU takes only for a store of one column, the result is the transpose of the tile described so far.

    ```mlir
    %k = attn_tile.load %pool[%c0, %c0, %head, %c0]
        gather(%pages : tensor<4x1xi32>) box [1, 16, 1, 128] rows %c0 to %left
        : memref<?x16x8x128xbf16> -> tensor<64x128xbf16>
    ```
  }];
  let arguments = !con(Tile_Access<MemRead>.arguments, (ins UnitAttr:$packed));
  let results = (outs Tile_Number:$result);
  let assemblyFormat = Tile_AccessFormat #
      "(`packed` $packed^)? attr-dict `:` type($memref) `->` type($result)";
  let extraClassDeclaration = [{
    ShapedType getTileType() { return getType(); }
    /// The field of its records, if it is `packed`.
    attn::FieldAttr getPacking();
  }];
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_Op<"store", [Tile_AccessOpInterface,
                                     AttrSizedOperandSegments]> {
  let summary = "Writes a tile";
  let description = [{
    Writes the elements that an `attn_tile.load` with the same operands reads.
    An `i32` tile may go to a buffer of `i8`, which gets the lowest bits.

    ```mlir
    attn_tile.store %o, %out[%token, %head, %c0] box [32, 4, 128] rows %c0 to %n
        : tensor<128x128xbf16> -> memref<?x32x128xbf16>
    ```
  }];
  let arguments = !con((ins Tile_Of<[Attn_Format, F16, BF16, F32, I32]>:$value),
                       Tile_Access<MemWrite>.arguments);
  let assemblyFormat = !strconcat("$value `,`", Tile_AccessFormat,
      "attr-dict `:` type($value) `->` type($memref)");
  let extraClassDeclaration = [{
    ShapedType getTileType() { return getValue().getType(); }
  }];
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

def Tile_SplatOp : Tile_Op<"splat", [Pure,
    TypesMatchWith<"the value is an element of the tile", "result", "value",
                   "::llvm::cast<ShapedType>($_self).getElementType()">]> {
  let summary = "A tile of equal elements";
  let description = [{
    ```mlir
    %zeros = attn_tile.splat %zero : tensor<16x64xf32>
    ```
  }];
  let arguments = (ins AnyType:$value);
  let results = (outs Tile_Wide:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def Tile_SliceOp : Tile_Op<"slice", [Pure, SameOperandsAndResultElementType]> {
  let summary = "The columns of a tile from `first` on, in multiples of 8";
  let description = [{
    ```mlir
    %v = attn_tile.slice %k[0] : tensor<32x576xbf16> -> tensor<32x512xbf16>
    ```
  }];
  let arguments = (ins Tile_Float:$input, I64Attr:$first);
  let results = (outs Tile_Float:$result);
  let assemblyFormat = "$input `[` $first `]` attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_ConcatOp : Tile_Op<"concat", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Two tiles side by side, each a multiple of 8 columns";
  let description = [{
    ```mlir
    %both = attn_tile.concat %a, %b
        : tensor<16x32xf32>, tensor<16x32xf32> -> tensor<16x64xf32>
    ```
  }];
  let arguments = (ins Tile_Float:$left, Tile_Float:$right);
  let results = (outs Tile_Float:$result);
  let assemblyFormat = [{
    $left `,` $right attr-dict `:` type($left) `,` type($right) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_AsRowOp : Tile_Op<"as_row", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Turns a tile of one column into a tile of one row";
  let description = [{
    On a GPU the input must come straight from a load, or be computed as a
    gather's indices are.

    ```mlir
    %row = attn_tile.as_row %scales : tensor<64x1xf32> -> tensor<1x64xf32>
    ```
  }];
  let arguments = (ins Tile_Of<[F32, I32]>:$input);
  let results = (outs Tile_Of<[F32, I32]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_DotOp : Tile_Op<"dot", [Pure, AllTypesMatch<["acc", "result"]>]> {
  let summary = "Adds a matrix product to an accumulator";
  let description = [{
    `result = acc + lhs * rhs`, or with `transposed`, `acc + lhs * rhs^T`.

    FP8 operands need a `transposed` product, and a multiple of 32 columns. Their sums
    keep only about 14 bits, so a long one should not pass through `acc`.

    ```mlir
    %s = attn_tile.dot %q, transposed %k, %zero
        : tensor<128x64xbf16>, tensor<32x64xbf16> -> tensor<128x32xf32>
    ```
  }];
  let arguments = (ins Tile_Number:$lhs, Tile_Number:$rhs, Tile_F32:$acc,
                       UnitAttr:$transposed);
  let results = (outs Tile_F32:$result);
  let assemblyFormat = [{
    $lhs `,` (`transposed` $transposed^)? $rhs `,` $acc attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_MapOp : Tile_Op<"map", [Pure, SingleBlock]> {
  let summary = "Computes each element from those of its inputs";
  let description = [{
    The region takes an element of each input, then the row and the column, and
    holds pure scalar ops. An input of one row or column is broadcast.

    ```mlir
    %y = attn_tile.map %x, %factor
        : tensor<16x64xf32>, tensor<16x1xf32> -> tensor<16x64xf32> {
    ^bb0(%a: f32, %b: f32, %row: i32, %column: i32):
      %product = arith.mulf %a, %b : f32
      attn_tile.yield %product : f32
    }
    ```
  }];
  let arguments = (ins Variadic<Tile_Wide>:$inputs);
  let results = (outs Tile_Wide:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    ($inputs^ `:` type($inputs))? `->` type($result) attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
}

def Tile_MaskOp : Tile_Op<"mask", [Pure, SingleBlock,
                                   AllTypesMatch<["input", "result"]>]> {
  let summary = "A map that only edge tiles need";
  let description = [{
    If `begin <= step < end` the result is the input. Otherwise the region, which
    is that of an `attn_tile.map`, is applied.

    ```mlir
    %y = attn_tile.mask %x at %j unless_in %begin to %end : tensor<16x64xf32> {
    ^bb0(%score: f32, %row: i32, %column: i32):
      ...
    }
    ```
  }];
  let arguments = (ins Tile_F32:$input, I32:$step, I32:$begin, I32:$end);
  let results = (outs Tile_F32:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $input `at` $step `unless_in` $begin `to` $end `:` type($result)
    attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure]> {
  let summary = "Folds a tile onto a smaller one";
  let description = [{
    Element `(i, j)` goes into `(i % rows, j % columns)` of the result. Folding a
    row onto 8 columns needs no exchange between GPU threads; folding onto one
    does. `max` ignores NaN.

    ```mlir
    %m = attn_tile.reduce max %s : tensor<16x64xf32> -> tensor<16x1xf32>
    ```
  }];
  let arguments = (ins Tile_Reduction:$kind, Tile_F32:$input);
  let results = (outs Tile_F32:$result);
  let assemblyFormat = "$kind $input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_AnyOp : Tile_Op<"any", [NoMemoryEffect]> {
  let summary = "Whether a condition holds anywhere in the rows at hand";
  let description = [{
    Where several warps divide the rows, each gets the answer for its own. So the
    result may only choose between two ways of computing each row, of which the
    one for `true` is always right. A gather's indices are not divided.

    ```mlir
    %grew = attn_tile.any %is_larger : tensor<16x1xi1>
    ```
  }];
  let arguments = (ins Tile_Of<[I1]>:$input);
  let results = (outs I1:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Tile_ConvertOp : Tile_Op<"convert", [Pure, SameOperandsAndResultShape]> {
  let summary = "Changes the elements to a wider or a narrower type";
  let description = [{
    Widening is exact. Narrowing rounds to the nearest value, ties to even. To
    an 8-bit type it also saturates, infinity included; there NaN stays NaN, or
    in `i8` becomes 0.

    ```mlir
    %k = attn_tile.convert %stored : tensor<16x128xf8E4M3FN> -> tensor<16x128xbf16>
    ```
  }];
  let arguments = (ins Tile_Number:$input);
  let results = (outs Tile_Number:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_SoftmaxStepOp : Tile_Op<"softmax_step", [Pure,
    AllTypesMatch<["scores", "weights"]>, AllTypesMatch<["acc", "newAcc"]>,
    AllTypesMatch<["base", "newBase"]>, AllTypesMatch<["sums", "newSums"]>]> {
  let summary = "Takes one more tile into a running softmax";
  let description = [{
    Each row has a `base` that its exponents are measured from. With a `scale`
    from 2^-100 to 2^100:

        newBase = max(base, row maximum of scale * scores)
        weights = exp(scale * scores - newBase)
        newAcc  = acc  * exp(base - newBase)
        newSums = sums * exp(base - newBase) + weights, folded by column

    The schedule's `rescale` may let the base lag behind the maximum.

    ```mlir
    %p, %acc2, %base2, %sums2 = attn_tile.softmax_step %s scale(%c), %acc, %base, %sums
        : tensor<16x64xf32>, tensor<16x128xf32>, tensor<16x1xf32>, tensor<16x8xf32>
    ```
  }];
  let arguments = (ins Tile_F32:$scores, F32:$scale, Tile_F32:$acc,
                       Tile_F32:$base, Tile_F32:$sums);
  let results = (outs Tile_F32:$weights, Tile_F32:$newAcc, Tile_F32:$newBase,
                      Tile_F32:$newSums);
  let assemblyFormat = [{
    $scores `scale` `(` $scale `)` `,` $acc `,` $base `,` $sums attr-dict
    `:` type($scores) `,` type($acc) `,` type($base) `,` type($sums)
  }];
  let hasVerifier = 1;
}

#endif // ATTN_DIALECT_TILE_IR_TILEOPS_TD
