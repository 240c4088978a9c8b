//===- Interpreter.h - Evaluates scalar ops in float64 ----------*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_CHECK_INTERPRETER_H
#define ATTN_TOOLS_RUN_CHECK_INTERPRETER_H

#include "../Tensor.h"
#include "mlir/IR/Region.h"

namespace mlir::attn::run {

/// Adds the results of an `arith` or `math` op of the host to `environment`.
Error interpret(Operation &op, Environment &environment);

/// A score or mask region, decoded once because it runs for every score. One
/// copy serves one thread.
class ScalarFunction {
public:
  /// `environment` gives what the region captures.
  static Expected<ScalarFunction> get(Region &region,
                                      const Environment &environment);

  Number operator()(ArrayRef<Number> arguments);

private:
  struct Step {
    std::function<Number(ArrayRef<Number>)> compute;
    SmallVector<unsigned> operands;
    unsigned result;
  };

  std::vector<Step> steps;
  /// The arguments come first.
  std::vector<Number> registers;
  unsigned yielded = 0;
};

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_CHECK_INTERPRETER_H
