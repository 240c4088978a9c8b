//===- PackHeads.cpp - Count on the usual mapping of heads ----------------===//

#include "attn/Dialect/Attn/Transforms/Passes.h"

namespace mlir::attn {
#define GEN_PASS_DEF_PACKHEADS
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

static void packHeads(AttentionOpInterface op) {
  int64_t kvHeads = op.getKeys().getType().getHeads();
  if (!op.getKvHeads() || op.getIfIrregular() || op.getHeads() % kvHeads != 0 ||
      op.getHeads() == kvHeads)
    return;
  cast<AttentionOpInterface>(OpBuilder(op).clone(*op))
      .getKvHeadsMutable()
      .clear();
  op.setIfIrregular(true);
}

namespace {
struct PackHeads : attn::impl::PackHeadsBase<PackHeads> {
  void runOnOperation() override { getOperation().walk(packHeads); }
};
} // namespace
