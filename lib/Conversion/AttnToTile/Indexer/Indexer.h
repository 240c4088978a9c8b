//===- Indexer.h - The kernels of attn.indexer_logits -----------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_INDEXER_INDEXER_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_INDEXER_INDEXER_H

#include "../Attention/KeyView.h"

namespace mlir::attn {

void tileIndexer(IndexerLogitsOp op, TargetAttr target);

/// The two tile programs. The first serves every op.
void tileIndexerByTokens(IndexerLogitsOp op, const Chip &chip);
void tileIndexerByKeys(IndexerLogitsOp op);

/// The keys that one token scores, clamped to its sequence and its row.
struct KeyRange {
  Scalar begin, end;
  /// The key that column 0 stands for.
  Scalar origin;
  Scalar isValid;
};

/// What the two have in common.
class IndexerKernel : public KernelBuilder {
public:
  IndexerKernel(IndexerLogitsOp op, ScheduleAttr schedule);

  /// On the host.
  Scalar tokens, sequences, tokensPerSequence, columns;

  /// Builds only pure scalar ops.
  KeyRange findRange(const KeySequence &sequence, Scalar token);

  /// Twice the terms of the sums.
  Value weigh(Value products, Value weights);

  /// `logits` is a row or a column, for the keys from `first` on.
  void store(Value logits, Scalar token, const KeyRange &range, Scalar first);

private:
  IndexerLogitsOp op;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_INDEXER_INDEXER_H
