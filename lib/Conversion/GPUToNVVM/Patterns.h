//===- Patterns.h - From tiles to one thread's registers --------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_PATTERNS_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_PATTERNS_H

#include "Distribution.h"
#include "Instructions.h"
#include "KernelFrame.h"
#include "mlir/Transforms/DialectConversion.h"

namespace mlir::attn {

using ptx::Values;

template <typename Op>
using Converted = typename Op::template GenericAdaptor<ArrayRef<ValueRange>>;

/// Makes patterns of functions that return the values of an op's result.
class Lowerings {
public:
  Lowerings(RewritePatternSet &patterns, const TypeConverter &types,
            const KernelFrame &frame)
      : patterns(patterns), types(types), frame(frame) {}

  template <typename Op>
  void add(Values (*lower)(ThreadBuilder &, Op, Converted<Op>)) {
    patterns.add<Pattern<Op>>(types, patterns.getContext(), frame, lower);
  }

private:
  template <typename Op>
  struct Pattern : OpConversionPattern<Op> {
    using Function = Values (*)(ThreadBuilder &, Op, Converted<Op>);

    Pattern(const TypeConverter &types, MLIRContext *context,
            const KernelFrame &frame, Function lower)
        : OpConversionPattern<Op>(types, context), frame(frame), lower(lower) {}

    LogicalResult
    matchAndRewrite(Op op, Converted<Op> operands,
                    ConversionPatternRewriter &rewriter) const override {
      ThreadBuilder b(op.getLoc(), rewriter, frame);
      Values result = lower(b, op, operands);
      if (op->getNumResults() == 0)
        rewriter.eraseOp(op);
      else
        rewriter.replaceOpWithMultiple(op, {result});
      return success();
    }

    const KernelFrame &frame;
    Function lower;
  };

  RewritePatternSet &patterns;
  const TypeConverter &types;
  const KernelFrame &frame;
};

void addElementwiseLowerings(Lowerings &lowerings);
void addMapLowering(Lowerings &lowerings);
void addGlobalMemoryLowerings(Lowerings &lowerings);
void addAsyncCopyLowering(Lowerings &lowerings);
void addSharedMemoryLowerings(Lowerings &lowerings);
void addMmaLowerings(Lowerings &lowerings);
void addFmaLowerings(Lowerings &lowerings);
void addWgmmaLowerings(Lowerings &lowerings);
void addRoleLowerings(Lowerings &lowerings);
void addBulkCopyLowering(Lowerings &lowerings);
void addWidenLowering(Lowerings &lowerings);

void copyRecords(ThreadBuilder &b, attn_gpu::CopyOp op,
                 Converted<attn_gpu::CopyOp> operands);

class TileLocator;
/// Starts the copies of a packed buffer's scales, which `tail` locates.
/// `condition` may be null.
void copyScales(ThreadBuilder &b, TileLocator tail, attn_gpu::BufferType type,
                Value buffer, int64_t warps, Value condition);

/// Numbers and lowers barriers and turns.
LogicalResult lowerBarriers(attn_tile::KernelOp kernel,
                            const KernelFrame &frame);

void expandScan(attn_tile::ScanOp scan);

/// Gives a kernel without a join one at its top.
void makeJoinExplicit(attn_tile::KernelOp kernel);
/// Runs last, when all that touches memory is plain to see.
void lowerJoins(attn_tile::KernelOp kernel, KernelFrame &frame);

/// Replaces `roles` by branches on the warp's number.
void dissolveRoles(attn_gpu::RolesOp roles, const KernelFrame &frame);

/// Lowers fetches and the math that LLVM has no instruction for.
void lowerScalarOps(Operation *root, const KernelFrame &frame);

/// An element of a `tile` in the lanes layout. All lanes must take part.
Scalar askLanes(ScalarBuilder &b, ValueRange tile, int64_t columns,
                Position row, int64_t column);

/// Where this warp's part of the right operand starts, for a product into
/// `acc`.
Scalar getOwnPart(ThreadBuilder &b, attn_gpu::BufferType type, Value buffer,
                  const Distribution &acc, bool transposed);

/// The address of an element of a buffer. In a swizzled one, only the
/// elements of an aligned 16 bytes are adjacent.
Scalar getSharedAddress(ScalarBuilder &b, attn_gpu::BufferType type,
                        Value buffer, Position row, Position column);

/// The address of a packed buffer's scale, by its number in the row.
Scalar getScaleAddress(ScalarBuilder &b, attn_gpu::BufferType type,
                       Value buffer, Position row, Position scale);

/// `getSharedAddress` for 16 bytes, ending in an XOR. ptxas 13.0 folds a
/// uniform addend into a `cp.async`, and if that has a cache hint, encodes an
/// illegal instruction.
Scalar getOpaqueSharedAddress(ScalarBuilder &b, attn_gpu::BufferType type,
                              Value buffer, Position row, Position column);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_PATTERNS_H
