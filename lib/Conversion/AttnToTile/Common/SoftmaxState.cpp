//===- SoftmaxState.cpp - Attention over some of the keys -----------------===//

#include "SoftmaxState.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;
using attn_tile::getTileShape;
using attn_tile::Reduction;

/// The factor that moves weights from one base to another.
static Value getShrink(TileBuilder &b, Value from, Value to) {
  return b.map({from, to},
               [](const Elements &x) { return (x[0] - x[1]).exp(); });
}

Value attn::multiply(TileBuilder &b, Value tile, Value factor) {
  if (!factor)
    return tile;
  return b.map({tile, factor}, [](const Elements &x) { return x[0] * x[1]; });
}

SoftmaxState SoftmaxState::empty(TileBuilder &b, TileShape acc,
                                 int64_t totalColumns) {
  return {b.splat(acc, b.f32(0)), b.splat({acc.rows, 1}, b.f32(kNoBase)),
          b.splat({acc.rows, totalColumns}, b.f32(0))};
}

SoftmaxState SoftmaxState::fromResults(TileBuilder &b, Value values,
                                       Value logarithm, Value sum,
                                       Value present) {
  Value total = b.map({logarithm, sum}, [&](const Elements &x) {
    Scalar absent = (x.row >= present) | x[0].abs().equals(HUGE_VAL);
    return absent.select(0.0, x[1]);
  });
  Value base = b.map({logarithm, total}, [](const Elements &x) {
    return x[1].equals(0).select(kNoBase, x[0]);
  });
  // A weight of zero would not cancel a NaN in an empty row.
  Value acc =
      b.map({b.convert(values, b.getF32Type()), total}, [](const Elements &x) {
        return x[1].equals(0).select(0.0, x[0] * x[1]);
      });
  return {acc, base, total};
}

SoftmaxState SoftmaxState::combine(TileBuilder &b,
                                   const SoftmaxState &other) const {
  Value top = b.map({base, other.base},
                    [](const Elements &x) { return x[0].max(x[1]); });
  Value mine = getShrink(b, base, top), theirs = getShrink(b, other.base, top);
  auto blend = [&](Value left, Value right) {
    return b.map({left, mine, right, theirs},
                 [](const Elements &x) { return x[0].fma(x[1], x[2] * x[3]); });
  };
  return {blend(acc, other.acc), top, blend(total, other.total)};
}

SoftmaxState SoftmaxState::addSinks(TileBuilder &b, Value sinks) const {
  if (!sinks)
    return *this;
  // An infinite sink takes all the weight, as the largest finite one does.
  sinks = b.map(sinks, [](const Elements &x) {
    return x[0].equals(HUGE_VAL).select(-kNoBase, x[0]);
  });
  SoftmaxState raised = rebase(b, b.map({base, sinks}, [](const Elements &x) {
    return x[0].max(x[1]);
  }));
  raised.total =
      b.map({raised.total, sinks, raised.base},
            [](const Elements &x) { return x[0] + (x[1] - x[2]).exp(); });
  return raised;
}

SoftmaxState SoftmaxState::rebase(TileBuilder &b, Value higher) const {
  Value shrink = getShrink(b, base, higher);
  return {multiply(b, acc, shrink), higher, multiply(b, total, shrink)};
}

SoftmaxState SoftmaxState::combineBlocks(TileBuilder &b, int64_t blocks) const {
  SmallVector<Value> own = getValues();
  ValueRange all = attn_tile::ExchangeOp::create(b, own, blocks).getResults();
  SmallVector<SoftmaxState, 16> tree;
  for (; !all.empty(); all = all.drop_front(own.size()))
    tree.push_back(fromValues(all));
  for (size_t next = 0; next + 1 < tree.size(); next += 2)
    tree.push_back(tree[next].combine(b, tree[next + 1]));
  return tree.back();
}

SoftmaxState SoftmaxState::combineRows(TileBuilder &b) const {
  Value top = b.reduce(Reduction::Max, base, {1, 1});
  Value shrink = getShrink(b, base, top);
  auto sum = [&](Value tile) {
    return b.reduce(Reduction::Add, multiply(b, tile, shrink),
                    {1, getTileShape(tile).columns});
  };
  return {sum(acc), top, sum(total)};
}

Value SoftmaxState::getOutput(TileBuilder &b) const {
  Value inverse = b.map(total, [](const Elements &x) {
    return x[0].equals(0).select(0.0, x[0].reciprocal());
  });
  return multiply(b, acc, inverse);
}

Value SoftmaxState::getLse(TileBuilder &b) const {
  return b.map({base, total},
               [](const Elements &x) { return x[0] + x[1].log(); });
}

Value SoftmaxState::getMax(TileBuilder &b) const {
  return b.map({base, total}, [](const Elements &x) {
    return x[1].equals(0).select(-HUGE_VAL, x[0]);
  });
}
