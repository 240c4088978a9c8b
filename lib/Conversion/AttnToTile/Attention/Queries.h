//===- Queries.h - Where an op's queries are --------------------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_QUERIES_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_QUERIES_H

#include "../Common/KernelBuilder.h"

namespace mlir::attn {

/// The query heads of one of an op's tiles of heads.
Span findHeads(AttentionOpInterface op, Scalar headTile);

/// The rows of the query that a sequence has.
Span findQueries(KernelBuilder &kernel, AttentionOpInterface op,
                 Scalar sequence);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_QUERIES_H
