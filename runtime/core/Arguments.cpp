//===- Arguments.cpp - Checking a call's arguments ------------------------===//

#include "core/Arguments.h"

#include "Elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

using namespace attn::runtime;

/// Kernels count rows, pages and keys in 32 bits.
static constexpr int64_t maxExtent = std::numeric_limits<int32_t>::max();

static std::string describe(attn_dtype dtype) {
  std::string lanes = dtype.lanes == 1 ? "" : concat("x", dtype.lanes);
  switch (dtype.code) {
  case ATTN_INT:
    return concat("i", dtype.bits, lanes);
  case 1: // DLPack's unsigned integers.
    return concat("u", dtype.bits, lanes);
  case ATTN_FLOAT:
    return concat("f", dtype.bits, lanes);
  case ATTN_BFLOAT:
    return concat("bf", dtype.bits, lanes);
  case ATTN_BOOL:
    return concat("bool", lanes);
  default:
    for (const auto &type : attn::bundle::elementTypes)
      if (type.dtype.code == dtype.code)
        return concat(type.name, lanes);
    return concat("DLPack type ", dtype.code, " of ", dtype.bits, " bits");
  }
}

static std::string describe(attn_memory memory) {
  if (memory.type == ATTN_MEMORY_HOST)
    return "the host";
  if (memory.type == ATTN_MEMORY_CUDA)
    return concat("cuda:", memory.index);
  return concat("DLPack device type ", memory.type);
}

static std::string describe(const attn_value &value) {
  switch (value.kind) {
  case ATTN_VALUE_TENSOR:
    return value.as.tensor ? "a tensor" : "a null tensor";
  case ATTN_VALUE_INTEGER:
    return "an integer";
  case ATTN_VALUE_REAL:
    return "a real number";
  default:
    return concat("a value of unknown kind ", value.kind);
  }
}

/// In a signature, -1 is printed as '?'.
static std::string describe(const int64_t *numbers, int32_t count,
                            bool isSignature = false) {
  std::string text = "[";
  for (int32_t i = 0; i < count; ++i)
    text += concat(i ? ", " : "",
                   isSignature && numbers[i] < 0 ? "?" : concat(numbers[i]));
  return text + "]";
}

static Status refuse(const attn_argument_info &argument, const auto &...cause) {
  return failure(ATTN_INVALID_ARGUMENT, "argument '", argument.name,
                 "': ", cause...);
}

static bool isIn(attn_memory actual, attn_memory wanted) {
  constexpr int32_t pinnedHostMemory = 3;
  if (wanted.type == ATTN_MEMORY_HOST)
    return actual.type == ATTN_MEMORY_HOST || actual.type == pinnedHostMemory;
  return actual.type == wanted.type && actual.index == wanted.index;
}

static Status checkType(const attn_argument_info &expected,
                        const attn_tensor &tensor) {
  if (std::bit_cast<uint32_t>(tensor.dtype) !=
      std::bit_cast<uint32_t>(expected.dtype))
    return refuse(expected, "expected elements of type ",
                  describe(expected.dtype), ", but got ",
                  describe(tensor.dtype));
  if (tensor.rank < 0 || (tensor.rank > 0 && !tensor.shape))
    return refuse(expected, "the tensor has no shape");

  bool matches = tensor.rank == expected.rank;
  for (int32_t i = 0; matches && i < tensor.rank; ++i)
    matches = expected.shape[i] < 0 || expected.shape[i] == tensor.shape[i];
  if (!matches)
    return refuse(expected, "expected shape ",
                  describe(expected.shape, expected.rank, true), ", but got ",
                  describe(tensor.shape, tensor.rank));

  for (int32_t i = 0; i < tensor.rank; ++i)
    if (tensor.shape[i] < 0 || tensor.shape[i] > maxExtent)
      return refuse(expected, "expected extents from 0 to ", maxExtent,
                    ", but got shape ", describe(tensor.shape, tensor.rank));
  return {};
}

