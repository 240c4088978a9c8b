//===- Attn.h - The attn dialect --------------------------------*- C++ -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_ATTN_H
#define ATTN_DIALECT_ATTN_IR_ATTN_H

#include "attn/Dialect/Attn/IR/Chip.h"
#include "attn/Dialect/Attn/IR/Schedule.h"
#include "attn/Support/Formats.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#define GET_ATTRDEF_CLASSES
#include "attn/Dialect/Attn/IR/AttnAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "attn/Dialect/Attn/IR/AttnTypes.h.inc"

#include "attn/Dialect/Attn/IR/AttnDialect.h.inc"

namespace mlir::attn {

/// Lengths and window sizes are clamped to this, so that the sum of two fits
/// an i32.
constexpr int32_t kMaxLength = (1 << 30) - 1;

/// The arguments of a `mask` region. A `score` region has the score first.
enum MaskArgument : uint8_t { kSequence, kHead, kQueryPosition, kKeyPosition };

/// Whether `type` is memref<?xi32>.
bool isIntList(Type type);

/// That of the result of `attn.plan_prefixes`.
MemRefType getPlanType(MLIRContext *context);

/// The chip of that name. If there is none, an error at `op` lists the targets.
const Chip *lookupChip(Operation *op, StringRef target);

/// How messages refer to a buffer: by its `attn.name` if it has one.
std::string describeBuffer(Value buffer);

/// Whether `buffer` is an argument marked `attn.unaligned`.
bool isUnaligned(Value buffer);

} // namespace mlir::attn

#include "attn/Dialect/Attn/IR/AttnInterfaces.h.inc"
#define GET_OP_CLASSES
#include "attn/Dialect/Attn/IR/AttnOps.h.inc"

namespace mlir::attn {

/// Keys or values that lie in one buffer.
struct Segment {
  ViewOpInterface view;
  /// Null if each query has all the keys of its sequence.
  IndexedKVOp list;
};

/// The one or two that `view` is made of, or is a slice of. None if it does not
/// come straight from view ops.
SmallVector<Segment, 2> getSegments(Value view);

/// That of the first segment, or null.
ViewOpInterface getView(Value view);

} // namespace mlir::attn

#endif // ATTN_DIALECT_ATTN_IR_ATTN_H
