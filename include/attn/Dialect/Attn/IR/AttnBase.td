//===- AttnBase.td - The attn dialect and its types --------*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_ATTNBASE_TD
#define ATTN_DIALECT_ATTN_IR_ATTNBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Attn_Dialect : Dialect {
  let name = "attn";
  let cppNamespace = "::mlir::attn";
  let summary = "What an attention call computes";
  let description = [{
    A program is a `func.func` over buffers and scalars whose body holds these
    ops. They say what is computed and nothing of how. Head counts and sizes,
    element types, the page size and the regions are fixed at compile time;
    batch size, lengths, addresses, `?` strides, scales and window sizes are
    given with each call.

    These rules hold for every op, on every target:

    1. Query row `i` of a sequence with `Sq` queries and `Sk` keys sits at
       position `i + Sk - Sq`. Window bounds are inclusive.
    2. A row that sees no key gives zeros and a log-sum-exp (LSE) of `-inf`.
       An LSE in memory is a natural logarithm.
    3. Cache slots past a sequence's end or left of its window, and unused
       page-table entries, may hold anything and never affect a result.
    4. Softmax statistics and accumulators are `f32`; addresses are 64-bit.
       Shared memory puts no limit on the context. A sequence has fewer than
       2^30 keys.
    5. The same call gives the same bits.
    6. A bad page id, length or offset gives rows of NaN, never an access
       outside the given buffers.

    A buffer of queries, keys, values or results starts on a multiple of 16
    bytes, and so does each of its rows. An argument marked `{attn.unaligned}`
    need only be aligned to its elements, and takes a slower route.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let discardableAttrs = (ins "::mlir::StringAttr":$name,
                              "::mlir::attn::TargetAttr":$target,
                              "::mlir::UnitAttr":$unaligned);
  let extraClassDeclaration = "void registerAttributes();";
}

def Attn_KVType : TypeDef<Attn_Dialect, "KV"> {
  let mnemonic = "kv";
  let summary = "The keys or the values of a batch of sequences";
  let description = [{
    `page` is the number of tokens in a page, and is absent if there is no
    paging. `dim` is a multiple of 8 up to 576. Elements
    are `f16`, `bf16`, `f32`, `f8E4M3FN`, `f8E5M2` or `i8`.

    ```mlir
    !attn.kv<heads = 8, dim = 128, bf16, page = 16>
    ```
  }];
  let parameters = (ins "int64_t":$heads, "int64_t":$dim, "Type":$elementType,
                        DefaultValuedParameter<"int64_t", "0">:$page);
  let assemblyFormat = [{
    `<` `heads` `=` $heads `,` `dim` `=` $dim `,` $elementType
        (`,` `page` `=` $page^)? `>`
  }];
  let extraClassDeclaration = [{
    /// The columns of its tiles. Products take 16 at a time, and warps divide a
    /// wide head into whole panels of shared memory.
    int64_t getPaddedDim() const {
      return llvm::alignTo(getDim(), getDim() > 256 ? 64 : 16);
    }
  }];
  let genVerifyDecl = 1;
}

def Attn_Format : Type<CPred<"::mlir::attn::isFormat($_self)">, "FP8 or i8">;

class Attn_Op<string mnemonic, list<Trait> traits = []>
    : Op<Attn_Dialect, mnemonic, traits>;

class Attn_Buffer<list<Type> elements, int rank> : MemRefRankOf<elements, [rank]>;

def Attn_IntList
    : Type<CPred<"::mlir::attn::isIntList($_self)">, "memref<?xi32>",
           "::mlir::MemRefType">,
      BuildableType<"::mlir::MemRefType::get({::mlir::ShapedType::kDynamic}, "
                    "$_builder.getI32Type())">;

def Attn_SplitType : TypeDef<Attn_Dialect, "Split"> {
  let mnemonic = "split";
  let summary = "How many partitions each sequence has, and where (internal)";
}

#endif // ATTN_DIALECT_ATTN_IR_ATTNBASE_TD
