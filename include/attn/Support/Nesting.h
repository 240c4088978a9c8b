//===- Nesting.h - Bounds on what MLIR text may cost ------------*- C++ -*-===//
//
// MLIR parses, walks and prints by recursion, takes the numbers in a text for
// sizes, and sets no limit of its own. So text from outside is measured before
// the parser sees it.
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

/// The first place where `text` could cost MLIR far more stack, time or memory
/// than its length suggests, if any.
std::optional<NestingError> findNestingError(llvm::StringRef text);

} // namespace mlir::attn

#endif // ATTN_SUPPORT_NESTING_H