static Status checkStride(const attn_argument_info &expected, int32_t dim,
                          int64_t stride) {
  if (stride < 0)
    return refuse(expected, "expected no negative stride, but dimension ", dim,
                  " has ", stride);
  if (expected.strides[dim] >= 0 && stride != expected.strides[dim])
    return refuse(expected, "expected strides ",
                  describe(expected.strides, expected.rank, true),
                  ", but dimension ", dim, " has stride ", stride);
  if (stride == 0 && expected.is_written)
    return refuse(expected, "it is written, so its elements must be distinct, ",
                  "but dimension ", dim, " has stride 0");
  return {};
}

Status Arguments::bindTensor(const attn_argument_info &expected,
                             const attn_tensor &tensor,
                             const attn_memory *memory) {
  ATTN_TRY(checkType(expected, tensor));
  if (memory && !isIn(tensor.memory, *memory))
    return refuse(expected, "expected a tensor on ", describe(*memory),
                  ", but got one on ", describe(tensor.memory));

  size_t firstDim = dims.size();
  bool isEmpty = false;
  for (int32_t i = 0; i < tensor.rank; ++i) {
    dims.push_back({tensor.shape[i], 0});
    isEmpty |= tensor.shape[i] == 0;
  }
  if (isEmpty) {
    bound.push_back({0, firstDim});
    extents.push_back({expected.name, 0, 0, expected.is_written != 0});
    return {};
  }

  // Frameworks leave arbitrary strides along extents of 1; those stay 0.
  int64_t elements = 1;
  int64_t denseStride = 1;
  bool overflows = false;
  for (int32_t i = tensor.rank - 1; i >= 0 && !overflows; --i) {
    if (tensor.shape[i] == 1)
      continue;
    int64_t stride = tensor.strides ? tensor.strides[i] : denseStride;
    ATTN_TRY(checkStride(expected, i, stride));
    dims[firstDim + i].stride = stride;
    int64_t reach = 0;
    overflows = __builtin_mul_overflow(stride, tensor.shape[i] - 1, &reach) ||
                __builtin_add_overflow(elements, reach, &elements);
    denseStride = elements;
  }
  int64_t elementBytes = expected.dtype.bits / 8;
  int64_t bytes = 0;
  if (overflows || __builtin_mul_overflow(elements, elementBytes, &bytes))
    return refuse(expected, "its shape and strides span more than 2^63 bytes");

  uintptr_t address =
      reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  if (memory && !tensor.data)
    return refuse(expected, "it has elements, but its data is null");
  if (address < tensor.byte_offset || address + bytes < address)
    return refuse(expected, "it reaches beyond the last address");
  if (address & (elementBytes - 1))
    return refuse(expected, "expected an address aligned to ", elementBytes,
                  " bytes, but it is off by ", address % elementBytes);
  bound.push_back({static_cast<int64_t>(address), firstDim,
                   static_cast<size_t>(tensor.rank), bytes, elementBytes});
  if (expected.is_written && mayOverlapItself(getElements(bound.back())))
    return refuse(expected, "it is written, so its elements must be distinct, ",
                  "but shape ", describe(tensor.shape, tensor.rank),
                  " has strides ", describe(tensor.strides, tensor.rank));
  extents.push_back({expected.name, address, static_cast<size_t>(bytes),
                     expected.is_written != 0});
  return {};
}

