//===- Families.h - What a config.json does not say -------------*- C++ -*-===//
//
// A file names its model's code by `model_type`, and the code decides what the
// other fields mean, and what holds where they are absent.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_MODEL_FAMILIES_H
#define ATTN_LIB_MODEL_FAMILIES_H

#include "llvm/Support/JSON.h"

namespace mlir::attn {

/// The fields that a `model_type` takes for granted. None if it is not known.
std::optional<llvm::json::Object> getFamilyDefaults(llvm::StringRef family);

/// Whether the name of `field` says that an index chooses the keys.
bool isAboutSparsity(llvm::StringRef field);

/// Whether `field` is one that attnc knows of `family`, but not of all.
bool isKnownIn(llvm::StringRef field, llvm::StringRef family);

/// Whether the name of `field` suggests that it changes the attention of
/// `family`, in a way that the reader knows nothing of.
bool isUnexplained(llvm::StringRef field, llvm::StringRef family);

} // namespace mlir::attn

#endif // ATTN_LIB_MODEL_FAMILIES_H
