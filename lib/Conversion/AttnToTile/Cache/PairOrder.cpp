//===- PairOrder.cpp - Copies that read what others write -----------------===//

#include "PairOrder.h"

using namespace mlir;
using namespace mlir::attn;

/// The first number below `count` for which it `holds`, or else `count`.
static Scalar search(TileBuilder &b, Scalar count,
                     function_ref<Scalar(Scalar)> holds) {
  Value zero = b.i32(0), step = b.i32(attn_tile::ScanOp::kMaxCount);
  auto narrow = [&](Scalar first, ValueRange best) {
    auto weigh = [&](Scalar next) {
      return holds(first + next).select(b.i32(1), 0);
    };
    Scalar passed = b.wrap(b.scan(count - first, zero, weigh).getTaken());
    return SmallVector<Value>{
        (passed < step).select(first + passed, count).min(best[0])};
  };
  return b.wrap(b.forRange(zero, count, step, count, narrow)[0]);
}

PairOrder::PairOrder(KernelBuilder &kernel, CopyBlocksOp op, Scalar number)
    : b(kernel.device), pairs(op.getPairs()),
      isInPlace(llvm::any_of(op.getSources(),
                             [&](Value source) {
                               return llvm::is_contained(op.getDestinations(),
                                                         source);
                             })),
      number(number), count(kernel.pass(kernel.host.dim(pairs, 0))) {
  own = fetch(number);
}

Scalar PairOrder::isLeader() {
  Scalar counts = own.exists();
  counts = counts & findWriter(own.to).equals(number);
  return isInPlace ? counts & isFirstOfItsGroup() : counts;
}

Pair PairOrder::fetch(Scalar pair) {
  Scalar from = b.fetch(pairs, {pair, b.i32(0)}).toI64();
  return {from, b.fetch(pairs, {pair, b.i32(1)}).toI64()};
}

/// Every item does this, so it has many reads in flight, and takes padding for
/// a meeting if the numbers happen to agree.
Scalar PairOrder::isTangled() {
  constexpr int64_t kScans = 4;
  Scalar from = own.from.toI32(), to = own.to.toI32(), zero = b.i32(0);
  auto meets = [&](Scalar other) {
    Pair pair = fetch(other);
    Scalar touches = pair.to.toI32().equals(to);
    if (isInPlace) {
      touches = touches | pair.to.toI32().equals(from);
      touches = touches | pair.from.toI32().equals(to);
    }
    return touches & ~other.equals(number);
  };
  return b.countIf(zero, zero, count, meets, kScans) > 0;
}

Scalar PairOrder::findFirst(Predicate holds) {
  return search(b, count, [&](Scalar other) {
    Pair pair = fetch(other);
    Scalar exists = pair.exists();
    return exists & holds(other, pair);
  });
}

Scalar PairOrder::findWriter(Scalar block) {
  Scalar last = count - 1;
  Scalar later = search(b, count, [&](Scalar back) {
    Pair pair = fetch(last - back);
    Scalar exists = pair.exists();
    return exists & pair.to.equals(block);
  });
  return (later < count).select(last - later, count);
}

/// Follows the parents for as long as they are later pairs. From a tree that
/// may go round a cycle for ever, so the steps are counted.
Scalar PairOrder::isFirstOfItsGroup() {
  Scalar parent = findWriter(own.from);
  SmallVector<Scalar> end = b.iterate(
      {parent, count},
      [&](ArrayRef<Scalar> at) {
        Scalar isLater = at[0] > number;
        isLater = isLater & (at[0] < count);
        return isLater & (at[1] > 0);
      },
      [&](ArrayRef<Scalar> at) {
        return SmallVector<Value>{findWriter(fetch(at[0]).from), at[1] - 1};
      });
  Scalar isRoot = parent.equals(count);
  return isRoot | end[0].equals(number);
}

/// Walks the tree without a stack. The state is a pair, or `count` at the end,
/// and the first number that its next child may have.
void PairOrder::forEachFollower(function_ref<void(Pair)> copy) {
  if (!isInPlace)
    return;
  auto step = [&](ArrayRef<Scalar> at) {
    Scalar current = at[0];
    Pair pair = fetch(current);
    Scalar counts = findWriter(pair.to).equals(current);
    Scalar child = findFirst([&](Scalar other, Pair reader) {
      Scalar isNew = other >= at[1];
      isNew = isNew & ~other.equals(number);
      return isNew & reader.from.equals(pair.to);
    });
    auto descend = [&] { return SmallVector<Value>{child, b.i32(0)}; };
    auto ascend = [&] {
      Scalar isOwn = current.equals(number);
      b.when(counts & ~isOwn, [&] { copy(pair); });
      return SmallVector<Value>{isOwn.select(count, findWriter(pair.from)),
                                current + 1};
    };
    return llvm::to_vector_of<Value>(
        b.choose(counts & (child < count), descend, ascend));
  };
  b.iterate(
      {number, b.i32(0)}, [&](ArrayRef<Scalar> at) { return at[0] < count; },
      step);
}
