//===- Errors.h - How attn-run fails ----------------------------*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_ERRORS_H
#define ATTN_TOOLS_RUN_ERRORS_H

#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

#define RETURN_IF_ERROR(EXPRESSION)                                            \
  do {                                                                         \
    if (llvm::Error error = (EXPRESSION))                                      \
      return error;                                                            \
  } while (false)

namespace mlir::attn::run {

using llvm::Error;
using llvm::Expected;

template <typename... Details>
Error makeError(const char *format, Details &&...details) {
  return llvm::createStringError(
      llvm::formatv(format, std::forward<Details>(details)...).str());
}

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_ERRORS_H
