//===- LowerSync.h - What the two kinds of ring share -----------*- C++ -*-===//

#ifndef ATTN_LIB_DIALECT_GPU_TRANSFORMS_LOWERSYNC_H
#define ATTN_LIB_DIALECT_GPU_TRANSFORMS_LOWERSYNC_H

#include "attn/Dialect/GPU/IR/GPU.h"

namespace mlir::attn_gpu {

using attn::Scalar;
using attn::ScalarBuilder;

/// A mutable i32 that starts at 0. LLVM turns it into loop-carried values.
Value buildCell(ScalarBuilder &b, Operation *owner);

/// A thread's place at one end of a ring.
class Cursor {
public:
  Cursor(ScalarBuilder &b, RingOp ring, Value stack);

  Scalar getIndex(ScalarBuilder &b) const;
  /// 0 in the first lap, 1 in the second, and so on in turn.
  Scalar getParity(ScalarBuilder &b) const;
  Value getBuffer(ScalarBuilder &b) const;
  void advance(ScalarBuilder &b) const;

private:
  Scalar getCount(ScalarBuilder &b) const;

  Value stack;
  int64_t depth;
  /// The count goes round once a lap, or every two laps where phases matter.
  int64_t period;
  Value firstIndex, cell;
};

/// The buffers of `ring`, for all its teams.
Value buildStack(ScalarBuilder &b, RingOp ring);

CopyOp buildCopy(ScalarBuilder &b, FillOp fill, Value buffer);

/// Lets wgmma and tensor copies see what this thread wrote to shared memory.
void buildProxyFence(ScalarBuilder &b);

LogicalResult lowerToCopyGroups(attn_tile::KernelOp kernel,
                                ArrayRef<RingOp> rings);
void lowerToMbarriers(RolesOp roles, ArrayRef<RingOp> rings);
LogicalResult orderSends(attn_tile::KernelOp kernel);

} // namespace mlir::attn_gpu

#endif // ATTN_LIB_DIALECT_GPU_TRANSFORMS_LOWERSYNC_H
