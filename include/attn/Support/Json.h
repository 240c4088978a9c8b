//===- Json.h - Reads JSON as people save it --------------------*- C++ -*-===//

#ifndef ATTN_SUPPORT_JSON_H
#define ATTN_SUPPORT_JSON_H

#include "llvm/Support/JSON.h"

namespace mlir::attn {
namespace detail {

/// Python writes Infinity and NaN, which are no JSON; they become null. The
/// parser recurses, so this is also where depth is bounded.
inline llvm::Expected<std::string> makeStrictJson(llvm::StringRef text) {
  constexpr int kMaxDepth = 64;
  std::string strict;
  int depth = 0;
  for (bool inString = false; !text.empty();) {
    if (!inString &&
        (text.consume_front("Infinity") || text.consume_front("-Infinity") ||
         text.consume_front("NaN"))) {
      strict += "null";
      continue;
    }
    char next = text.front();
    size_t length = inString && next == '\\' ? 2 : 1;
    strict += text.take_front(length);
    text = text.substr(length);
    if (next == '"')
      inString = !inString;
    else if (!inString && (next == '[' || next == '{') && ++depth > kMaxDepth)
      return llvm::createStringError("it is nested more than %d deep",
                                     kMaxDepth);
    else if (!inString && (next == ']' || next == '}'))
      --depth;
  }
  return strict;
}

} // namespace detail

/// The result is an object. A message calls the text "it".
inline llvm::Expected<llvm::json::Value> parseJsonObject(llvm::StringRef text) {
  llvm::Expected<std::string> strict = detail::makeStrictJson(text);
  if (!strict)
    return strict.takeError();
  llvm::Expected<llvm::json::Value> value = llvm::json::parse(*strict);
  if (!value)
    return llvm::createStringError("it is not JSON: " +
                                   llvm::toString(value.takeError()));
  if (!value->getAsObject())
    return llvm::createStringError("it is not a JSON object");
  return value;
}

} // namespace mlir::attn

#endif // ATTN_SUPPORT_JSON_H
