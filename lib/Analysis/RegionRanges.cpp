//===- RegionRanges.cpp - The ranges of a region's integers ---------------===//

#include "attn/Analysis/RegionRanges.h"
#include "attn/Dialect/Attn/IR/Attn.h"

using namespace mlir;
using namespace mlir::attn;

RegionRanges::RegionRanges(Region &region) {
  auto op = dyn_cast<AttentionOpInterface>(region.getParentOp());
  if (op && &region == &op.getValid())
    return;
  // A score region has the score before these.
  auto place = region.getArguments().take_back(kKeyPosition + 1);
  auto bound = [&](unsigned argument, int64_t least, int64_t most) {
    ranges.try_emplace(place[argument], ConstantIntRanges::fromSigned(
                                            APInt(32, least, /*isSigned=*/true),
                                            APInt(32, most)));
  };
  bound(kSequence, 0, INT32_MAX - 1);
  bound(kHead, 0, (op ? op.getHeads() : INT32_MAX) - 1);
  // Queries that outnumber their keys have negative positions.
  bound(kQueryPosition, -kMaxLength, kMaxLength);
  bound(kKeyPosition, 0, kMaxLength);
}

ConstantIntRanges RegionRanges::get(Value value) {
  if (auto known = ranges.find(value); known != ranges.end())
    return known->second;
  ConstantIntRanges range = ConstantIntRanges::maxRange(
      ConstantIntRanges::getStorageBitwidth(value.getType()));
  auto op = value.getDefiningOp<InferIntRangeInterface>();
  if (op && llvm::all_of(op->getOperandTypes(),
                         [](Type type) { return type.isIntOrIndex(); })) {
    auto operands =
        llvm::map_to_vector<3>(op->getOperands(), [&](Value operand) {
          return IntegerValueRange(get(operand));
        });
    op.inferResultRangesFromOptional(
        operands, [&](Value result, const IntegerValueRange &inferred) {
          if (result == value && !inferred.isUninitialized())
            range = inferred.getValue();
        });
  }
  ranges.try_emplace(value, range);
  return range;
}

bool RegionRanges::fitsI32(Value value) {
  ConstantIntRanges range = get(value);
  return range.smin().isSignedIntN(32) && range.smax().isSignedIntN(32);
}
