//===- Traits.h - The facts that choose a schedule --------------*- C++ -*-===//

#ifndef ATTN_SCHEDULING_TRAITS_H
#define ATTN_SCHEDULING_TRAITS_H

#include "attn/Analysis/MaskBounds.h"
#include "attn/Analysis/WorkDivision.h"

namespace mlir::attn {

/// What the families of schedules and the tuning tables know of an op.
class Traits {
  AttentionOpInterface op;
  ViewOpInterface keys = getView(op.getKeys());
  ViewOpInterface values = getView(op.getValues());
  KVType type = op.getKeys().getType();

  static bool lacksDenseRows(ViewOpInterface view) {
    MemRefType memory = view.getMemory().getType();
    return memory.getRank() == 5 || !memory.isLastDimUnitStride();
  }

public:
  explicit Traits(AttentionOpInterface op) : op(op) {}

  bool isRagged = op.isRagged(), isPartial = isa<PartialOp>(op);
  bool isForPrefixes = op.isForPrefixes();
  bool isInvariant = op.getInvariant(), isMasked = attn::isMasked(op);
  /// It is launched with every call, but seldom has work.
  bool isRare = op.getIfIrregular();
  bool hasScoreRegion = !op.getScore().empty();
  bool hasKeyBias =
      hasScoreRegion && !op.getScore().getArguments().back().use_empty();
  bool loadsKeyBias = hasKeyBias && attn::loadsKeyBias(op);
  bool hasWindow = !op.getWindow().empty();
  bool hasMaskRegion = !op.getMask().empty();
  bool hasIrregularMask = !MaskBounds(op.getMask()).unreadable.empty();
  bool isIndexed = op.isIndexed(), hasRecords = attn::hasRecords(op);
  bool packsBlocks = op.packsBlocks();
  bool hasHeadMap = bool(op.getKvHeads());

  int64_t group = op.getGroup(), kvHeads = type.getHeads();
  /// Those that surely read one KV head of a sequence, and those that may.
  int64_t rows =
      group *
      (isRagged || isIndexed ? 1 : static_cast<int64_t>(op.getTokens()));
  int64_t mostRows = isRagged && !isIndexed ? INT32_MAX : rows;
  int64_t keyDim = type.getDim(), valueDim = op.getValues().getType().getDim();
  /// The columns of the accumulator, and of the tile that holds the values,
  /// which may be the keys'.
  int64_t accumulatorDim = op.getValues().getType().getPaddedDim();
  int64_t valueTileDim = values.getViewType().getPaddedDim();
  bool hasValuesInKeys = values == keys;
  bool hasSlice = bool(op.getValues().getDefiningOp<KVSliceOp>());

  int64_t queryBits = getBits(op.getProductTypes().scores);
  /// Of the values. A copy may have FP8 keys beside 16-bit values.
  int64_t cacheBits = packsBlocks
                          ? keys.getBlocks().getBits()
                          : getBits(values.getViewType().getElementType());
  int64_t bytesPerKey = getBytesPerKey(op);
  bool isF32 = op.getProductTypes().scores.isF32();
  /// Tiles come into shared memory with 8 bits or fewer for an element.
  bool hasBytes = cacheBits <= 8;
  /// Queries and keys could be multiplied as they are.
  bool hasFp8Operands = !hasValuesInKeys && !isIndexed && !isForPrefixes &&
                        !lacksDenseRows(keys) &&
                        isFp8Product(op.getQuery().getType().getElementType(),
                                     type.getElementType(), keyDim);
  bool hasValueTokenScales = bool(values.getTokenScales());
  bool needsGain = attn::needsGain(op);
  bool hasTokenScales = hasValueTokenScales || keys.getTokenScales();

  int64_t page = type.getPage();
  bool hasCache = !isa<RaggedKVOp>(keys);
  bool hasLegacyLayout = lacksDenseRows(keys) || lacksDenseRows(values);
  bool hasAlignedInputs = attn::hasAlignedInputs(op);
  bool suitsTensorCopies = attn::suitsTensorCopies(op);
  bool hasUnaligned = isUnaligned(op.getQuery()) || isUnaligned(op.getOut()) ||
                      isUnaligned(keys.getMemory()) ||
                      isUnaligned(values.getMemory());
};

} // namespace mlir::attn

#endif // ATTN_SCHEDULING_TRAITS_H
