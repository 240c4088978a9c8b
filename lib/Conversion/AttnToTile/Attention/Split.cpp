//===- Split.cpp - Which sequence and partition a block takes -------------===//

#include "Split.h"
#include "Groups.h"
#include "KeyView.h"
#include "attn/Analysis/WorkDivision.h"

using namespace mlir;
using namespace mlir::attn;

/// Keeps a weight times a number of partitions within an i32.
static constexpr int64_t kMaxWeight = (1 << 20) - 1;

Scalar attn::isShort(KernelBuilder &kernel, Scalar queries, uint64_t tokens,
                     Scalar keys, Scalar shared, Value fewKeys) {
  if (shared)
    keys = (shared > 0).select(kernel.device.i32(kMaxLength), keys);
  Scalar few = kernel.pass(kernel.host.wrap(fewKeys));
  return (queries <= tokens) & (keys > few);
}

Split::Split(KernelBuilder &kernel, SplitOp op)
    : kernel(kernel), b(kernel.device), op(op),
      sequences(getView(op.getKeys()).countSequences(kernel.host)),
      even(kernel.host.wrap(op.getEven())),
      extra(kernel.host.wrap(op.getExtra()).clamp(0, SplitOp::kMaxExtra)),
      firstWave(kernel.host.wrap(op.getFill()).clamp(0, extra)) {
  Scalar members = sequences.clamp(1, SplitOp::kGroup);
  partitionsPerGroup = members + extra;
  partsPerGroup = countParts(members, extra);
}

Scalar Split::countAllPartitions() {
  return (even > 0).select(sequences * even,
                           sequences.ceilDiv(SplitOp::kGroup) *
                               partitionsPerGroup);
}

Span Split::getQueries(Scalar sequence) {
  if (!op.getStarts())
    return {sequence * op.getTokens(), b.i32(op.getTokensAttr().getInt())};
  Span queries = fetchSpan(kernel, op.getStarts(),
                           kernel.host.wrap(op.getRows()), sequence);
  Scalar keys = KeyView(kernel, op.getKeys()).locate(sequence).length;
  return {queries.first, isShort(kernel, queries.count, op.getTokens(), keys,
                                 getSharedKeys(sequence), op.getFewKeys())
                             .select(queries.count, 0)};
}

Scalar Split::getSharedKeys(Scalar sequence) {
  if (!op.getPrefixes())
    return {};
  return fetchSharedKeys(kernel, op.getPrefixes(),
                         kernel.host.wrap(op.getShares()), sequence);
}

Scalar Split::getWeight(Scalar sequence) {
  Scalar keys = KeyView(kernel, op.getKeys()).locate(sequence).length;
  if (Scalar shared = getSharedKeys(sequence))
    keys = (keys - shared).max(0);
  keys = keys.min(kernel.pass(kernel.host.wrap(op.getReach())));
  Scalar weight = keys.ceilDiv(op.getGranule()).min(kMaxWeight);
  return (getQueries(sequence).count > 0).select(weight, 0);
}

Split::Group Split::getGroup(Scalar number, int64_t bound) {
  Scalar first = number * SplitOp::kGroup;
  Scalar count = (kernel.pass(sequences) - first).min(bound);
  Value total = b.scan(count, /*limit=*/Value(), [&](Scalar member) {
                   return getWeight(first + member);
                 }).getSum();
  return {first, count, number * kernel.pass(partsPerGroup),
          b.wrap(total).max(1), bound};
}

Scalar Split::isSplit(const Group &group, Scalar member) {
  Scalar weight = getWeight(group.firstSequence + member);
  if (std::optional<uint64_t> most = op.getMost())
    return weight.min(*most) > 1;
  Scalar isLong =
      weight >
      kernel.pass((kernel.host.wrap(op.getWhole()) / op.getGranule()).max(1));
  auto getsOne = [&](Scalar dealt) {
    return weight * kernel.pass(dealt) >= group.totalWeight;
  };
  Scalar hasPieces = weight >= 2 * getPieceWeight();
  hasPieces = hasPieces & getsOne(extra);
  hasPieces = hasPieces | getsOne(firstWave);
  return isLong & hasPieces;
}

Scalar Split::countPartitions(const Group &group, Scalar member) {
  Scalar weight = getWeight(group.firstSequence + member);
  auto countWith = [&](Scalar dealt) {
    return weight * kernel.pass(dealt) / group.totalWeight + 1;
  };
  Scalar most = op.getMost() ? b.i32(op.getMostAttr().getInt())
                             : (weight / getPieceWeight())
                                   .min(countWith(extra))
                                   .max(countWith(firstWave));
  return isSplit(group, member).select(weight.min(most), 0);
}

