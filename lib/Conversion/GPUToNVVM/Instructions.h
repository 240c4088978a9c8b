//===- Instructions.h - The PTX that kernels are made of --------*- C++ -*-===//
//
// Each function builds one instruction, as an NVVM op where that will do. All
// inline assembly is here. Global addresses are i64 and shared ones i32; a pair
// of 16-bit elements is an i32.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_INSTRUCTIONS_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_INSTRUCTIONS_H

#include "attn/Support/Scalar.h"

namespace mlir::attn::ptx {

using Values = SmallVector<Value>;

/// In the real block; see KernelFrame.
Scalar getThread(ScalarBuilder &b);
Scalar getLane(ScalarBuilder &b);

/// The value that `lane` has.
Scalar shuffleFrom(ScalarBuilder &b, Value value, Value lane);
/// The value of the lane whose number differs by the bits of `distance`.
Scalar shuffleAcross(ScalarBuilder &b, Value value, int64_t distance);
Scalar voteAny(ScalarBuilder &b, Value condition);
Scalar sumLanes(ScalarBuilder &b, Value integer);

/// An i32 from narrower integers, lowest first, and back.
Value packWord(ScalarBuilder &b, ValueRange parts);
Values unpackWord(ScalarBuilder &b, Value word, int64_t parts);

Value packPair(ScalarBuilder &b, Value low, Value high, Type element);
Values unpackPair(ScalarBuilder &b, Value pair, Type element);

/// `a * factor + addend`, on pairs of `element`.
Value fmaPairs(ScalarBuilder &b, Value a, Value factor, Value addend,
               Type element);
Value maxPairs(ScalarBuilder &b, Value first, Value second, Type element);

/// The bits of `yes` where `mask` has ones, and elsewhere those of `no`. LLVM
/// cannot take this apart, nor move a shift across it.
Scalar selectBits(ScalarBuilder &b, Value mask, Value yes, Value no);

/// In a choice of `permuteBytes`: fill the byte with the chosen one's sign.
constexpr int kSignOf = 8;
/// Chooses each byte, lowest first, from those of `low` and then of `high`.
Scalar permuteBytes(ScalarBuilder &b, Value low, Value high,
                    std::array<int, 4> choices);
/// The same, with `skip` added to each choice.
Scalar permuteBytes(ScalarBuilder &b, Value low, Value high,
                    std::array<int, 4> choices, Scalar skip);

/// Two pairs of f16 from four bytes.
Values widenE4M3(ScalarBuilder &b, Value bytes);
/// Four bytes from four `f32`, with saturation.
Value narrowToFp8(ScalarBuilder &b, ValueRange values, Type format);

/// `count` values of `type`, or zeros if `condition` is false. The load is
/// issued where it stands, so it can be placed well before its use. A `stale`
/// one may race with a store, and leaves nothing in L1 for later loads to find.
Values loadGlobal(ScalarBuilder &b, Value address, Type type, int64_t count,
                  Value condition, bool stale = false);
/// An element that is surely there. LLVM and ptxas may move this load.
Value loadElement(ScalarBuilder &b, Value address, Type type);
/// Starts bringing a line into the L2 cache.
void prefetch(ScalarBuilder &b, Value address, Value condition);
void storeGlobal(ScalarBuilder &b, Value address, ValueRange values,
                 Value condition);
Values loadShared(ScalarBuilder &b, Value address, Type type, int64_t count);
/// An i32, or 0 if `condition` is false.
Value loadSharedIf(ScalarBuilder &b, Value address, Value condition);
void storeShared(ScalarBuilder &b, Value address, ValueRange values);

/// Starts writing 4, 8 or 16 `bytes`: the first `read` as a copy, then zeros.
void copyAsync(ScalarBuilder &b, Value to, Value from, int64_t bytes,
               Value read, Value condition, bool evictFirst);

/// Adds 1 if `condition` holds, and then gives the old value.
Scalar increment(ScalarBuilder &b, Value address, Value condition);

/// True in one lane of the warp.
Scalar elect(ScalarBuilder &b);

void initBarrier(ScalarBuilder &b, Value barrier, int64_t arrivals,
                 Value condition);
void arrive(ScalarBuilder &b, Value barrier, Value condition);
/// Lets the phase also wait for this thread's `cp.async`s so far.
void holdForCopies(ScalarBuilder &b, Value barrier);
/// Arrives, and lets the phase also wait for `bytes` of tensor copies or sends.
void expectBytes(ScalarBuilder &b, Value barrier, int64_t bytes);
void waitForPhase(ScalarBuilder &b, Value barrier, Value parity);
/// Starts copying the box at `coordinates`, which come innermost first.
void copyTensor(ScalarBuilder &b, Value to, Value map, ValueRange coordinates,
                Value barrier);

/// Starts a store of one or four `f32` to the shared memory of a `block` of the
/// cluster. Its bytes count on that block's `barrier`.
void send(ScalarBuilder &b, Value block, Value address, ValueRange values,
          Value barrier);

/// Four 8 x 8 blocks; each lane gives the address of one row.
Values loadMatrices(ScalarBuilder &b, Value address, bool transpose);
Value transposeMatrix(ScalarBuilder &b, Value block);
/// `c + a * b` for 16 rows of `a`, 8 columns of `b`, and a depth of 32 bytes.
Values multiplyMatrices(ScalarBuilder &b, Type element, ValueRange left,
                        ValueRange right, ValueRange acc);

/// An operand of wgmma in shared memory, at `16 * start + offset`. All but the
/// start counts bytes.
struct MatrixDescriptor {
  Scalar start;
  int64_t offset, leadingStride, groupStride, swizzle;
};
using LeftOperand = std::variant<MatrixDescriptor, Values>;

/// Starts `acc + left * right` for 64 rows and a depth of 32 bytes. An empty
/// `acc` is zero.
Values startProduct(ScalarBuilder &b, Type element, int64_t columns,
                    const LeftOperand &left, const MatrixDescriptor &right,
                    bool transposeRight, ValueRange acc);

/// The same values, but LLVM cannot move their computation or their uses across
/// this point. It does not know that wgmma uses registers after its
/// instruction.
Values pin(ScalarBuilder &b, ValueRange values);

// Approximations that flush subnormal numbers to zero.
Scalar exp2(ScalarBuilder &b, Value x);
Scalar log2(ScalarBuilder &b, Value x);
Scalar rsqrt(ScalarBuilder &b, Value x);
Scalar reciprocal(ScalarBuilder &b, Value x);

} // namespace mlir::attn::ptx

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_INSTRUCTIONS_H
