//===- Elements.h - The element types of a bundle ---------------*- C++ -*-===//

#ifndef ATTN_RUNTIME_BUNDLE_ELEMENTS_H
#define ATTN_RUNTIME_BUNDLE_ELEMENTS_H

#include "attn/runtime.h"
#include "bundle_generated.h"

#include <string_view>

namespace attn::bundle {

struct ElementType {
  Element element;
  /// As MLIR spells it.
  std::string_view name;
  attn_dtype dtype;
};

/// A row for each `Element` of bundle.fbs, in its order.
inline constexpr ElementType elementTypes[] = {
    {Element::I1, "i1", {ATTN_BOOL, 8, 1}},
    {Element::I8, "i8", {ATTN_INT, 8, 1}},
    {Element::I16, "i16", {ATTN_INT, 16, 1}},
    {Element::I32, "i32", {ATTN_INT, 32, 1}},
    {Element::I64, "i64", {ATTN_INT, 64, 1}},
    {Element::F16, "f16", {ATTN_FLOAT, 16, 1}},
    {Element::BF16, "bf16", {ATTN_BFLOAT, 16, 1}},
    {Element::F32, "f32", {ATTN_FLOAT, 32, 1}},
    {Element::F64, "f64", {ATTN_FLOAT, 64, 1}},
    {Element::F8E4M3FN, "f8E4M3FN", {ATTN_FLOAT8_E4M3FN, 8, 1}},
    {Element::F8E5M2, "f8E5M2", {ATTN_FLOAT8_E5M2, 8, 1}},
};
static_assert(std::size(elementTypes) == size_t(Element::MAX) + 1);

constexpr attn_dtype getDtype(Element element) {
  return elementTypes[size_t(element)].dtype;
}

/// Null if a bundle has no such type.
constexpr const ElementType *findElementType(std::string_view name) {
  for (const ElementType &type : elementTypes)
    if (type.name == name)
      return &type;
  return nullptr;
}

} // namespace attn::bundle

#endif // ATTN_RUNTIME_BUNDLE_ELEMENTS_H
