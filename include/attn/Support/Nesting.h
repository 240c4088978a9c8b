//===- Nesting.h - Bounds on how deeply MLIR text nests ---------*- C++ -*-===//
//
// MLIR parses, walks and prints by recursion, and sets no limit of its own. So
// text from outside is measured before the parser sees it.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_SUPPORT_NESTING_H
#define ATTN_SUPPORT_NESTING_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/SMLoc.h"

#include <optional>
#include <string>

namespace mlir::attn {

struct NestingError {
  llvm::SMLoc place;
  std::string message;
};

/// The first place where `text` could make MLIR run out of stack, if any.
std::optional<NestingError> findNestingError(llvm::StringRef text);

} // namespace mlir::attn

#endif // ATTN_SUPPORT_NESTING_H
