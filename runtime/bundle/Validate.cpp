//===- Validate.cpp - What the schema cannot say about a bundle -----------===//

#include "BundleFile.h"

#include <algorithm>
#include <set>
#include <string_view>

using namespace attn::bundle;
using std::to_string;

/// Those of a value's `a`, `b` and `c` that name earlier values.
static std::vector<int64_t> getOperands(const ValueT &value) {
  if (value.opcode < Opcode::Add || value.opcode == Opcode::Alarm)
    return {};
  if (value.opcode == Opcode::Select)
    return {value.a, value.b, value.c};
  return {value.a, value.b};
}

namespace {
class Validator {
public:
  Validator(const BundleT &bundle, std::string &error)
      : bundle(bundle), error(error) {}

  bool check();

private:
  bool check(const KernelT &kernel);
  bool check(const ArgumentT &argument);
  bool check(const VariantT &variant, const FunctionT &function);
  bool check(const ValueT &value, size_t position, const FunctionT &function);
  bool check(const LaunchT &launch, const VariantT &variant);
  bool check(const TensorMapT &map, const LaunchT &launch,
             const VariantT &variant);

  bool checkIndex(const char *what, int64_t index, size_t count) {
    return (index >= 0 && static_cast<size_t>(index) < count) ||
           fail(std::string(what) + " " + to_string(index) +
                " is not one of the " + to_string(count) + " available");
  }
  bool fail(std::string cause) {
    error = std::move(cause);
    return false;
  }
  /// Says where the failure just reported lies.
  bool failIn(const std::string &place) { return fail(place + ": " + error); }

  const BundleT &bundle;
  std::string &error;
};
} // namespace

bool Validator::check() {
  for (const auto &kernel : bundle.kernels)
    if (!check(*kernel))
      return failIn("kernel '" + kernel->name + "'");

  std::set<std::string_view> names;
  for (const auto &function : bundle.functions) {
    std::string place = "function '" + function->name + "'";
    if (!names.insert(function->name).second)
      return fail(place + " is defined twice");
    for (const auto &argument : function->arguments)
      if (!check(*argument))
        return failIn(place + ", argument '" + argument->name + "'");
    for (const auto &variant : function->variants)
      if (!check(*variant, *function))
        return failIn(place + ", variant for " + variant->target);
  }
  return true;
}

bool Validator::check(const KernelT &kernel) {
  bool onCpu = kernel.target == "cpu";
  if (kernel.binary.empty() && (onCpu || kernel.ptx.empty()))
    return fail("it has no code");
  if (!onCpu && (kernel.threads == 0 || kernel.threads > 1024))
    return fail("a block cannot have " + to_string(kernel.threads) +
                " threads");
  return true;
}

bool Validator::check(const ArgumentT &argument) {
  if (argument.element > Element::MAX)
    return fail("element type " + to_string(int(argument.element)) +
                " needs a newer runtime");
  if (argument.shape.size() != argument.strides.size())
    return fail("its shape and strides differ in rank");
  auto isBad = [](int64_t number) { return number < -1; };
  if (std::ranges::any_of(argument.shape, isBad) ||
      std::ranges::any_of(argument.strides, isBad))
    return fail("it has a negative extent or stride");
  if (argument.is_buffer)
    return true;
  if (!argument.shape.empty() || argument.is_written)
    return fail("a scalar has no shape and is never written");
  attn_dtype dtype = getDtype(argument.element);
  if (dtype.code != ATTN_INT && dtype.code != ATTN_BOOL && dtype.bits < 32)
    return fail(std::string("a scalar cannot be ") +
                (dtype.bits == 8 ? "an " : "a ") + to_string(dtype.bits) +
                "-bit float");
  return true;
}

bool Validator::check(const ValueT &value, size_t position,
                      const FunctionT &function) {
  if (value.opcode > Opcode::MAX)
    return fail("opcode " + to_string(int(value.opcode)) +
                " needs a newer runtime");
  for (int64_t operand : getOperands(value))
    if (!checkIndex("operand", operand, position))
      return false;

  bool readsDim =
      value.opcode == Opcode::Size || value.opcode == Opcode::Stride;
  bool readsBuffer = readsDim || value.opcode == Opcode::Address;
  if (!readsBuffer && value.opcode != Opcode::Scalar)
    return true;
  if (!checkIndex("argument", value.a, function.arguments.size()))
    return false;
  const ArgumentT &argument = *function.arguments[value.a];
  if (argument.is_buffer != readsBuffer)
    return fail("argument '" + argument.name + "' is not a " +
                (readsBuffer ? "buffer" : "scalar"));
  return !readsDim || checkIndex("dimension", value.b, argument.shape.size());
}

