//===- AttnRecords.td - Cache formats as data --------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_ATTNRECORDS_TD
#define ATTN_DIALECT_ATTN_IR_ATTNRECORDS_TD

include "attn/Dialect/Attn/IR/AttnBase.td"

def Attn_FieldAttr : AttrDef<Attn_Dialect, "Field"> {
  let mnemonic = "field";
  let summary = "A run of numbers among a record's bytes";
  let description = [{
    `count` codes of one type lie side by side from the byte `offset` on. Of two
    4-bit codes in a byte, the first has the low bits. With `times`, the codes
    fall into as many equal groups as that field has scales, and each stands for
    itself times the scale of its group.

    ```mlir
    #attn.field<512 of f8E4M3FN at 0 times <4 of f32 at 512>>
    ```
  }];
  let parameters = (ins "int64_t":$count, "Type":$codeType, "int64_t":$offset,
                        OptionalParameter<"FieldAttr">:$scales);
  let assemblyFormat = "`<` $count `of` $codeType `at` $offset (`times` $scales^)? `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getBits() const { return getCodeType().getIntOrFloatBitWidth(); }
    /// The byte after the last code.
    int64_t getEnd() const { return getOffset() + getCount() * getBits() / 8; }
    /// The codes that share a scale.
    int64_t getGroup() const { return getCount() / getScales().getCount(); }
    /// Whether a packed tile can hold this field as `element`s.
    bool widensExactlyTo(Type element) const;
    /// The power of two by which a packed tile's values are multiplied. It lets
    /// one instruction apply a scale and the bias that a code's exponent lacks.
    double getPackedFactor() const;
    /// Builds the `f32` that a code stands for. `readByte` gives a byte of the
    /// record, as an `i8`, and is told which field it belongs to.
    Scalar read(ScalarBuilder &b, Scalar index,
                function_ref<Scalar(FieldAttr, Scalar)> readByte) const;
  }];
}

def Attn_RecordAttr : AttrDef<Attn_Dialect, "Record"> {
  let mnemonic = "record";
  let summary = "How the bytes of one head of one token stand for its columns";
  let description = [{
    Each field gives the next columns, and their values are rounded to the 16-bit
    type that they are read as.

    | Of a field | Must be |
    |---|---|
    | The codes | `f16`, `bf16`, `f8E4M3FN`, `f8E5M2`, `i8` or `f4E2M1FN`, and a multiple of 64, at a multiple of 16 bytes |
    | Its scales | `f32`, `f8E4M3FN` or `f8E8M0FNU`, each for a multiple of 16 codes of at most 8 bits, and aligned |

    A buffer of records has `i8` elements, and a record's bytes as its last
    dimension, a multiple of 16. Some formats keep their scales apart, at the end of a
    page. Those are a second buffer, the *tail*, whose bytes are numbered after
    those of the first.

    A record is *block-scaled* if it has one field, with a scale of 8 bits for every 16 or
    32 codes, and those scales are its tail. NVFP4, MXFP4 and MXFP8 are such records.

    ```mlir
    #attn.record<<512 of f8E4M3FN at 0 times <4 of f32 at 512>>, <64 of bf16 at 528>>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"FieldAttr">:$fields);
  let assemblyFormat = "`<` $fields `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getColumns() const;
    /// The one field of a block-scaled record in these buffers; otherwise null.
    FieldAttr getBlocks(Value memory, Value tail) const;
    /// Checks that these buffers can hold such records. `tail` may be null.
    LogicalResult verifyBuffers(Operation *op, Value memory, Value tail) const;
  }];
}

defvar Attn_TailFormat = "(`tail` `(` $tail^ `:` type($tail) `)`)?";

#endif // ATTN_DIALECT_ATTN_IR_ATTNRECORDS_TD
