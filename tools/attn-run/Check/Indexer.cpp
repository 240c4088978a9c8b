//===- Indexer.cpp - The inputs and the right logits of an indexer --------===//

#include "Inputs.h"
#include "Stored.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

static constexpr int64_t kDefaultTokens = 3;

/// Of the sum of a logit's terms without their signs.
static constexpr double kMargin = 64 * FLT_EPSILON;

void run::drawIndexerInputs(IndexerLogitsOp op, Draw &draw,
                            const Inputs &inputs) {
  ArrayRef<int64_t> lengths = inputs.lengths;
  draw.suitFp8Products(op.getQuery());
  draw.makeView(op.getKeys(), lengths);
  int64_t each =
      inputs.queryLengths.empty() ? kDefaultTokens : inputs.queryLengths[0];
  SmallVector<int64_t> begins, ends;
  int64_t columns = 0;
  for (int64_t length : lengths) {
    columns = std::max(columns, length);
    for (int64_t token : llvm::seq(each)) {
      ends.push_back(std::max<int64_t>(length - token, 0));
      begins.push_back(op.getEnds() ? draw.drawBelow(ends.back() / 4 + 1) : 0);
    }
  }
  draw.makeList(op.getBegins(), begins);
  draw.makeList(op.getEnds(), ends);
  draw.makeNormal(op.getQuery(), std::ssize(ends));
  draw.makeNormal(op.getWeights(), std::ssize(ends));
  draw.create(op.getOut(), {std::ssize(ends), columns + kSpareRows});
}

static Estimate getLogit(const Tensor &query, const Tensor &weights,
                         int64_t token, ArrayRef<double> key) {
  Estimate logit{0};
  for (auto [head, weight] : llvm::enumerate(weights.getRow(token))) {
    double product = 0;
    for (auto [q, k] : llvm::zip_equal(
             query.getRow({token, static_cast<int64_t>(head)}), key)) {
      product += q * k;
      logit.margin += std::abs(weight * q * k) * kMargin;
    }
    logit.value += weight * std::max(product, 0.0);
  }
  return logit;
}

void run::evaluateIndexer(IndexerLogitsOp op, const View::Lookup &read,
                          Reference &reference) {
  StoredBuffers buffers{read, reference};
  buffers.open(op.getOut());
  View keys(op.getKeys(), read);
  Tensor query = read(op.getQuery())->widen();
  const Tensor *begins = read(op.getBegins()), *ends = read(op.getEnds());
  for (int64_t token : llvm::seq(query.getSize(0))) {
    int64_t each = query.getSize(0) / keys.countSequences();
    int64_t sequence = token / each, later = each - 1 - token % each;
    int64_t begin = begins ? begins->getInteger(token) : 0;
    int64_t end =
        ends ? ends->getInteger(token) : keys.getLength(sequence) - later;
    for (int64_t key = begin; key < end; ++key)
      buffers.store(op.getOut(), {token, op.getPacked() ? key - begin : key},
                    getLogit(query, *read(op.getWeights()), token,
                             keys.read(sequence, key, 0)));
  }
}