/// Mostly nothing is split, and that takes no division to see.
Scalar Split::countSplit(const Group &group) {
  auto count = [&](Scalar member) {
    return isSplit(group, member).select(b.i32(1), 0);
  };
  return b.wrap(b.scan(group.sequences, /*limit=*/Value(), count).getSum());
}

Split::Place Split::choose(Value condition, function_ref<Place()> yes,
                           function_ref<Place()> no) {
  auto unpack = [](const Place &place) {
    return SmallVector<Value>{place.sequence, place.partition, place.partitions,
                              place.firstPart};
  };
  SmallVector<Scalar> place = b.choose(
      condition, [&] { return unpack(yes()); }, [&] { return unpack(no()); });
  return {place[0], place[1], place[2], place[3]};
}

Split::Place Split::findPart(const Group &group, Scalar part) {
  attn_tile::ScanOp earlier = b.scan(group.sequences, part, [&](Scalar member) {
    return countPartitions(group, member);
  });
  Scalar member = b.wrap(earlier.getTaken());
  return {group.firstSequence + member, part - earlier.getSum(),
          (member < group.sequences).select(countPartitions(group, member), 0),
          group.firstPart + earlier.getSum()};
}

Split::Place Split::findWhole(const Group &group, Scalar number) {
  attn_tile::ScanOp earlier =
      b.scan(group.sequences, number, [&](Scalar member) {
        return isSplit(group, member).select(b.i32(0), 1);
      });
  return takeWhole(group, b.wrap(earlier.getTaken()));
}

Split::Place Split::takeWhole(const Group &group, Scalar member) {
  return {group.firstSequence + member, b.i32(0),
          (member < group.sequences).select(b.i32(1), 0), b.i32(0)};
}

Split::Place Split::locateEvenly(Scalar number) {
  Scalar each = kernel.pass(even);
  Scalar sequence = number / each, firstPart = sequence * each;
  return {sequence, number - firstPart, each, firstPart};
}

Split::Place Split::locate(Scalar number, Scalar perGroup,
                           function_ref<Place()> ifEven,
                           function_ref<Place(const Group &, Scalar)> find) {
  // The time of a small batch is mostly latency, and a warp's worth of
  // sequences takes a quarter of the instructions.
  auto ifFew = [&] { return find(getGroup(b.i32(0), kWarpSize), number); };
  auto ifMany = [&] {
    Scalar each = kernel.pass(perGroup);
    return find(getGroup(number / each, SplitOp::kGroup), number % each);
  };
  return choose(kernel.pass(even) > 0, ifEven, [&] {
    return choose(kernel.pass(sequences) <= kWarpSize, ifFew, ifMany);
  });
}

Split::Place Split::locatePartition(Scalar number) {
  auto find = [&](const Group &group, Scalar rank) {
    auto ifAnySplit = [&] {
      Place place = findPart(group, rank);
      return choose(
          place.partitions > 0, [&] { return place; },
          [&] { return findWhole(group, place.partition); });
    };
    return choose(countSplit(group) > 0, ifAnySplit,
                  [&] { return takeWhole(group, rank); });
  };
  return locate(
      number, partitionsPerGroup, [&] { return locateEvenly(number); }, find);
}

Split::Place Split::locatePart(Scalar part) {
  auto find = [&](const Group &group, Scalar rank) {
    return choose(
        countSplit(group) > 0, [&] { return findPart(group, rank); },
        [&] { return takeWhole(group, b.i32(0)); });
  };
  return locate(
      part, partsPerGroup.max(1), [&] { return locateEvenly(part); }, find);
}

Split::Place Split::locateSequence(Scalar sequence) {
  auto ifEven = [&] {
    Scalar each = kernel.pass(even);
    return Place{sequence, b.i32(0), each, sequence * each};
  };
  auto find = [&](const Group &group, Scalar member) {
    auto count = [&](Scalar other) { return countPartitions(group, other); };
    Value earlier =
        b.scan(member.min(group.bound), /*limit=*/Value(), count).getSum();
    return Place{sequence, b.i32(0), count(member), group.firstPart + earlier};
  };
  return locate(sequence, kernel.host.index(SplitOp::kGroup), ifEven, find);
}
