//===- SharedResults.cpp - What a member takes from its group -------------===//

#include "SharedResults.h"
#include "Groups.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

/// The item's rows of the results, which start at `firstRow`.
static SoftmaxState loadResults(TileBuilder &b, AttentionOpInterface op,
                                WorkItem &item, Scalar firstRow,
                                TileShape shape) {
  Value present;
  auto load = [&](Value buffer, int64_t columns) {
    Access access = item.accessRows(buffer, /*hasColumns=*/columns > 1);
    access.indices[0] = firstRow;
    access.indices[2] = b.i32(0);
    present = access.rowEnd;
    return b.load(access, {shape.rows, columns});
  };
  OperandRange results = op.getPrefixResults();
  Value max = load(results[1], 1), sum = load(results[2], 1);
  Value values = load(results[0], shape.columns);
  return SoftmaxState::fromResults(b, values, max, sum, present);
}

SoftmaxState attn::addSharedResults(KernelBuilder &kernel,
                                    AttentionOpInterface op, WorkItem &item,
                                    const SoftmaxState &state, Value slice) {
  TileBuilder &b = kernel.device;
  auto add = [&] {
    Plan plan(b, op.getPrefixes());
    Groups groups(kernel, op);
    Groups::Group group = groups.get(plan.get(Plan::kGroup, item.sequence));
    Scalar offset = plan.get(Plan::kOffset, item.sequence);
    Scalar own = slice ? b.wrap(slice) : b.i32(0);
    int64_t slices = op.getScheduleAttr().getSlices();
    Scalar matches =
        groups.matches(group, item.keys, item.queries, offset, own, slices);

    auto addPartition = [&](Scalar partition, ValueRange old) {
      Scalar firstRow = group.getResult(partition, offset + item.skipped);
      return SoftmaxState::fromValues(old)
          .combine(b, loadResults(b, op, item, firstRow,
                                  attn_tile::getTileShape(state.acc)))
          .getValues();
    };
    Scalar partitions =
        group.has({offset, item.queries.count}).select(group.partitions, 0);
    auto all = SoftmaxState::fromValues(b.forRange(
        own, partitions, b.i32(slices), state.getValues(), addPartition));
    all.total = b.map(all.total, [&](const Elements &x) {
      return (~matches).select(double{NAN}, x[0]);
    });
    return all.getValues();
  };
  Scalar hasAny = item.sharedKeys > 0;
  hasAny = hasAny & item.partition.equals(0);
  return SoftmaxState::fromValues(b.renewIf(hasAny, state.getValues(), add));
}
