//===- KernelFrame.h - A kernel's parameters, threads and memory -*- C++
//-*-===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_KERNELFRAME_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_KERNELFRAME_H

#include "attn/Conversion/ParameterBlock.h"
#include "attn/Dialect/Tile/IR/Tile.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::attn {

/// Turns a kernel into an `llvm.func` in two steps. In between, the kernel's
/// body is lowered in place, and asks the frame about its buffers and threads.
///
/// A kernel is written for one work item in a block. With several `items`, each
/// has a part of the real block, which the frame presents as a block of its
/// own. Neighbouring items read neighbouring heads, and on one SM they keep in
/// step, so the memory serves both from one open row.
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
  bool unpacksRecords() const { return hasRecords; }
  bool widensBlocks() const { return hasBlocks; }
  bool hasRoles() const { return schedule.hasRoles(); }

  /// This warp's number, in a form that ptxas knows to be uniform.
  Value getWarp() const { return warp; }
  Scalar getThread(ScalarBuilder &b) const;
  /// A cluster counts as one.
  Scalar getBlock(ScalarBuilder &b) const;
  Scalar getBlockInCluster(ScalarBuilder &b) const;
  /// The number of this thread's part of the real block; null with one item.
  Value getPart() const { return part; }

  /// Replaces the `gpu` dialect's numbers of blocks and warps.
  void lowerIds() const;

  /// Replaces the kernel, whose buffers must have no uses left.
  gpu::GPUModuleOp finish();

private:
  Scalar buildWarp(ScalarBuilder &b) const;
  Value getField(Value buffer, ParameterBlock::Kind kind,
                 unsigned dimension) const;

  attn_tile::KernelOp kernel;
  const Chip &chip;
  ScheduleAttr schedule;
  ParameterBlock parameters;
  bool hasRecords = false, hasBlocks = false;
  /// By their offset in the block.
  DenseMap<int64_t, Value> fields;
  Value sharedBase, warp, part;
};

/// What the lowering of one op works with. A tile has become its registers, in
/// the order of its Distribution, and a buffer its address.
class ThreadBuilder : public ScalarBuilder {
public:
  ThreadBuilder(Location location, const OpBuilder &builder,
                const KernelFrame &frame)
      : ScalarBuilder(location, builder), frame(frame) {}

  Scalar getThread() { return frame.getThread(*this); }
  /// Goes on in the body of a loop that is never unrolled; gives its variable.
  Scalar enterRolledLoop(int64_t end, int64_t step);

  const KernelFrame &frame;
};

void keepRolled(scf::ForOp loop);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_KERNELFRAME_H
