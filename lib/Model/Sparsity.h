//===- Sparsity.h - The layers of a model that picks its keys ---*- C++ -*-===//

#ifndef ATTN_LIB_MODEL_SPARSITY_H
#define ATTN_LIB_MODEL_SPARSITY_H

#include "Fields.h"
#include "attn/Model/Layer.h"

namespace mlir::attn {

/// Whether the queries of some layers pick their keys.
bool isSparse(Fields &fields, llvm::StringRef family);

/// The kinds of layer of such a model, whose heads are those of `dense`.
llvm::SmallVector<Layer>
readSparseLayers(Fields &fields, llvm::StringRef family, const Layer &dense);

} // namespace mlir::attn

#endif // ATTN_LIB_MODEL_SPARSITY_H
