//===- Status.h - The outcome of a step that can fail -----------*- C++ -*-===//

#ifndef ATTN_RUNTIME_DRIVER_STATUS_H
#define ATTN_RUNTIME_DRIVER_STATUS_H

#include "attn/runtime.h"

#include <concepts>
#include <string>
#include <string_view>

namespace attn::runtime {

/// Success, by default.
struct [[nodiscard]] Status {
  attn_status code = ATTN_OK;
  std::string message;

  bool failed() const { return code != ATTN_OK; }
};

inline void append(std::string &text, std::string_view part) { text += part; }
void append(std::string &text, std::integral auto part) {
  text += std::to_string(part);
}

/// Joins strings and integers.
std::string concat(const auto &...parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

[[gnu::cold]] Status failure(attn_status code, const auto &...parts) {
  return {code, concat(parts...)};
}

} // namespace attn::runtime

/// Returns the status of `expression` from the enclosing function if it failed.
#define ATTN_TRY(expression)                                                   \
  do {                                                                         \
    if (::attn::runtime::Status outcome = (expression); outcome.failed())      \
      return outcome;                                                          \
  } while (false)

#endif // ATTN_RUNTIME_DRIVER_STATUS_H