bool Validator::check(const LaunchT &launch, const VariantT &variant) {
  if (!checkIndex("kernel", launch.kernel, bundle.kernels.size()) ||
      !checkIndex("value", launch.blocks, variant.values.size()))
    return false;
  const KernelT &kernel = *bundle.kernels[launch.kernel];
  if (kernel.target != variant.target)
    return fail("kernel '" + kernel.name + "' is for " + kernel.target);
  if (launch.parameter_bytes > maxParameterBytes)
    return fail("its parameter block of " + to_string(launch.parameter_bytes) +
                " bytes exceeds " + to_string(maxParameterBytes));
  for (const auto &parameter : launch.parameters) {
    if (!checkIndex("value", parameter->value, variant.values.size()))
      return false;
    if (parameter->bytes == 0 || parameter->bytes > sizeof(int64_t) ||
        uint64_t(parameter->offset) + parameter->bytes > launch.parameter_bytes)
      return fail("a parameter of " + to_string(parameter->bytes) +
                  " bytes cannot lie at offset " +
                  to_string(parameter->offset) + " of a block of " +
                  to_string(launch.parameter_bytes));
  }
  for (const auto &map : launch.tensor_maps)
    if (!check(*map, launch, variant))
      return failIn("tensor map at offset " + to_string(map->offset));
  return true;
}

bool Validator::check(const TensorMapT &map, const LaunchT &launch,
                      const VariantT &variant) {
  if (map.offset % tensorMapAlignment != 0 ||
      uint64_t(map.offset) + tensorMapBytes > launch.parameter_bytes)
    return fail("it is misaligned, or outside the parameter block");
  if (map.element > Element::MAX)
    return fail("its element type needs a newer runtime");
  size_t rank = map.sizes.size();
  if (rank == 0 || rank > maxTensorMapRank || map.box.size() != rank ||
      map.strides.size() != rank - 1)
    return fail(
        "it needs 1 to 5 sizes, as many box sizes and one stride fewer");
  auto isValue = [&](uint32_t i) {
    return checkIndex("value", i, variant.values.size());
  };
  if (!isValue(map.address) || !std::ranges::all_of(map.sizes, isValue) ||
      !std::ranges::all_of(map.strides, isValue))
    return false;

  if (std::ranges::min(map.box) == 0 || std::ranges::max(map.box) > 256)
    return fail("its box sizes must be from 1 to 256");
  if (map.swizzle != 0 && map.swizzle != 32 && map.swizzle != 64 &&
      map.swizzle != 128)
    return fail("there is no swizzle of " + to_string(map.swizzle) + " bytes");
  uint32_t rowBytes = map.box[0] * getDtype(map.element).bits / 8;
  if (rowBytes % 16 != 0 || (map.swizzle != 0 && rowBytes > map.swizzle))
    return fail("a row of its box has " + to_string(rowBytes) +
                " bytes, but must be a multiple of 16 within the swizzle");
  return true;
}

bool Validator::check(const VariantT &variant, const FunctionT &function) {
  size_t count = variant.values.size();
  std::vector<bool> usesAddress(count);
  for (size_t i = 0; i < count; ++i) {
    const ValueT &value = *variant.values[i];
    if (!check(value, i, function))
      return failIn("value " + to_string(i));
    usesAddress[i] = value.opcode == Opcode::Address ||
                     value.opcode == Opcode::Workspace ||
                     value.opcode == Opcode::Alarm;
    for (int64_t operand : getOperands(value))
      usesAddress[i] = usesAddress[i] || usesAddress[operand];
  }

  if (!checkIndex("value", variant.workspace_bytes, count))
    return failIn("workspace size");
  if (usesAddress[variant.workspace_bytes])
    return fail("the workspace size depends on an address");

  auto isValue = [&](uint32_t i) { return checkIndex("value", i, count); };
  for (const auto &requirement : variant.requirements)
    if (!isValue(requirement->value) ||
        !std::ranges::all_of(requirement->details, isValue))
      return failIn("requirement '" + requirement->message + "'");

  for (size_t i = 0; i < variant.launches.size(); ++i)
    if (!check(*variant.launches[i], variant))
      return failIn("launch " + to_string(i));
  return true;
}

bool attn::bundle::validate(const BundleT &bundle, std::string &error) {
  return Validator(bundle, error).check();
}
