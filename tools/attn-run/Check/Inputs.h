//===- Inputs.h - Seeded arguments for any function -------------*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_CHECK_INPUTS_H
#define ATTN_TOOLS_RUN_CHECK_INPUTS_H

#include "Draw.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::attn::run {

/// What to choose where the user has chosen nothing.
enum class Purpose : uint8_t {
  /// Short sequences that end on both sides of page and tile boundaries.
  Check,
  /// Equal sequences, long enough to time.
  Bench
};

struct InputOptions {
  /// Keys of each sequence.
  SmallVector<int64_t> lengths;
  /// Query tokens of each sequence, for ops that take `starts`.
  SmallVector<int64_t> queryLengths;
  /// The extent of partial results, if it is positive.
  int64_t partitions = 0;
  uint64_t seed = 0;
  /// Scalar arguments, by their position.
  DenseMap<unsigned, Number> scalars;
};

struct Inputs {
  /// A value for each argument of the function.
  Environment arguments;
  /// As they were chosen; no query lengths if no op takes `starts`.
  SmallVector<int64_t> lengths, queryLengths;
};

/// Gives each argument what its role in the function's ops calls for. Outputs,
/// and all else that must not affect the results, hold NaN or wild indices.
Expected<Inputs> generateInputs(func::FuncOp function, Purpose purpose,
                                const InputOptions &options);

/// Makes the arguments that the cache operations among `ops` still lack. The
/// last `queryLengths` tokens of each sequence are new. If attention has fixed
/// their number, `tokens` says so.
void drawCacheInputs(ArrayRef<Operation *> ops, Draw &draw,
                     const Inputs &inputs, std::optional<int64_t> tokens);

void drawIndexerInputs(IndexerLogitsOp op, Draw &draw, const Inputs &inputs);

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_CHECK_INPUTS_H
