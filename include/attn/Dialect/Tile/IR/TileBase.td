//===- TileBase.td - The attn_tile dialect -----------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_TILE_IR_TILEBASE_TD
#define ATTN_DIALECT_TILE_IR_TILEBASE_TD

include "attn/Dialect/Attn/IR/AttnRecords.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def AttnTile_Dialect : Dialect {
  let name = "attn_tile";
  let cppNamespace = "::mlir::attn_tile";
  let summary = "One work item as a sequential program on tiles (internal)";
  let description = [{
    A tile is a statically shaped tensor of rank 2, and a value. A row statistic
    is a tile of one column. Control flow is `scf`; scalars are `arith` on
    `i32`. Nothing here knows of threads, shared memory or attention's variants,
    so the GPU and the CPU both start from this level.

    This dialect is internal and may change in any release.
  }];
  let dependentDialects = ["::mlir::attn::AttnDialect"];
}

class Tile_Of<list<Type> elements>
    : RankedTensorOf<elements, [HasAnyRankOfPred<[2]>, HasStaticShapePred], "tile">;
def Tile_Number : Tile_Of<[Attn_Format, F16, BF16, F32]>;
def Tile_Float : Tile_Of<[F16, BF16, F32]>;
def Tile_Wide : Tile_Of<[F32, I32, I1]>;
def Tile_F32 : Tile_Of<[F32]>;

def Tile_Reduction : I32EnumAttr<"Reduction", "reduction", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Max", 1, "max">
]> {
  let cppNamespace = "::mlir::attn_tile";
}

// The operands and the syntax of every op that moves a tile to or from a buffer.
class Tile_Access<MemoryEffect effect> {
  dag arguments = (ins
    Arg<AnyStridedMemRef, "", [effect]>:$memref, Variadic<I32>:$indices,
    Optional<Tile_Of<[I32]>>:$gather, DenseI64ArrayAttr:$box,
    I32:$rowBegin, I32:$rowEnd, UnitAttr:$transposed, UnitAttr:$wrap,
    DefaultValuedAttr<I64Attr, "1">:$columnDims,
    OptionalAttr<Attn_RecordAttr>:$record,
    Arg<Optional<AnyStridedMemRef>, "", [effect]>:$tail);
}
// A builder's arguments for those, from an `Access` named `access`.
defvar Tile_AccessFields = [{
  access.memref, access.indices, access.gather, access.box, access.rowBegin,
  access.rowEnd, access.transposed, access.wrap, access.columnDims, access.record,
  access.tail
}];
defvar Tile_AccessFormat = !strconcat([{
  (`transposed` $transposed^)?
  $memref `[` $indices `]` (`gather` `(` $gather^ `:` type($gather) `)`)?
  (`wrap` $wrap^)? `box` $box (`column_dims` $columnDims^)?
  `rows` $rowBegin `to` $rowEnd (`record` `(` qualified($record)^ `)`)?
}], Attn_TailFormat);

def Tile_AccessOpInterface : OpInterface<"AccessOpInterface"> {
  let cppNamespace = "::mlir::attn_tile";
  let description = "Addresses a tile in a buffer, as `attn_tile.load` describes.";
  let methods = [
    InterfaceMethod<"", "TypedValue<MemRefType>", "getMemref">,
    InterfaceMethod<"", "OperandRange", "getIndices">,
    InterfaceMethod<"", "TypedValue<RankedTensorType>", "getGather">,
    InterfaceMethod<"", "ArrayRef<int64_t>", "getBox">,
    InterfaceMethod<"", "Value", "getRowBegin">,
    InterfaceMethod<"", "Value", "getRowEnd">,
    InterfaceMethod<"", "bool", "getTransposed">,
    InterfaceMethod<"", "bool", "getWrap">,
    InterfaceMethod<"", "uint64_t", "getColumnDims">,
    InterfaceMethod<"", "::mlir::attn::RecordAttr", "getRecordAttr">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getTail">,
    InterfaceMethod<"", "ShapedType", "getTileType">
  ];
  let extraClassDeclaration = [{
    Access getAccess();
    /// A tile of one column takes its rows from every dimension of the box.
    bool hasColumnDim() { return getTileType().getDimSize(!getTransposed()) > 1; }
    ArrayRef<int64_t> getRowBox() {
      return getBox().drop_back(hasColumnDim() ? getColumnDims() : 0);
    }
    int64_t getRowsPerBox() { return ShapedType::getNumElements(getRowBox()); }
    Type getStoredElement() { return getMemref().getType().getElementType(); }
    /// Rows and columns beyond these are padding. Of records, columns count bytes.
    int64_t getCoveredRows() {
      return getRowsPerBox() * (getGather() ? getGather().getType().getDimSize(0) : 1);
    }
    int64_t getCoveredColumns() {
      return ShapedType::getNumElements(getBox().drop_front(getRowBox().size()));
    }
    /// The length of the runs in which neighbours are neighbours in memory too.
    int64_t getAdjacentColumns();
    int64_t getAdjacentRows();
  }];
  let verify = "return ::mlir::attn_tile::detail::verifyAccess($_op);";
}

#endif // ATTN_DIALECT_TILE_IR_TILEBASE_TD
