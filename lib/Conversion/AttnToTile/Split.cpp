//===- Split.cpp - Which sequence and partition a block takes -------------===//

#include "Split.h"
#include "KeyView.h"

using namespace mlir;
using namespace mlir::attn;

/// Keeps a weight times a number of slots within an i32.
static constexpr int64_t kMaxWeight = (1 << 20) - 1;

Queries Queries::read(TileBuilder &b, Value starts, Scalar rows,
                      Scalar sequence) {
  Scalar first = b.fetch(starts, sequence), end = b.fetch(starts, sequence + 1);
  first = first.clamp(0, rows);
  return {first, end.clamp(first, rows) - first};
}

Split::Split(KernelBuilder &kernel, SplitOp op)
    : kernel(kernel), b(kernel.device), op(op),
      sequences(getView(op.getKeys()).countSequences(kernel.host)),
      even(kernel.host.wrap(op.getEven())),
      slots(kernel.host.wrap(op.getSlots()).clamp(0, SplitOp::kMaxSlots)),
      fill(kernel.host.wrap(op.getFill()).clamp(0, slots)),
      groups(sequences.ceilDiv(SplitOp::kGroup)) {
  Scalar members = sequences.clamp(1, SplitOp::kGroup);
  sharesPerGroup = slots + members;
  mergesPerGroup = (slots / 2).clamp(1, members);
}

Scalar Split::countShares() {
  return (even > 0).select(sequences * even, groups * sharesPerGroup);
}

Scalar Split::countMerges() {
  return (even > 0).select(sequences, groups * mergesPerGroup);
}

Queries Split::getQueries(Scalar sequence) {
  if (!op.getStarts())
    return {sequence * op.getTokens(), b.i32(op.getTokensAttr().getInt())};
  auto pass = [&](Value index) { return kernel.pass(kernel.host.wrap(index)); };
  Queries queries =
      Queries::read(b, op.getStarts(), pass(op.getRows()), sequence);
  Scalar keys = KeyView(kernel, op.getKeys()).locate(sequence).length;
  queries.count = queries.areShort(op.getTokens(), keys, pass(op.getFewKeys()))
                      .select(queries.count, 0);
  return queries;
}

Scalar Split::getWeight(Scalar sequence) {
  Scalar keys = KeyView(kernel, op.getKeys()).locate(sequence).length;
  keys = keys.min(kernel.pass(kernel.host.wrap(op.getReach())));
  Scalar weight = keys.ceilDiv(op.getGranule()).min(kMaxWeight);
  return (getQueries(sequence).count > 0).select(weight, 0);
}

Split::Group Split::getGroup(Scalar number) {
  Scalar first = number * SplitOp::kGroup;
  Scalar count = (kernel.pass(sequences) - first).min(SplitOp::kGroup);
  Value total = b.scan(count, /*limit=*/Value(), [&](Scalar member) {
                   return getWeight(first + member);
                 }).getSum();
  return {first, count, number * kernel.pass(slots), b.wrap(total).max(1)};
}

Scalar Split::isSplit(const Group &group, Scalar member) {
  Scalar weight = getWeight(group.firstSequence + member);
  if (std::optional<uint64_t> most = op.getMost())
    return weight.min(*most) > 1;
  Scalar isLong =
      weight >
      kernel.pass((kernel.host.wrap(op.getWhole()) / op.getGranule()).max(1));
  auto getsTwo = [&](Scalar dealt) {
    return weight * kernel.pass(dealt) >= group.totalWeight * 2;
  };
  Scalar hasPieces = weight >= 2 * getPieceWeight();
  hasPieces = hasPieces & getsTwo(slots);
  hasPieces = hasPieces | getsTwo(fill);
  return isLong & hasPieces;
}

Scalar Split::countPartitions(const Group &group, Scalar member) {
  Scalar weight = getWeight(group.firstSequence + member);
  auto getShare = [&](Scalar dealt) {
    return weight * kernel.pass(dealt) / group.totalWeight;
  };
  Scalar most = op.getMost() ? b.i32(op.getMostAttr().getInt())
                             : (weight / getPieceWeight())
                                   .min(getShare(slots))
                                   .max(getShare(fill));
  return isSplit(group, member).select(weight.min(most), 0);
}

Split::Place Split::choose(Value condition, function_ref<Place()> yes,
                           function_ref<Place()> no) {
  auto unpack = [](const Place &place) {
    return SmallVector<Value>{place.sequence, place.partition, place.partitions,
                              place.firstSlot};
  };
  SmallVector<Scalar> place = b.choose(
      condition, [&] { return unpack(yes()); }, [&] { return unpack(no()); });
  return {place[0], place[1], place[2], place[3]};
}

Split::Place Split::locateDealtShare(const Group &group, Scalar rank) {
  attn_tile::ScanOp earlier = b.scan(group.sequences, rank, [&](Scalar member) {
    return countPartitions(group, member);
  });
  // Past the last slot in use, the rank goes on to count all sequences.
  Scalar inSlot = b.wrap(earlier.getTaken()) < group.sequences,
         rest = rank - earlier.getSum();
  Scalar member = inSlot.select(earlier.getTaken(), rest);
  Scalar partitions = countPartitions(group, member);
  Scalar isWhole = (member < group.sequences) & partitions.equals(0);
  return {group.firstSequence + member, inSlot.select(rest, 0),
          inSlot.select(partitions, isWhole.select(b.i32(1), 0)),
          group.firstSlot + earlier.getSum()};
}

Split::Place Split::locateShare(Scalar number) {
  Scalar each = kernel.pass(even);
  auto ifEven = [&] {
    Scalar sequence = number / each, firstSlot = sequence * each;
    return Place{sequence, number - firstSlot, each, firstSlot};
  };
  return choose(each > 0, ifEven, [&] {
    Scalar perGroup = kernel.pass(sharesPerGroup), rank = number % perGroup;
    Group group = getGroup(number / perGroup);
    // Mostly nothing is split, and that takes no division to see.
    auto countSplit = [&](Scalar member) {
      return isSplit(group, member).select(b.i32(1), 0);
    };
    Scalar split =
        b.wrap(b.scan(group.sequences, /*limit=*/Value(), countSplit).getSum());
    return choose(
        split > 0, [&] { return locateDealtShare(group, rank); },
        [&] {
          return Place{group.firstSequence + rank, b.i32(0),
                       (rank < group.sequences).select(b.i32(1), 0), b.i32(0)};
        });
  });
}

Split::Place Split::locateMerge(Scalar number) {
  Scalar each = kernel.pass(even);
  auto ifEven = [&] { return Place{number, b.i32(0), each, number * each}; };
  return choose(each > 0, ifEven, [&] {
    Scalar perGroup = kernel.pass(mergesPerGroup);
    Group group = getGroup(number / perGroup);
    // One sum counts the split sequences in its high half, and slots in its
    // low.
    constexpr int64_t kHalf = 1 << 16;
    attn_tile::ScanOp earlier =
        b.scan(group.sequences, number % perGroup * kHalf + (kHalf - 1),
               [&](Scalar member) {
                 Scalar partitions = countPartitions(group, member);
                 return (partitions > 0).select(partitions + kHalf, 0);
               });
    Scalar member = b.wrap(earlier.getTaken());
    return Place{
        group.firstSequence + member, b.i32(0),
        (member < group.sequences).select(countPartitions(group, member), 0),
        group.firstSlot + b.wrap(earlier.getSum()) % kHalf};
  });
}
