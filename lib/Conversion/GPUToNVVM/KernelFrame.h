//===- KernelFrame.h - A kernel's parameters and shared memory --*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_KERNELFRAME_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_KERNELFRAME_H

#include "attn/Conversion/ParameterBlock.h"
#include "attn/Dialect/Tile/IR/Tile.h"
#include "attn/Support/Scalar.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::attn {

/// Turns a kernel into an `llvm.func` in two steps. In between, the kernel's
/// body is lowered in place, and asks the frame about its buffers.
class KernelFrame {
public:
  KernelFrame(attn_tile::KernelOp kernel, const Chip &chip);

  /// Reads the parameter block at the top of the kernel. Call this again after
  /// a clean-up, which removes the reads that had no use yet.
  void readParameters();

  /// Brings all parameters into the constant cache at the top of the kernel.
  /// ptxas reads each just before its use, which would wait for the miss.
  void warmParameters();

  /// All as i64; strides count bytes.
  Scalar getAddress(ScalarBuilder &b, Value buffer) const;
  Scalar getSize(ScalarBuilder &b, Value buffer, unsigned dimension) const;
  Scalar getStride(ScalarBuilder &b, Value buffer, unsigned dimension) const;

  Value getTensorMap(Value map) const {
    return getField(map, ParameterBlock::Kind::TensorMap, 0);
  }

  /// The address of the block's shared memory.
  Value getSharedBase() const { return sharedBase; }

  const Chip &getChip() const { return chip; }
  bool hasRoles() const { return schedule.getLoad() == LoadKind::Tma; }

  /// This warp's number, in a form that ptxas knows to be uniform.
  Value getWarp() const { return warp; }

  /// Replaces the kernel, whose buffers must have no uses left.
  gpu::GPUModuleOp finish();

private:
  Value getField(Value buffer, ParameterBlock::Kind kind,
                 unsigned dimension) const;

  attn_tile::KernelOp kernel;
  const Chip &chip;
  ScheduleAttr schedule;
  ParameterBlock parameters;
  /// By their offset in the block.
  DenseMap<int64_t, Value> fields;
  Value sharedBase, warp;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_KERNELFRAME_H
