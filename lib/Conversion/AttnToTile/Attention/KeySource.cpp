//===- KeySource.cpp - The keys that one loop steps through ---------------===//

#include "KeySource.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

KeySource::KeySource(KernelBuilder &kernel, AttentionOpInterface op,
                     const WorkItem &item, size_t segment)
    : keys(getSegments(op.getKeys())[segment].view),
      values(getSegments(op.getValues())[segment].view), kernel(kernel),
      b(kernel.device), item(item),
      keysPerTile(op.getScheduleAttr().getTile().columns),
      sequence(segment == 0 ? item.keys
                            : KeyView(kernel, keys).locate(item.sequence)),
      visibility(b, op, item, sequence.length) {
  visited = visibility.seenByAny;
  isValid = segment == 0 ? b.i1(true) : sequence.isValid;
}

namespace {
class AllKeys : public KeySource {
public:
  AllKeys(KernelBuilder &kernel, AttentionOpInterface op, const WorkItem &item)
      : KeySource(kernel, op, item, /*segment=*/0) {}

  Access access(ViewOpInterface view, Scalar first) override {
    return KeyView(kernel, view)
        .access(sequence, item.kvHead, first, keysPerTile,
                visibility.firstLiveKey);
  }

  Value mapScores(Value scores, Scalar first, ScoreFn body) override {
    return b.map(scores, [&](const Elements &x) {
      return body(x[0], x.row, first + x.column);
    });
  }

  Value mask(Value scores, Scalar step, Scalar first) override {
    Scalar begin = visibility.seenByAll.begin.ceilDiv(keysPerTile);
    Scalar end = visibility.seenByAll.end / keysPerTile;
    return b.mask(scores, step, begin, end, [&](const Elements &x) {
      return visibility.isVisible(x.row, first, x.column)
          .select(x[0], -HUGE_VAL);
    });
  }
};
} // namespace

SmallVector<std::unique_ptr<KeySource>, 2>
KeySource::getAll(KernelBuilder &kernel, AttentionOpInterface op,
                  const WorkItem &item) {
  SmallVector<std::unique_ptr<KeySource>, 2> sources;
  for (auto [number, segment] : llvm::enumerate(getSegments(op.getKeys())))
    sources.push_back(segment.list
                          ? getListedKeys(kernel, op, item, number)
                          : std::make_unique<AllKeys>(kernel, op, item));
  return sources;
}
