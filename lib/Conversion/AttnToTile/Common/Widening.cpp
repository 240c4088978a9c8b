//===- Widening.cpp - A copy of 8-bit tokens in 16 bits -------------------===//

#include "Widening.h"

using namespace mlir;
using namespace mlir::attn;

/// The (token, head) pairs of a work item, at most.
static constexpr int64_t kRows = 32;

static void launchWidening(Operation *before, TypedValue<MemRefType> source,
                           Value wide) {
  int64_t heads = source.getType().getDimSize(1),
          dim = source.getType().getDimSize(2);
  int64_t headsPerItem = kRows;
  while (heads % headsPerItem != 0)
    --headsPerItem;
  int64_t tokensPerItem = kRows / headsPerItem,
          headItems = heads / headsPerItem;

  Schedule schedule{.tile = {64, 16}, .rowWarps = 4};
  KernelBuilder kernel(before,
                       ScheduleAttr::get(before->getContext(), schedule));
  TileBuilder &b = kernel.device;
  Scalar tokens = kernel.host.dim(source, 0), zero = b.i32(0);
  Scalar firstToken = kernel.getItem() / headItems * tokensPerItem;
  Access access;
  access.memref = source;
  access.indices = {firstToken, kernel.getItem() % headItems * headsPerItem,
                    zero};
  access.box = {tokensPerItem, headsPerItem, dim};
  access.rowBegin = zero;
  access.rowEnd =
      (kernel.pass(tokens) - firstToken).min(tokensPerItem) * headsPerItem;
  Value tile = b.load(access, {tokensPerItem * headsPerItem, dim});
  access.memref = wide;
  b.store(tile, access);
  kernel.launch(tokens.ceilDiv(tokensPerItem) * headItems);
}

/// The ops that divide a batch all use one, each after filling it anew.
static Value getWorkspace(TypedValue<MemRefType> tokens, Type element) {
  auto type = MemRefType::get(tokens.getType().getShape(), element);
  // Messages about its extents are about the caller's buffer.
  std::string name = describeBuffer(tokens);
  if (isa<BlockArgument>(tokens))
    for (auto made : tokens.getParentBlock()->getOps<memref::AllocOp>())
      if (made.getType() == type && describeBuffer(made) == name)
        return made;
  ScalarBuilder b(tokens.getLoc(), tokens.getContext());
  b.setInsertionPointAfterValue(tokens);
  SmallVector<Value> extents;
  if (type.isDynamicDim(0))
    extents.push_back(b.dim(tokens, 0));
  return allocateWorkspace(b, type, extents, name);
}

Value attn::widenInWorkspace(Operation *before, TypedValue<MemRefType> tokens,
                             Type element) {
  if (tokens.getType().getElementType() == element)
    return tokens;
  Value wide = getWorkspace(tokens, element);
  launchWidening(before, tokens, wide);
  return wide;
}
