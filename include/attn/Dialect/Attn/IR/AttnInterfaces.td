//===- AttnInterfaces.td - What the attention ops share ----*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_ATTNINTERFACES_TD
#define ATTN_DIALECT_ATTN_IR_ATTNINTERFACES_TD

include "mlir/IR/OpBase.td"

def Attn_ViewOpInterface : OpInterface<"ViewOpInterface"> {
  let cppNamespace = "::mlir::attn";
  let description = "An op that views a buffer as keys or values.";
  let methods = [
    InterfaceMethod<"", "TypedValue<MemRefType>", "getMemory">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getScales">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getTokenScales">,
    InterfaceMethod<"", "RecordAttr", "getRecordAttr">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getTail">,
    InterfaceMethod<"The tables, lengths and offsets; null where absent.",
      "SmallVector<Value>", "getSequenceBuffers">,
    InterfaceMethod<"Builds the host's arithmetic, on indices. Null if any number will do.",
      "Scalar", "countSequences", (ins "ScalarBuilder &":$b)>,
    InterfaceMethod<"The same, for an upper bound on every sequence's length.",
      "Scalar", "getCapacity", (ins "ScalarBuilder &":$b)>
  ];
  let extraClassDeclaration = [{
    KVType getViewType() { return cast<KVType>(getOperation()->getResult(0).getType()); }
    /// The field of block-scaled records; otherwise null.
    FieldAttr getBlocks() {
      return getRecordAttr() ? getRecordAttr().getBlocks(getMemory(), getTail()) : nullptr;
    }
  }];
}

def Attn_AttentionOpInterface : OpInterface<"AttentionOpInterface"> {
  let cppNamespace = "::mlir::attn";
  let description = "An op that attends from queries to keys and values.";
  let methods = [
    InterfaceMethod<"", "TypedValue<MemRefType>", "getQuery">,
    InterfaceMethod<"", "OpOperand &", "getQueryMutable">,
    InterfaceMethod<"", "TypedValue<KVType>", "getKeys">,
    InterfaceMethod<"", "TypedValue<KVType>", "getValues">,
    InterfaceMethod<"", "Value", "getScale">,
    InterfaceMethod<"", "bool", "getCausal">,
    InterfaceMethod<"No values, or left and right.", "OperandRange", "getWindow">,
    InterfaceMethod<"", "bool", "getInvariant">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getSinks">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getKvHeads">,
    InterfaceMethod<"", "bool", "getIfIrregular">,
    InterfaceMethod<"", "void", "setIfIrregular", (ins "bool":$value)>,
    InterfaceMethod<"", "MutableOperandRange", "getKvHeadsMutable">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getPrefixes">,
    InterfaceMethod<"", "MutableOperandRange", "getPrefixesMutable">,
    InterfaceMethod<"No values, or parts, max and sum.", "OperandRange", "getPrefixResults">,
    InterfaceMethod<"", "MutableOperandRange", "getPrefixResultsMutable">,
    InterfaceMethod<"", "Region &", "getScore">,
    InterfaceMethod<"", "Region &", "getMask">,
    InterfaceMethod<"", "Region &", "getValid">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getOut">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getLse">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getKeyLse">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getKeyMax">,
    InterfaceMethod<"", "ScheduleAttr", "getScheduleAttr">,
    InterfaceMethod<"", "void", "setScheduleAttr", (ins "ScheduleAttr":$schedule)>,
    InterfaceMethod<"Each sequence's first query row; null if all have `getTokens`.",
      "Value", "getQueryStarts">,
    InterfaceMethod<"Query tokens a sequence; with starts, the most of a short one.",
      "uint64_t", "getTokens">,
    InterfaceMethod<"", "TypedValue<IntegerType>", "getLongest">,
    InterfaceMethod<"", "std::optional<Subset>", "getSubset">,
    InterfaceMethod<"", "TypedValue<IndexType>", "getFewKeys">,
    InterfaceMethod<"", "TypedValue<MemRefType>", "getUnless">,
    InterfaceMethod<"Removes `causal` and `window`.", "void", "dropShortForms",
      (ins), [{
        $_op.setCausal(false);
        $_op.getWindowMutable().clear();
      }]>
  ];
  let extraClassDeclaration = [{
    int64_t getHeads() { return getQuery().getType().getDimSize(1); }
    /// The types in which queries are multiplied by keys, and weights by values, unless
    /// the schedule has `fp8_scores`.
    struct ProductTypes {
      Type scores, values;
    };
    ProductTypes getProductTypes();
    /// Whether keys and values are block-scaled records whose tiles are loaded `packed`.
    bool packsBlocks();
    /// Neighbouring query heads that are known to read the same KV head.
    int64_t getGroup() {
      return getKvHeads() ? 1 : getHeads() / getKeys().getType().getHeads();
    }
    /// Whether each query has a list of its keys.
    bool isIndexed();
    /// Builds the host's arithmetic, on indices.
    Scalar countSequences(ScalarBuilder &b);
    /// Whether a sequence may have more than `getTokens` queries.
    bool isRagged() {
      return isForPrefixes() || (getQueryStarts() && getSubset() != Subset::Short);
    }
    /// Whether its sequences are the groups of its plan.
    bool isForPrefixes() { return getSubset() == Subset::Prefixes; }
    /// Whether its sequences leave their shared keys to such an op.
    bool skipsPrefixes() { return !getPrefixResults().empty() && !isRagged(); }
  }];
}

#endif // ATTN_DIALECT_ATTN_IR_ATTNINTERFACES_TD
