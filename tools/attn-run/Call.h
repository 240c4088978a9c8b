//===- Call.h - A function with its arguments on a device -------*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_CALL_H
#define ATTN_TOOLS_RUN_CALL_H

#include "Device.h"
#include "attn/runtime.hpp"

#include <deque>

namespace mlir::attn::run {

class Call {
public:
  explicit Call(const ::attn::FunctionHandle &function) : function(function) {}

  /// Gives the function the values of `parameters`, which must outlive the
  /// call, and a workspace full of NaN.
  Error bind(ValueRange parameters, Environment &environment);

  /// Runs the function, and leaves its results in the environment.
  Error run();
  Expected<double> time();

private:
  Error addTensor(Tensor &tensor);
  Error launch(void *stream);

  const ::attn::FunctionHandle &function;
  std::unique_ptr<Device> device;
  SmallVector<attn_value> arguments;
  /// Each tensor of the host's, and how the runtime sees it.
  std::deque<std::pair<Tensor *, attn_tensor>> tensors;
  std::vector<char> hostWorkspace;
  void *workspace = nullptr;
};

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_CALL_H
