//===- GPUOps.td - The attn_gpu ops ------------------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_GPU_IR_GPUOPS_TD
#define ATTN_DIALECT_GPU_IR_GPUOPS_TD

include "attn/Dialect/GPU/IR/GPUBase.td"
include "attn/Dialect/Tile/IR/TileBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

class AttnGPU_Op<string mnemonic, list<Trait> traits = []>
    : Op<AttnGPU_Dialect, mnemonic, traits>;

class AttnGPU_IsBufferOf<string owner, string type>
    : TypesMatchWith<"the result is one of the " # owner # "'s buffers", owner,
                     "result", "::llvm::cast<" # type # ">($_self).getBuffer()">;

def AttnGPU_Barrier
    : Type<CPred<"$_self == ::mlir::attn_gpu::getBarrierType($_self.getContext())">,
           "mbarrier", "::mlir::attn_gpu::BufferType">,
      BuildableType<"::mlir::attn_gpu::getBarrierType($_builder.getContext())">;

//===----------------------------------------------------------------------===//
// Rings
//===----------------------------------------------------------------------===//

def AttnGPU_RingOp : AttnGPU_Op<"ring"> {
  let summary = "Creates an empty ring for this team";
  let description = [{
    Tiles are acquired, and then released, in the order of their fills. `name`
    appears in messages. `attn-allocate-smem` adds the offset. A ring between
    roles has `barriers`, two for each buffer.

    ```mlir
    %ring = attn_gpu.ring "k_pool" at 0 : <2 of <64x128xbf16>>
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<I64Attr>:$offset,
                       Optional<AttnGPU_StackType>:$barriers);
  let results = (outs Res<AttnGPU_RingType, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $name (`at` $offset^)? (`barriers` `(` $barriers^ `:` type($barriers) `)`)?
    attr-dict `:` type($result)
  }];
}

def AttnGPU_FillOp : AttnGPU_Op<"fill", [Tile_AccessOpInterface,
                                         AttrSizedOperandSegments]> {
  let summary = "Starts an `attn_tile.load` into the next buffer of a ring";
  let description = [{
    That buffer must have been released. If `condition` is false nothing is read,
    and neither this tile nor a later one may be acquired.

    ```mlir
    attn_gpu.fill %ring, %a[%row, %c0] box [64, 128] rows %c0 to %n if %more
        : memref<?x128xbf16> -> <2 of <64x128xbf16>>
    ```
  }];
  let arguments = !con((ins Arg<AttnGPU_RingType, "", [MemWrite]>:$ring),
                       Tile_Access<MemRead>.arguments,
                       (ins Optional<I1>:$condition));
  let assemblyFormat = !strconcat("$ring `,`", Tile_AccessFormat,
      "(`if` $condition^)? attr-dict `:` type($memref) `->` type($ring)");
  let builders = [OpBuilder<(ins "Value":$ring, "const attn_tile::Access &":$access),
    !strconcat("build($_builder, $_state, ring,", Tile_AccessFields, ", Value());")>];
  let extraClassDeclaration = [{
    ShapedType getTileType() { return getRing().getType().getBuffer().getTileType(); }
  }];
}

def AttnGPU_ReserveOp : AttnGPU_Op<"reserve", [AttnGPU_IsBufferOf<"ring", "RingType">]> {
  let summary = "Waits until the next buffer of a ring is free, to write it by hand";
  let description = [{
    Until it is published, each `reserve` gives the same buffer.

    ```mlir
    %buffer = attn_gpu.reserve %ring : <2 of <64x128xbf16>>
    ```
  }];
  let arguments = (ins Arg<AttnGPU_RingType, "", [MemRead, MemWrite]>:$ring);
  let results = (outs AttnGPU_BufferType:$result);
  let assemblyFormat = "$ring attr-dict `:` type($ring)";
}

def AttnGPU_PublishOp : AttnGPU_Op<"publish"> {
  let summary = "Lets the reserved buffer of a ring be acquired";
  let description = [{
    ```mlir
    attn_gpu.publish %ring : <2 of <64x128xbf16>>
    ```
  }];
  let arguments = (ins Arg<AttnGPU_RingType, "", [MemWrite]>:$ring);
  let assemblyFormat = "$ring attr-dict `:` type($ring)";
}

def AttnGPU_AcquireOp : AttnGPU_Op<"acquire", [AttnGPU_IsBufferOf<"ring", "RingType">]> {
  let summary = "Waits for the next tile of a ring";
  let description = [{
    ```mlir
    %buffer = attn_gpu.acquire %ring : <2 of <64x128xbf16>>
    ```
  }];
  let arguments = (ins Arg<AttnGPU_RingType, "", [MemRead, MemWrite]>:$ring);
  let results = (outs AttnGPU_BufferType:$result);
  let assemblyFormat = "$ring attr-dict `:` type($ring)";
}

def AttnGPU_ReleaseOp : AttnGPU_Op<"release"> {
  let summary = "Frees the oldest acquired buffer of a ring";
  let description = [{
    ```mlir
    attn_gpu.release %ring : <2 of <64x128xbf16>>
    ```
  }];
  let arguments = (ins Arg<AttnGPU_RingType, "", [MemWrite]>:$ring);
  let assemblyFormat = "$ring attr-dict `:` type($ring)";
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

def AttnGPU_ScratchOp : AttnGPU_Op<"scratch"> {
  let summary = "Shared memory for the whole block";
  let description = [{
    `name` appears in messages. `attn-allocate-smem` adds the offset.

    ```mlir
    %stack = attn_gpu.scratch "partial results" at 0 : <4 of <8x128xf32>>
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<I64Attr>:$offset);
  let results = (outs Res<AttnGPU_StackType, "", [MemAlloc]>:$result);
  let assemblyFormat = "$name (`at` $offset^)? attr-dict `:` type($result)";
}

def AttnGPU_PickOp : AttnGPU_Op<"pick", [Pure, AttnGPU_IsBufferOf<"stack", "StackType">]> {
  let summary = "One buffer of a stack";
  let description = [{
    ```mlir
    %buffer = attn_gpu.pick %stack[%index] : <4 of <8x128xf32>>
    ```
  }];
  let arguments = (ins AttnGPU_StackType:$stack, I32:$index);
  let results = (outs AttnGPU_BufferType:$result);
  let assemblyFormat = "$stack `[` $index `]` attr-dict `:` type($stack)";
}

def AttnGPU_CopyOp : AttnGPU_Op<"copy", [Tile_AccessOpInterface,
                                         AttrSizedOperandSegments]> {
  let summary = "Starts an `attn_tile.load` into a buffer, by `cp.async`";
  let description = [{
    What `attn-lower-sync` makes of a fill. `warps` warps share the work.
    What is `streaming` is the first to leave the L2 cache. A tile whose strides
    or alignment rule out `cp.async` goes through registers, element by element.
    So do records, 16 columns at a time, unless the buffer is packed. Their first loads need not wait for the
    buffer, so `after` takes the operands of an `attn_gpu.wait` for it.

    ```mlir
    attn_gpu.copy %buffer, %a[%row, %c0] box [64, 128] rows %c0 to %n warps 4
        : memref<?x128xbf16> -> <64x128xbf16>
    ```
  }];
  let arguments = !con((ins Arg<AttnGPU_BufferType, "", [MemWrite]>:$buffer),
                       Tile_Access<MemRead>.arguments,
                       (ins Optional<I1>:$condition,
                            Arg<Optional<AttnGPU_Barrier>, "", [MemRead, MemWrite]>:$barrier,
                            Optional<I32>:$parity,
                            ConfinedAttr<I64Attr, [IntPositive]>:$warps, UnitAttr:$streaming));
  let assemblyFormat = !strconcat("$buffer `,`", Tile_AccessFormat,
      [{
    (`if` $condition^)? (`after` $barrier^ `,` $parity)?
    `warps` $warps (`streaming` $streaming^)? attr-dict
    `:` type($memref) `->` type($buffer)
  }]);
  let builders = [OpBuilder<(ins "Value":$buffer, "const attn_tile::Access &":$access,
                                 "int64_t":$warps),
    !strconcat("build($_builder, $_state, buffer,", Tile_AccessFields,
               ", /*condition=*/Value(), /*barrier=*/Value(), /*parity=*/Value(), warps);")>];
  let extraClassDeclaration = [{
    ShapedType getTileType() { return getBuffer().getType().getTileType(); }
  }];
}

def AttnGPU_BulkCopyOp : AttnGPU_Op<"bulk_copy", [Tile_AccessOpInterface,
                                                  AttrSizedOperandSegments]> {
  let summary = "Starts an `attn_tile.load` into a buffer, by tensor copies";
  let description = [{
    One warp runs this. It reads whole boxes, whatever the range of rows, and
    leaves rows beyond them as they are. `barrier` completes a phase when all
    has arrived. `attn-describe-tensors` adds the map. The scales of a packed buffer
    come by `cp.async` instead.

    ```mlir
    attn_gpu.bulk_copy %buffer, %a[%row, %c0] box [64, 128] rows %c0 to %n
        signal %full map %map : memref<?x128xbf16> -> <64x128xbf16>
    ```
  }];
  let arguments = !con((ins Arg<AttnGPU_BufferType, "", [MemWrite]>:$buffer),
                       Tile_Access<MemRead>.arguments,
                       (ins Arg<AttnGPU_Barrier, "", [MemWrite]>:$barrier,
                            Optional<AttnGPU_TensorMapType>:$map));
  let assemblyFormat = !strconcat("$buffer `,`", Tile_AccessFormat, [{
    `signal` $barrier (`map` $map^)? attr-dict `:` type($memref) `->` type($buffer)
  }]);
  let builders = [OpBuilder<(ins "Value":$buffer, "const attn_tile::Access &":$access,
                                 "Value":$barrier),
    !strconcat("build($_builder, $_state, buffer,", Tile_AccessFields, ", barrier, Value());")>];
  let extraClassDeclaration = [{
    ShapedType getTileType() { return getBuffer().getType().getTileType(); }
  }];
}

def AttnGPU_PrefetchOp : AttnGPU_Op<"prefetch", [Tile_AccessOpInterface,
    AttrSizedOperandSegments, MemoryEffects<[MemWrite]>]> {
  let summary = "Starts bringing what an `attn_tile.load` reads into the L2 cache";
  let description = [{
    `warps` warps share the work. It may come before the kernel's `attn_tile.join`.

    ```mlir
    attn_gpu.prefetch %a[%row, %c0] box [64, 128] rows %c0 to %n warps 4
        : memref<?x128xbf16> -> tensor<64x128xbf16>
    ```
  }];
  let arguments = !con(Tile_Access<MemRead>.arguments,
                       (ins TypeAttrOf<Tile_Number>:$tile,
                            ConfinedAttr<I64Attr, [IntPositive]>:$warps));
  let assemblyFormat = Tile_AccessFormat #
      "`warps` $warps attr-dict `:` type($memref) `->` $tile";
  let builders = [OpBuilder<(ins "const attn_tile::Access &":$access, "Type":$tile,
                                 "int64_t":$warps),
    !strconcat("build($_builder, $_state,", Tile_AccessFields, ", ::llvm::cast<RankedTensorType>(tile), warps);")>];
  let extraClassDeclaration = [{
    ShapedType getTileType() { return ::llvm::cast<ShapedType>(getTile()); }
  }];
}

def AttnGPU_TensorMapOp : AttnGPU_Op<"tensor_map", [Pure, AttrSizedOperandSegments]> {
  let summary = "Describes a buffer to the copy engine, on the host";
  let description = [{
    Dimensions come innermost first. Strides count bytes, and the innermost
    dimension has none.

    ```mlir
    %map = attn_gpu.tensor_map %a sizes [%columns, %rows] strides [%pitch]
        box [64, 64] swizzle 128 : memref<?x128xbf16>
    ```
  }];
  let arguments = (ins AnyStridedMemRef:$memref, Variadic<Index>:$sizes,
                       Variadic<Index>:$strides, DenseI64ArrayAttr:$box,
                       I64Attr:$swizzle);
  let results = (outs AttnGPU_TensorMapType:$result);
  let assemblyFormat = [{
    $memref `sizes` `[` $sizes `]` `strides` `[` $strides `]` `box` $box
    `swizzle` $swizzle attr-dict `:` type($memref)
  }];
}

def AttnGPU_WidenOp : AttnGPU_Op<"widen"> {
  let summary = "Converts an 8-bit or packed buffer into a 16-bit one";
  let description = [{
    ```mlir
    attn_gpu.widen %bytes, %halves : <64x128xf8E4M3FN> -> <64x128xbf16>
    ```
  }];
  let arguments = (ins Arg<AttnGPU_BufferType, "", [MemRead]>:$from,
                       Arg<AttnGPU_BufferType, "", [MemWrite]>:$to);
  let assemblyFormat = "$from `,` $to attr-dict `:` type($from) `->` type($to)";
  let hasVerifier = 1;
}

def AttnGPU_PutOp : AttnGPU_Op<"put"> {
  let summary = "Writes a number, on which the warp agrees, to a row of a buffer";
  let description = [{
    ```mlir
    attn_gpu.put %item, %message[0] : <28x1xi32>
    ```
  }];
  let arguments = (ins I32:$value, Arg<AttnGPU_BufferType, "", [MemWrite]>:$buffer,
                       I64Attr:$row);
  let assemblyFormat = "$value `,` $buffer `[` $row `]` attr-dict `:` type($buffer)";
}

def AttnGPU_GetOp : AttnGPU_Op<"get"> {
  let summary = "Reads a number from a row of a buffer";
  let description = [{
    ```mlir
    %item = attn_gpu.get %message[0] : <28x1xi32>
    ```
  }];
  let arguments = (ins Arg<AttnGPU_BufferType, "", [MemRead]>:$buffer, I64Attr:$row);
  let results = (outs I32:$result);
  let assemblyFormat = "$buffer `[` $row `]` attr-dict `:` type($buffer)";
}

def AttnGPU_WriteOp : AttnGPU_Op<"write"> {
  let summary = "Moves a tile from registers to shared memory";
  let description = [{
    ```mlir
    attn_gpu.write %acc, %buffer
        : tensor<16x64xf32, #attn_gpu.layout<fragment>> -> <16x64xf32>
    ```
  }];
  let arguments = (ins Tile_Of<[F16, BF16, F32]>:$value,
                       Arg<AttnGPU_BufferType, "", [MemWrite]>:$buffer);
  let assemblyFormat = [{
    $value `,` $buffer attr-dict `:` type($value) `->` type($buffer)
  }];
  let hasVerifier = 1;
}

def AttnGPU_SendOp : AttnGPU_Op<"send", [SameVariadicOperandSize]> {
  let summary = "Starts an `attn_tile.exchange`";
  let description = [{
    Each tile has an inbox, with a buffer for each block of the cluster. This block's
    tile goes to its own buffer in every block's inbox. `signal` completes a phase when
    all has arrived here. `attn-lower-sync` sets that barrier up, and adds the waits.

    ```mlir
    attn_gpu.send %acc to %inbox signal %arrived
        : tensor<8x64xf32, #attn_gpu.layout<linear, lanes = 16>> -> !attn_gpu.stack<2 of <8x32xf32>>
    ```
  }];
  let arguments = (ins Variadic<Tile_F32>:$tiles,
                       Arg<Variadic<AttnGPU_StackType>, "", [MemWrite]>:$inboxes,
                       Arg<AttnGPU_Barrier, "", [MemWrite]>:$signal);
  let assemblyFormat = [{
    $tiles `to` $inboxes `signal` $signal attr-dict `:` type($tiles) `->` type($inboxes)
  }];
  let hasVerifier = 1;
}

def AttnGPU_ReadOp : AttnGPU_Op<"read"> {
  let summary = "Moves a tile from shared memory to registers";
  let description = [{
    A buffer of one column may be read as a tile of one row.

    ```mlir
    %acc = attn_gpu.read %buffer
        : <16x64xf32> -> tensor<16x64xf32, #attn_gpu.layout<fragment>>
    ```
  }];
  let arguments = (ins Arg<AttnGPU_BufferType, "", [MemRead]>:$buffer);
  let results = (outs Tile_F32:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer) `->` type($result)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Tensor cores
//===----------------------------------------------------------------------===//

class AttnGPU_ProductOp<string mnemonic, list<Trait> traits>
    : AttnGPU_Op<mnemonic, traits> {
  let arguments = (ins
    Arg<AnyTypeOf<[Tile_Number, AttnGPU_BufferType]>, "", [MemRead]>:$lhs,
    Arg<AttnGPU_BufferType, "", [MemRead]>:$rhs, Tile_F32:$acc,
    UnitAttr:$transposed);
  let assemblyFormat = [{
    $lhs `,` (`transposed` $transposed^)? $rhs `,` $acc attr-dict
    `:` type($lhs) `,` qualified(type($rhs)) `->` type($acc)
  }];
  let hasVerifier = 1;
}

def AttnGPU_MmaOp : AttnGPU_ProductOp<"mma", [AllTypesMatch<["acc", "result"]>]> {
  let summary = "An `attn_tile.dot` by `ldmatrix` and `mma.sync`";
  let description = [{
    With a `transposed` accumulator layout, `rhs` becomes the instruction's
    16-row operand, and `lhs` needs only 8 rows. If `rhs` is not transposed, columns
    that it has beyond the accumulator's are left out.

    An 8-bit or packed `rhs` is widened in registers, unless `lhs` is FP8 too. The tile that has its columns, which
    is `lhs` if it is `transposed` and else the accumulator, has a layout with a `stretch`.

    ```mlir
    %s = attn_gpu.mma %q, transposed %k, %zero
        : !attn_gpu.buffer<64x128xbf16>, !attn_gpu.buffer<32x128xbf16>
        -> tensor<64x32xf32, #attn_gpu.layout<fragment, warps = 4>>
    ```
  }];
  let results = (outs Tile_F32:$result);
}

def AttnGPU_FmaOp : AttnGPU_ProductOp<"fma", [AllTypesMatch<["acc", "result"]>]> {
  let summary = "An `attn_tile.dot` in `f32`, without tensor cores";
  let description = [{
    `rhs` may be of an 8-bit type.

    ```mlir
    %s = attn_gpu.fma %q, transposed %k, %zero
        : !attn_gpu.buffer<16x64xf32>, !attn_gpu.buffer<16x64xf32>
        -> tensor<16x16xf32, #attn_gpu.layout<fragment>>
    ```
  }];
  let results = (outs Tile_F32:$result);
}

def AttnGPU_MmaAsyncOp : AttnGPU_ProductOp<"mma_async", [
    TypesMatchWith<"the result is the pending accumulator", "acc", "result",
                   "PendingType::get($_self.getContext(), "
                   "::llvm::cast<RankedTensorType>($_self))">,
    MemoryEffects<[MemWrite]>]> {
  let summary = "Starts an `attn_tile.dot` by `wgmma`";
  let description = [{
    The operands' buffers are in use until the result is awaited.

    ```mlir
    %pending = attn_gpu.mma_async %q, transposed %k, %zero
        : !attn_gpu.buffer<64x128xbf16>, !attn_gpu.buffer<32x128xbf16>
        -> tensor<64x32xf32, #attn_gpu.layout<fragment, warps = 4>>
    ```
  }];
  let results = (outs AttnGPU_PendingType:$result);
}

def AttnGPU_AwaitOp : AttnGPU_Op<"await", [MemoryEffects<[MemWrite]>,
    TypesMatchWith<"the result is the pending tile", "pending", "result",
                   "::llvm::cast<PendingType>($_self).getTile()">]> {
  let summary = "Waits for a product that was started in the same block";
  let description = [{
    `attn-lower-sync` adds how many younger products it is `leaving` in flight.

    ```mlir
    %s = attn_gpu.await %pending leaving 1
        : <tensor<64x32xf32, #attn_gpu.layout<fragment, warps = 4>>>
    ```
  }];
  let arguments = (ins AttnGPU_PendingType:$pending,
                       DefaultValuedAttr<I64Attr, "0">:$leaving);
  let results = (outs Tile_F32:$result);
  let assemblyFormat = "$pending (`leaving` $leaving^)? attr-dict `:` type($pending)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Roles
//===----------------------------------------------------------------------===//

def AttnGPU_RolesOp : AttnGPU_Op<"roles", [RecursiveMemoryEffects, NoRegionArguments,
    SingleBlockImplicitTerminator<"::mlir::attn_tile::YieldOp">]> {
  let summary = "Gives each region to other warps";
  let description = [{
    The schedule's warps run `compute`. Each of up to four `helpers` is one warp
    of one more warpgroup, which gives most of its registers to the others. So does
    the `crew`, if there is one: a whole warpgroup that widens or gathers tiles.

    ```mlir
    attn_gpu.roles { ... } helpers { ... }, { ... }
    ```
  }];
  let regions = (region SizedRegion<1>:$compute, MaxSizedRegion<1>:$crew,
                        VariadicRegion<SizedRegion<1>>:$helpers);
  let assemblyFormat = [{
    attr-dict-with-keyword $compute (`crew` $crew^)? `helpers` $helpers
  }];
  let hasVerifier = 1;
}

def AttnGPU_ClaimOp : AttnGPU_Op<"claim"> {
  let summary = "Adds 1 to a counter, once for the warp, and gives its old value";
  let description = [{
    ```mlir
    %taken = attn_gpu.claim %counter : memref<1xi32>
    ```
  }];
  let arguments = (ins Arg<MemRefRankOf<[I32], [1]>, "", [MemRead, MemWrite]>:$counter);
  let results = (outs I32:$result);
  let assemblyFormat = "$counter attr-dict `:` type($counter)";
}

class AttnGPU_TurnOp<string mnemonic> : AttnGPU_Op<mnemonic> {
  let arguments = (ins I64Attr:$among, OptionalAttr<I64Attr>:$only);
  let assemblyFormat = "`among` $among (`only` $only^)? attr-dict";
}

def AttnGPU_TakeTurnOp : AttnGPU_TurnOp<"take_turn"> {
  let summary = "Waits for this warpgroup's turn";
  let description = [{
    One turn goes round the `among` computing warpgroups. With `only`, the other
    warpgroups skip the op, which is how the round starts and ends.

    ```mlir
    attn_gpu.take_turn among 2
    ```
  }];
}

def AttnGPU_PassTurnOp : AttnGPU_TurnOp<"pass_turn"> {
  let summary = "Gives the turn to the next warpgroup";
  let description = [{
    Its clauses are those of `attn_gpu.take_turn`.

    ```mlir
    attn_gpu.pass_turn among 2 only 1
    ```
  }];
}

def AttnGPU_BarrierOp : AttnGPU_Op<"barrier"> {
  let summary = "Waits for other warps";
  let description = [{
    Without a name, all the warps of a work item meet. With one, the schedule's
    computing warps do, each at any barrier of that name. The conversion to NVVM
    gives the barriers their numbers.

    ```mlir
    attn_gpu.barrier "written"
    ```
  }];
  let arguments = (ins OptionalAttr<StrAttr>:$name);
  let assemblyFormat = "($name^)? attr-dict";
}

def AttnGPU_InitBarrierOp : AttnGPU_Op<"init_barrier"> {
  let summary = "Sets how many arrivals complete a phase of an mbarrier";
  let description = [{
    ```mlir
    attn_gpu.init_barrier %empty, 8
    ```
  }];
  let arguments = (ins Arg<AttnGPU_Barrier, "", [MemWrite]>:$barrier, I64Attr:$arrivals);
  let assemblyFormat = "$barrier `,` $arrivals attr-dict";
}

def AttnGPU_ArriveOp : AttnGPU_Op<"arrive"> {
  let summary = "Arrives at an mbarrier, once for each warp or for `each_lane`";
  let description = [{
    With `after_copies`, the phase also waits for every `cp.async` that the warp has
    started, but the warp does not.

    ```mlir
    attn_gpu.arrive %empty
    ```
  }];
  let arguments = (ins Arg<AttnGPU_Barrier, "", [MemWrite]>:$barrier, UnitAttr:$eachLane,
                       UnitAttr:$afterCopies);
  let assemblyFormat = [{
    $barrier (`each_lane` $eachLane^)? (`after_copies` $afterCopies^)? attr-dict
  }];
}

def AttnGPU_WaitOp : AttnGPU_Op<"wait"> {
  let summary = "Waits until the phase of that parity is complete";
  let description = [{
    ```mlir
    attn_gpu.wait %full, %parity
    ```
  }];
  let arguments = (ins Arg<AttnGPU_Barrier, "", [MemRead, MemWrite]>:$barrier,
                       I32:$parity);
  let assemblyFormat = "$barrier `,` $parity attr-dict";
}

#endif // ATTN_DIALECT_GPU_IR_GPUOPS_TD
