//===- AttnIndexer.cpp - The scores that choose sparse keys ---------------===//

#include "Verifiers.h"

using namespace mlir;
using namespace mlir::attn;

/// A warp keeps all heads of a query in its registers.
static constexpr int64_t kMostHeads = 128, kMostElements = 128 * 128;
static constexpr int64_t kWidestHead = 256;

Type IndexerLogitsOp::getProductType() {
  for (Type type : {getQuery().getType().getElementType(),
                    getKeys().getType().getElementType()})
    if (!isFormat(type))
      return type;
  return Float16Type::get(getContext());
}

LogicalResult IndexerLogitsOp::verify() {
  auto view = getKeys().getDefiningOp<ViewOpInterface>();
  KVType keys = getKeys().getType();
  if (!view || isa<PooledKVOp>(view) || keys.getHeads() != 1)
    return emitOpError("needs keys of one head, straight from a paged, ragged "
                       "or batched view");
  if (view.getScales())
    return emitOpError("takes token_scales only; put others in the weights");
  if (!isOrWidensTo(keys.getElementType(), getProductType()) ||
      getProductType().isF32())
    return emitOpError() << "cannot multiply a query of "
                         << getQuery().getType().getElementType()
                         << " by keys of " << keys.getElementType();
  int64_t heads = getQuery().getType().getDimSize(1);
  if (heads < 1 || heads > kMostHeads || keys.getDim() > kWidestHead ||
      heads * keys.getDim() > kMostElements)
    return emitOpError() << "needs a static count of up to " << kMostHeads
                         << " heads of up to " << kWidestHead
                         << " elements, and at most " << kMostElements
                         << " in all";
  return failure(
      failed(verifyRows(*this, "the query", getQuery(),
                        {kAny, heads, keys.getDim()})) ||
      failed(verifyBuffer(*this, "the weights", getWeights(), {kAny, heads})) ||
      failed(verifyBuffer(*this, "the output", getOut(), {})));
}
