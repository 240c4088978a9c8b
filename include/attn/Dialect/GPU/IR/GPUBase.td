//===- GPUBase.td - The attn_gpu dialect, layouts and types *- tablegen -*-===//

#ifndef ATTN_DIALECT_GPU_IR_GPUBASE_TD
#define ATTN_DIALECT_GPU_IR_GPUBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def AttnGPU_Dialect : Dialect {
  let name = "attn_gpu";
  let cppNamespace = "::mlir::attn_gpu";
  let summary = "Layouts, shared memory and concurrency (internal)";
  let description = [{
    These ops mix with those of `attn_tile`. A tile in registers carries a layout
    as its encoding; a tile in shared memory is a buffer. A ring is a bounded
    queue of buffers, and its ops name no buffer and no barrier: `attn-lower-sync`
    derives those.

    An op is run by a *team*: the warps of one slice inside `attn_tile.fork`, those
    of one role inside `attn_gpu.roles`, and otherwise the whole block.

    This dialect is internal and may change in any release.
  }];
  let dependentDialects = ["::mlir::attn_tile::AttnTileDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def AttnGPU_Pattern : I32Enum<"LayoutKind", "layout kind", [
  I32EnumCase<"Fragment", 0, "fragment">,
  I32EnumCase<"Transposed", 1, "transposed">,
  I32EnumCase<"Linear", 2, "linear">,
  I32EnumCase<"Lanes", 3, "lanes">
]> {
  let cppNamespace = "::mlir::attn_gpu";
}

def AttnGPU_LayoutAttr : AttrDef<AttnGPU_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Which thread holds which element of a tile";
  let description = [{
    | Kind | A lane holds | Use |
    |---|---|---|
    | `fragment` | Row `lane / 4`, columns `2 * (lane % 4)` and the next, of each 8 x 8 block; each warp takes 16 rows in turn | Accumulators and left operands |
    | `transposed` | The same with rows and columns exchanged | Accumulators of `swapped` products |
    | `linear` | Four adjacent columns; `lanes` lanes lie along a row | Tiles that meet no product |
    | `lanes` | Row `lane`, in every warp | Gather indices |

    Along an extent of 1, every thread has a copy.

    With `parts`, there are that many sets of `warps` warps, and each holds one
    contiguous part of the columns. Otherwise further sets hold copies.

    In a fragment or transposed layout with a `stretch` of 2 or 4, a lane's runs of
    adjacent columns are so many times as long. That is how `ldmatrix` deals out
    elements of 8 and of 4 bits.

    ```mlir
    tensor<128x64xf32, #attn_gpu.layout<fragment, warps = 4>>
    ```
  }];
  let parameters = (ins EnumParameter<AttnGPU_Pattern>:$kind,
                        DefaultValuedParameter<"int64_t", "1">:$warps,
                        DefaultValuedParameter<"int64_t", "0">:$lanes,
                        DefaultValuedParameter<"int64_t", "1">:$stretch,
                        DefaultValuedParameter<"int64_t", "1">:$parts);
  let assemblyFormat = "`<` $kind (`,` struct($warps, $lanes, $stretch, $parts)^)? `>`";
  let genVerifyDecl = 1;
}

def AttnGPU_BufferType : TypeDef<AttnGPU_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "A tile in shared memory";
  let description = [{
    A tile of 8 or 16 bits is cut into panels of 128, 64, 32 or 16 bytes, the
    widest that divides it, and each panel is swizzled, so that neither copies nor
    matrix loads meet bank conflicts. The rows of an `f32` tile are padded instead.

    Panels follow one another, unless the buffer is `interleaved`: then all
    panels of 8 rows lie together, so that one tensor copy can fill a page's rows.
    `panel` limits their width, in bytes, so that a tile whose rows are cut into
    shorter runs in global memory can lie in the same way here.
    If the buffer is `padded`, panels have just that width, and the last has room
    to spare.

    A `packed` buffer holds the result of a packed `attn_tile.load` as it lies in
    memory: its codes, like a buffer of `i8`, and then the scales of one row after another.

    ```mlir
    !attn_gpu.buffer<64 x 128 x bf16>
    ```
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$columns, "Type":$elementType,
                        "bool":$interleaved, "int64_t":$widestPanel, "bool":$padded,
                        OptionalParameter<"attn::FieldAttr">:$packing);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kLineBytes = 128;
    static BufferType get(ShapedType tile, bool interleaved = false,
                          int64_t widestPanel = kLineBytes, bool padded = false,
                          attn::FieldAttr packing = {});
    /// The bytes of a packed buffer's codes. Any other buffer is its own.
    BufferType getCodes() const;
    /// What an element takes, without any scale.
    int64_t getStoredBits() const;
    RankedTensorType getTileType() const;
    bool isSwizzled() const { return attn::getBits(getElementType()) <= 16; }
    /// This and the next four do not describe a packed buffer, but its codes.
    int64_t getPanelColumns() const;
    int64_t getPanels() const;
    /// Bytes from one row to the next, within a panel.
    int64_t getPitch() const;
    /// Bytes from one panel to the next, and from one group of 8 rows to the next.
    int64_t getPanelStride() const;
    int64_t getGroupStride() const;
    int64_t getBytes() const;
    int64_t getAlignment() const;
  }];
}

class AttnGPU_BuffersType<string name, string keyword> : TypeDef<AttnGPU_Dialect, name> {
  let mnemonic = keyword;
  let parameters = (ins "int64_t":$size, "BufferType":$buffer);
  let assemblyFormat = "`<` $size `of` $buffer `>`";
  let genVerifyDecl = 1;
}

def AttnGPU_RingType : AttnGPU_BuffersType<"Ring", "ring"> {
  let summary = "A bounded queue of buffers";
}

def AttnGPU_StackType : AttnGPU_BuffersType<"Stack", "stack"> {
  let summary = "An array of buffers";
}

def AttnGPU_PendingType : TypeDef<AttnGPU_Dialect, "Pending"> {
  let mnemonic = "pending";
  let summary = "The result of a product that may not have finished";
  let parameters = (ins "RankedTensorType":$tile);
  let assemblyFormat = "`<` $tile `>`";
}

def AttnGPU_TensorMapType : TypeDef<AttnGPU_Dialect, "TensorMap"> {
  let mnemonic = "tensor_map";
  let summary = "The 128 bytes by which the copy engine knows a buffer";
}

#endif // ATTN_DIALECT_GPU_IR_GPUBASE_TD
