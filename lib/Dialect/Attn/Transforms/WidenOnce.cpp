//===- WidenOnce.cpp - Give long prompts a copy of their keys in 16 bits --===//

#include "attn/Dialect/Attn/Transforms/Passes.h"
#include "attn/Scheduling/Traits.h"

namespace mlir::attn {
#define GEN_PASS_DEF_WIDENONCE
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

/// The most workspace that the copies of keys and values take together.
static constexpr int64_t kCopyBytes = 256 << 20;

namespace {
/// The fewest rows of queries that repay a copy.
struct Thresholds {
  /// Those that may read each key. A causal mask hides it from up to half.
  int64_t forKey;
  /// Those of the call, for each SM. The launches take about 15 microseconds.
  int64_t forLaunches;
};
} // namespace

/// A crew widens bytes nearly as fast as the tensor cores take them.
static Thresholds getThresholds(const Traits &op, const Chip &chip) {
  if (!chip.hasWgmma() || op.packsBlocks || op.hasRecords)
    return {2048, 384};
  // Then it has only the values to widen.
  if (op.hasFp8Operands)
    return {12288, 1536};
  return {op.hasTokenScales ? 4096 : 8192, 768};
}

static bool canCopy(Value operand) {
  auto view = operand.getDefiningOp<ViewOpInterface>();
  return view && (!view.getRecordAttr() || view.getBlocks());
}

static bool gainsFromCopy(AttentionOpInterface op, const Traits &traits) {
  bool isOpen = !op.getUnless() && !op.getScheduleAttr() && !traits.isRare;
  bool hasSuitableKeys = isQuantized(op) && canCopy(op.getKeys()) &&
                         canCopy(op.getValues()) && !traits.hasValuesInKeys &&
                         !traits.hasLegacyLayout && !traits.isF32;
  bool readsAllKeys = !traits.hasWindow && !traits.hasMaskRegion;
  return traits.isRagged && !traits.isInvariant && isOpen && hasSuitableKeys &&
         readsAllKeys;
}

namespace {
/// The workspace for the keys or for the values.
class Copy {
public:
  Copy(ScalarBuilder &b, Value operand, Type element, Value room,
       bool keepsScales)
      : source(getView(operand)),
        type(KVType::get(b.getContext(), source.getViewType().getHeads(),
                         source.getViewType().getDim(), element, /*page=*/0)) {
    constexpr int64_t kRoom = ShapedType::kDynamic;
    tokens = memref::AllocOp::create(
        b, MemRefType::get({kRoom, type.getHeads(), type.getDim()}, element),
        room);
    if (keepsScales && source.getTokenScales())
      scales = memref::AllocOp::create(
          b, MemRefType::get({kRoom, type.getHeads()}, b.getF32Type()), room);
  }

  Value buildView(ScalarBuilder &b, Value starts) {
    return RaggedKVOp::create(b, type, tokens, starts, source.getScales(),
                              scales, RecordAttr(), /*tail=*/Value());
  }

  Value tokens, scales;

private:
  ViewOpInterface source;
  KVType type;
};
} // namespace

/// Those of the copies of keys and values.
static std::pair<Type, Type> chooseElements(AttentionOpInterface op,
                                            const Traits &traits,
                                            const Chip &chip) {
  if (traits.hasFp8Operands && (chip.hasWgmma() || chip.hasFp8Mma()))
    return {op.getKeys().getType().getElementType(),
            op.getProductTypes().values};
  Type out = op.getOut().getType().getElementType();
  return {out, out};
}

/// The tokens that a call's copy may have: none if it cannot gain from one.
static Scalar countRoom(ScalarBuilder &b, AttentionOpInterface op,
                        const Traits &traits, int64_t readers,
                        int64_t rowsForSm) {
  Scalar sequences = op.countSequences(b);
  Scalar rows = b.dim(op.getQuery(), 0) * op.getHeads();
  Scalar mayRepay = getMostQueries(b, op) >= readers;
  mayRepay = mayRepay & (rows >= countProcessors(b) * rowsForSm);
  mayRepay = mayRepay & (sequences <= WidenKVOp::kMostSequences);
  int64_t tokenBytes = traits.kvHeads * (traits.keyDim + traits.valueDim) * 2;
  Scalar keys = getView(op.getKeys()).getCapacity(b);
  if (traits.hasCache)
    keys = keys * sequences;
  return mayRepay.select(
      keys.min(std::min(kCopyBytes / tokenBytes, WidenKVOp::kMostKeys)), 0);
}

static void widenOnce(PrefillOp prefill, const Chip &chip) {
  AttentionOpInterface op = prefill;
  Traits traits(op);
  if (!gainsFromCopy(op, traits))
    return;
  ScalarBuilder b(op);
  Thresholds rows = getThresholds(traits, chip);
  int64_t readers = llvm::divideCeilSigned(rows.forKey, op.getGroup());
  Scalar room = countRoom(b, op, traits, readers, rows.forLaunches),
         mayCopy = room > 0;
  auto [keyType, valueType] = chooseElements(op, traits, chip);
  Copy keys(b, op.getKeys(), keyType, room, /*keepsScales=*/true);
  // Rounding a value costs no more than rounding its weight does. But a key's
  // error grows with its score, and f16 lacks the range.
  Copy values(b, op.getValues(), valueType, room,
              /*keepsScales=*/valueType.isF16());
  auto allocateList = [&](Value entries) -> Value {
    return memref::AllocOp::create(
        b, cast<MemRefType>(op.getQueryStarts().getType()),
        mayCopy.select(entries, 0));
  };
  Value starts = allocateList(op.countSequences(b) + 1);
  Value done = allocateList(b.index(1)), undone = allocateList(b.index(1));
  b.when(mayCopy, [&] {
    Value few = op.getSubset() ? Value(op.getFewKeys()) : b.index(kMaxLength);
    WidenKVOp::create(b, op.getKeys(), op.getValues(), op.getQueryStarts(),
                      op.getTokens(), few, readers, keys.tokens, values.tokens,
                      keys.scales, values.scales, starts, done, undone);
  });
  prefill.getUnlessMutable().assign(done);

  // The op may end in a merge, which writes every row.
  b.setInsertionPointAfter(op);
  b.enterIf(mayCopy);
  Value wideKeys = keys.buildView(b, starts),
        wideValues = values.buildView(b, starts);
  auto twin = cast<PrefillOp>(b.clone(*op));
  twin.getKeysMutable().assign(wideKeys);
  twin.getValuesMutable().assign(wideValues);
  twin.getUnlessMutable().assign(undone);
  twin.getPrefixesMutable().clear();
  twin.getPrefixResultsMutable().clear();
}

namespace {
struct WidenOnce : attn::impl::WidenOnceBase<WidenOnce> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *chip = lookupChip(getOperation(), target);
    if (!chip)
      return signalPassFailure();
    getOperation().walk([&](PrefillOp op) { widenOnce(op, *chip); });
  }
};
} // namespace
