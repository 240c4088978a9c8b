//===- GPUOps.td - The attn_gpu ops ------------------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_GPU_IR_GPUOPS_TD
#define ATTN_DIALECT_GPU_IR_GPUOPS_TD

include "attn/Dialect/GPU/IR/GPUBase.td"
include "attn/Dialect/Tile/IR/TileBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

class AttnGPU_Op<string mnemonic, list<Trait> traits = []>
    : Op<AttnGPU_Dialect, mnemonic, traits>;

class AttnGPU_IsSlotOf<string owner, string type>
    : TypesMatchWith<"the result is one of the " # owner # "'s buffers", owner,
                     "result", "::llvm::cast<" # type # ">($_self).getBuffer()">;

//===----------------------------------------------------------------------===//
// Rings
//===----------------------------------------------------------------------===//

def AttnGPU_RingOp : AttnGPU_Op<"ring"> {
  let summary = "Creates an empty ring for this team";
  let description = [{
    Tiles are acquired, and then released, in the order of their fills. `name`
    appears in messages. `attn-allocate-smem` adds the offset.

    ```mlir
    %ring = attn_gpu.ring "k_pool" at 0 : <2 of <64x128xbf16>>
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<I64Attr>:$offset);
  let results = (outs Res<AttnGPU_RingType, "", [MemAlloc]>:$result);
  let assemblyFormat = "$name (`at` $offset^)? attr-dict `:` type($result)";
}

def AttnGPU_FillOp : AttnGPU_Op<"fill", [Tile_AccessOpInterface,
                                         AttrSizedOperandSegments]> {
  let summary = "Starts an `attn_tile.load` into the next slot of a ring";
  let description = [{
    That slot must have been released. If `condition` is false nothing is read,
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
  let extraClassDeclaration = [{
    ShapedType getTileType() { return getRing().getType().getBuffer().getTileType(); }
  }];
}

def AttnGPU_AcquireOp : AttnGPU_Op<"acquire", [AttnGPU_IsSlotOf<"ring", "RingType">]> {
  let summary = "Waits for the next tile of a ring";
  let arguments = (ins Arg<AttnGPU_RingType, "", [MemRead, MemWrite]>:$ring);
  let results = (outs AttnGPU_BufferType:$result);
  let assemblyFormat = "$ring attr-dict `:` type($ring)";
}

def AttnGPU_ReleaseOp : AttnGPU_Op<"release"> {
  let summary = "Frees the oldest acquired slot of a ring";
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

def AttnGPU_SlotOp : AttnGPU_Op<"slot", [Pure, AttnGPU_IsSlotOf<"stack", "StackType">]> {
  let summary = "One buffer of a stack";
  let arguments = (ins AttnGPU_StackType:$stack, I32:$index);
  let results = (outs AttnGPU_BufferType:$result);
  let assemblyFormat = "$stack `[` $index `]` attr-dict `:` type($stack)";
}

def AttnGPU_CopyOp : AttnGPU_Op<"copy", [Tile_AccessOpInterface,
                                         AttrSizedOperandSegments]> {
  let summary = "Starts an `attn_tile.load` into a buffer, by `cp.async`";
  let description = [{
    What `attn-lower-sync` makes of a fill. `warps` warps share the work.
  }];
  let arguments = !con((ins Arg<AttnGPU_BufferType, "", [MemWrite]>:$buffer),
                       Tile_Access<MemRead>.arguments, (ins I64Attr:$warps));
  let assemblyFormat = !strconcat("$buffer `,`", Tile_AccessFormat,
      "`warps` $warps attr-dict `:` type($memref) `->` type($buffer)");
  let extraClassDeclaration = [{
    ShapedType getTileType() { return getBuffer().getType().getTileType(); }
  }];
}

def AttnGPU_WriteOp : AttnGPU_Op<"write"> {
  let summary = "Moves a tile from registers to shared memory";
  let arguments = (ins Tile_F32:$value,
                       Arg<AttnGPU_BufferType, "", [MemWrite]>:$buffer);
  let assemblyFormat = [{
    $value `,` $buffer attr-dict `:` type($value) `->` type($buffer)
  }];
  let hasVerifier = 1;
}

def AttnGPU_ReadOp : AttnGPU_Op<"read"> {
  let summary = "Moves a tile from shared memory to registers";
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
    Arg<AnyTypeOf<[Tile_Narrow, AttnGPU_BufferType]>, "", [MemRead]>:$lhs,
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
    16-row operand, and `lhs` needs only 8 rows.

    ```mlir
    %s = attn_gpu.mma %q, transposed %k, %zero
        : !attn_gpu.buffer<64x128xbf16>, !attn_gpu.buffer<32x128xbf16>
        -> tensor<64x32xf32, #attn_gpu.layout<fragment, warps = 4>>
    ```
  }];
  let results = (outs Tile_F32:$result);
}

#endif // ATTN_DIALECT_GPU_IR_GPUOPS_TD
