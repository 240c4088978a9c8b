//===- Call.cpp - A function with its arguments on a device ---------------===//

#include "Call.h"
#include "Elements.h"
#include "mlir/IR/ValueRange.h"
#include "mlir/Support/DebugStringHelper.h"

using namespace mlir;
using namespace mlir::attn::run;

static Error toError(attn_status status) {
  return status == ATTN_OK ? Error::success()
                           : llvm::createStringError(attn_last_error());
}

Error Call::addTensor(Tensor &tensor) {
  std::string element = debugString(tensor.getElementType());
  const auto *type = ::attn::bundle::findElementType(element);
  if (!type)
    return makeError("a bundle has no tensors of {0}", element);
  attn_tensor view{nullptr,
                   attn_function_device(function.get())->memory,
                   static_cast<int32_t>(tensor.getShape().size()),
                   type->dtype,
                   tensor.getShape().data(),
                   tensor.getStrides().data(),
                   tensor.getOrigin()};
  RETURN_IF_ERROR(device->upload(tensor.getBytes()).moveInto(view.data));
  arguments.push_back(
      attn_tensor_value(&tensors.emplace_back(&tensor, view).second));
  return Error::success();
}

Error Call::bind(ValueRange parameters, Environment &environment) {
  RETURN_IF_ERROR(
      Device::open(*attn_function_device(function.get())).moveInto(device));
  for (Value parameter : parameters) {
    if (isa<MemRefType>(parameter.getType())) {
      RETURN_IF_ERROR(addTensor(environment.tensors.at(parameter)));
      continue;
    }
    const Number &number = environment.scalars.at(parameter);
    arguments.push_back(isa<FloatType>(parameter.getType())
                            ? attn_real_value(number.real)
                            : attn_integer_value(number.toArgument()));
  }
  size_t bytes = 0;
  RETURN_IF_ERROR(
      toError(::attn::getWorkspaceBytes(function, arguments, bytes)));
  hostWorkspace.assign(bytes, '\xff');
  return device->upload(hostWorkspace).moveInto(workspace);
}

Error Call::launch(void *stream) {
  return toError(::attn::run(function, arguments, workspace,
                             hostWorkspace.size(), stream));
}

Error Call::run() {
  RETURN_IF_ERROR(device->run([&](void *stream) { return launch(stream); }));
  for (auto &[tensor, view] : tensors)
    RETURN_IF_ERROR(device->download(view.data, tensor->getBytes()));
  return Error::success();
}

Expected<double> Call::time() {
  return device->time([&](void *stream) { return launch(stream); });
}
