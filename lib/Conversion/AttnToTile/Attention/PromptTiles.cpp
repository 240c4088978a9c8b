//===- PromptTiles.cpp - The tiles of queries in a ragged batch -----------===//
//
// Tiles are taken from the last to the first. But engines put a batch's decodes
// at one end, so that the tensor cores would idle for one part of the launch,
// and the memory for the other. The two kinds therefore alternate.
//
//===----------------------------------------------------------------------===//

#include "PromptTiles.h"
#include "KeyView.h"

using namespace mlir;
using namespace mlir::attn;

/// The sequences whose lengths stand for those of a whole run.
static constexpr int64_t kSampled = kWarpSize;

/// These keep the products below within an i32.
static constexpr int64_t kMostSteps = 1 << 16, kMostTiles = 1 << 14;

PromptTiles::PromptTiles(KernelBuilder &kernel, AttentionOpInterface op)
    : kernel(kernel), b(kernel.device), op(op), work(op),
      sequences(kernel.pass(work.countSequences(kernel.host))) {}

Scalar PromptTiles::getFirstTile(Scalar sequence) {
  Scalar tokens = kernel.pass(kernel.host.dim(op.getQuery(), 0));
  Scalar start = b.fetch(op.getQueryStarts(), sequence).clamp(0, tokens);
  return work.getFirstTile(sequence, start);
}

Scalar PromptTiles::findSequence(Scalar tile) {
  return findLast(b, sequences, [&](Scalar sequence) {
    return getFirstTile(sequence) <= tile;
  });
}

std::pair<PromptTiles::Run, PromptTiles::Run>
PromptTiles::findRuns(Scalar count) {
  auto isDecode = [&](Scalar sequence) {
    Scalar first = b.fetch(op.getQueryStarts(), sequence);
    return b.fetch(op.getQueryStarts(), sequence + 1) - first <=
           (work.tokensPerTile + 1) / 2;
  };
  Scalar decodesLead = isDecode(b.i32(0));
  auto isLikeFirst = [&](Scalar sequence) {
    return isDecode(sequence).equals(decodesLead);
  };
  Scalar leading = findLast(b, sequences, isLikeFirst) + 1;
  Scalar boundary = getFirstTile(leading).min(count);
  auto getRun = [&](Scalar leads) {
    auto getPart = [&](Scalar cut, Scalar all) {
      return Span{leads.select(b.i32(0), cut), leads.select(cut, all - cut)};
    };
    return Run{getPart(leading, sequences), getPart(boundary, count)};
  };
  Run decodes = getRun(decodesLead);
  return {decodes, getRun(~decodesLead)};
}

/// The mean number of steps that a tile of these sequences takes; at least 1.
Scalar PromptTiles::estimateSteps(Span run) {
  Scalar reach = kernel.pass(getReach(kernel.host, op));
  Scalar sampled = run.count.min(kSampled);
  auto countSteps = [&](Scalar member) {
    Scalar keys =
        KeyView(kernel, op.getKeys()).locate(run.first + member).length;
    return (keys.min(reach) / op.getScheduleAttr().getTile().columns)
        .min(kMostSteps);
  };
  Scalar steps =
      b.wrap(b.scan(sampled, /*limit=*/Value(), countSteps).getSum());
  return steps / sampled.max(1) + 1;
}

/// How many tiles of decodes alternate with those of prompts.
Scalar PromptTiles::countSpread(const Run &decodes, const Run &prompts) {
  // The others come last, and occupy the SMs while the last prompts end.
  // With all SMs reading, a step takes about twice as long.
  Scalar sms = kernel.pass(countProcessors(kernel.host));
  Scalar stepsLeft = estimateSteps(prompts.sequences) * sms;
  Scalar kept =
      stepsLeft / estimateSteps(decodes.sequences) / (2 * work.headTiles);
  // Prompts that lie further apart no longer find their keys in the L2 cache.
  Scalar spread = (decodes.tiles.count - kept).clamp(0, prompts.tiles.count);
  return (prompts.tiles.count <= kMostTiles).select(spread, 0);
}

PromptTiles::Plan PromptTiles::makePlan(Scalar count) {
  ScalarBuilder &host = kernel.host;
  Scalar mayMix = host.wrap(op.getFewKeys()) > 0;
  mayMix = mayMix & work.getTilesForEach(host).equals(0);
  // This takes a dozen dependent reads, so a block does it only once.
  OpBuilder::InsertionGuard guard(b);
  kernel.enterPrologue();
  SmallVector<Scalar> plan = b.choose(
      kernel.pass(mayMix.select(host.index(1), 0)) > 0,
      [&] {
        auto [decodes, prompts] = findRuns(count);
        return SmallVector<Value>{prompts.tiles.first, prompts.tiles.count,
                                  countSpread(decodes, prompts)};
      },
      [&] { return SmallVector<Value>{b.i32(0), count, b.i32(0)}; });
  return {{plan[0], plan[1]}, plan[2]};
}

PromptTiles::Choice PromptTiles::choose(Scalar rank, Scalar count) {
  if (!op.getSubset() || !op.getScheduleAttr().getPersistent()) {
    Scalar tile = count - 1 - rank;
    return {tile, findSequence(tile), b.i1(false)};
  }
  Plan plan = makePlan(count);
  Span prompts = plan.prompts;
  Scalar mixed = (prompts.count + plan.spread).max(1);
  auto countDecodesBefore = [&](Scalar at) {
    Scalar isMixed = at < mixed, among = at * plan.spread / mixed;
    return isMixed.select(among, at - prompts.count);
  };
  Scalar earlier = countDecodesBefore(rank);
  Scalar isDecode = countDecodesBefore(rank + 1) > earlier;
  Scalar decode = (prompts.first > 0).select(prompts.first, count) - earlier;
  Scalar prompt = prompts.first + prompts.count - (rank - earlier);
  Scalar tile = isDecode.select(decode, prompt) - 1;
  return {tile, findSequence(tile), plan.spread > 0};
}