Status Arguments::bindScalar(const attn_argument_info &expected,
                             const attn_value &value) {
  bool isInteger = value.kind == ATTN_VALUE_INTEGER;
  bool wantsReal = expected.dtype.code == ATTN_FLOAT;
  if (!isInteger && !(wantsReal && value.kind == ATTN_VALUE_REAL))
    return refuse(expected, "expected a scalar of type ",
                  describe(expected.dtype), ", but got ", describe(value));

  if (wantsReal) {
    double real =
        isInteger ? static_cast<double>(value.as.integer) : value.as.real;
    if (expected.dtype.bits == 32 && std::isfinite(real) &&
        std::isinf(static_cast<float>(real)))
      return refuse(expected, "expected a scalar of type f32, but the number "
                              "is too large for that");
    bound.push_back({expected.dtype.bits == 64
                         ? std::bit_cast<int64_t>(real)
                         : std::bit_cast<uint32_t>(static_cast<float>(real))});
    return {};
  }

  bool isBool = expected.dtype.code == ATTN_BOOL;
  int64_t integer = value.as.integer;
  int64_t max = isBool ? 1 : INT64_MAX >> (64 - expected.dtype.bits);
  int64_t min = isBool ? 0 : -max - 1;
  if (integer < min || integer > max)
    return refuse(expected, "expected a scalar of type ",
                  describe(expected.dtype), ", but ", integer, " does not fit");
  bound.push_back({integer});
  return {};
}

Status Arguments::bind(std::span<const attn_argument_info> signature,
                       std::span<const attn_value> values,
                       const attn_memory *memory) {
  if (values.size() != signature.size())
    return failure(ATTN_INVALID_ARGUMENT, "expected ", signature.size(),
                   " arguments, but got ", values.size());
  bound.clear();
  dims.clear();
  extents.clear();
  for (size_t i = 0; i < values.size(); ++i) {
    const attn_argument_info &expected = signature[i];
    const attn_value &value = values[i];
    if (!expected.is_tensor)
      ATTN_TRY(bindScalar(expected, value));
    else if (value.kind == ATTN_VALUE_TENSOR && value.as.tensor)
      ATTN_TRY(bindTensor(expected, *value.as.tensor, memory));
    else
      return refuse(expected, "expected a tensor, but got ", describe(value));
  }
  return {};
}

Strided Arguments::getElements(const Bound &tensor) const {
  return {static_cast<uintptr_t>(tensor.word), tensor.elementBytes,
          std::span(dims).subspan(tensor.firstDim, tensor.rank)};
}

bool Arguments::collide(const Bound &a, const Bound &b,
                        bool mayCoincide) const {
  auto startsWithin = [](const Bound &inner, const Bound &outer) {
    return static_cast<uint64_t>(inner.word) -
               static_cast<uint64_t>(outer.word) <
           static_cast<uint64_t>(outer.bytes);
  };
  if (a.bytes == 0 || b.bytes == 0 ||
      !(startsWithin(a, b) || startsWithin(b, a)))
    return false;
  Strided first = getElements(a), second = getElements(b);
  if (mayCoincide && a.word == b.word && a.elementBytes == b.elementBytes &&
      std::ranges::equal(first.dims, second.dims))
    return false;
  return mayOverlap(first, second);
}

Status Arguments::checkOverlap(const bundle::FunctionT &function,
                               const Extent &workspace) const {
  // It counts as one large element.
  auto bytes = static_cast<int64_t>(workspace.bytes);
  Bound scratch{static_cast<int64_t>(workspace.address), 0, 0, bytes, bytes};
  auto isReplacing = [](const bundle::ArgumentT &argument) {
    return argument.is_written && !argument.is_exclusive;
  };
  for (size_t i = 0; i < bound.size(); ++i) {
    const bundle::ArgumentT &argument = *function.arguments[i];
    if (collide(bound[i], scratch, /*mayCoincide=*/false))
      return failure(ATTN_INVALID_ARGUMENT, "argument '", argument.name,
                     "': it overlaps the workspace");
    for (size_t j = 0; argument.is_written && j < bound.size(); ++j) {
      const bundle::ArgumentT &other = *function.arguments[j];
      if (j != i && collide(bound[i], bound[j],
                            isReplacing(argument) || isReplacing(other)))
        return failure(ATTN_INVALID_ARGUMENT, "argument '", argument.name,
                       "': it is written, but overlaps '", other.name, "'");
    }
  }
  return {};
}
