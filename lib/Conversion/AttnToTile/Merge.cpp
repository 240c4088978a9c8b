//===- Merge.cpp - The tile program of attn.merge -------------------------===//
//
// A work item is some columns of one head of one token. The rows of its tiles
// are partitions: each row gathers every so-manieth one, and at the end the
// rows are combined.
//
//===----------------------------------------------------------------------===//

#include "SoftmaxState.h"
#include "Split.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

namespace {
class MergeTiler {
public:
  MergeTiler(MergeOp op, TileShape tile)
      : op(op), tile(tile),
        kernel(op, ScheduleAttr::get(op.getContext(), Schedule{tile})),
        b(kernel.device) {}

  void build() {
    MemRefType parts = op.getParts().getType();
    int64_t heads = parts.getDimSize(1),
            chunks = parts.getDimSize(3) / tile.columns;
    column = kernel.getItem() % chunks * tile.columns;
    head = kernel.getItem() / chunks % heads;
    Scalar row = kernel.getItem() / (chunks * heads);
    Scalar rows = op.getSplit() ? enterSplitRow(row) : enterRow(row);

    auto loop = scf::ForOp::create(b, b.i32(0), partitions, b.i32(tile.rows),
                                   SoftmaxState::empty(b, tile, 1).getValues());
    b.setInsertionPointToStart(loop.getBody());
    SoftmaxState next = loadPartitions(b.wrap(loop.getInductionVar()));
    scf::YieldOp::create(b, SoftmaxState::fromValues(loop.getRegionIterArgs())
                                .combine(b, next)
                                .getValues());
    b.setInsertionPointAfter(loop);
    storeResults(SoftmaxState::fromValues(loop.getResults()).combineRows(b));
    kernel.launch(rows * (heads * chunks));
  }

private:
  /// These two find the partial results of a query row, and go on under the
  /// condition that it has any. They return the number of rows.
  Scalar enterRow(Scalar row) {
    Scalar tokens = kernel.host.dim(op.getParts(), 0),
           slots = kernel.host.dim(op.getParts(), 2);
    requireShapes(tokens, slots);
    token = outToken = row;
    firstSlot = b.i32(0);
    partitions = kernel.pass(slots);
    if (Value starts = op.getStarts()) {
      Scalar begin = b.fetch(starts, b.i32(0));
      Scalar end = b.fetch(starts, kernel.pass(kernel.host.dim(starts, 0) - 1));
      Scalar isOwned = token >= begin;
      b.setInsertionPoint(
          scf::IfOp::create(b, isOwned & (token < end)).thenYield());
    }
    return tokens;
  }

  Scalar enterSplitRow(Scalar row) {
    auto dealt = op.getSplit().getDefiningOp<SplitOp>();
    Split split(kernel, dealt);
    Split::Place place = split.locateMerge(row / dealt.getTokens());
    Queries queries = split.getQueries(place.sequence);
    token = row % dealt.getTokens();
    outToken = queries.first + token;
    firstSlot = place.firstSlot;
    partitions = place.partitions;
    Scalar exists = partitions > 1;
    exists = exists & (token < queries.count);

    // All of the above, and all spare items, run while the partitions still do.
    OpBuilder joining =
        scf::IfOp::create(b, exists | kernel.getItem().equals(0))
            .getThenBodyBuilder();
    attn_tile::JoinOp::create(joining, op.getLoc());
    b.setInsertionPoint(scf::IfOp::create(b, exists).thenYield());
    return split.countMerges() * dealt.getTokens();
  }

  void requireShapes(Value tokens, Value hostPartitions) {
    std::string reason = "as in '" + describeBuffer(op.getParts()) + "'";
    for (Value buffer :
         {op.getOut(), op.getLse(), op.getPartLse(), op.getMax(), op.getSum()})
      kernel.requireExtent(buffer, 0, tokens, reason);
    for (Value buffer : {op.getPartLse(), op.getMax(), op.getSum()})
      kernel.requireExtent(buffer, 2, hostPartitions, reason);
  }

  SoftmaxState loadPartitions(Scalar first) {
    Value zero = b.i32(0), present = partitions - first,
          slot = firstSlot + first;
    auto loadStatistic = [&](Value buffer) {
      return b.load(
          {buffer, {token, head, slot}, {}, {1, 1, tile.rows}, zero, present},
          {tile.rows, 1});
    };
    Value logarithm =
        loadStatistic(op.getPartLse() ? op.getPartLse() : op.getMax());
    Value sum = op.getSum() ? loadStatistic(op.getSum())
                            : b.splat({tile.rows, 1}, b.f32(1));
    Value values = b.load({op.getParts(),
                           {token, head, slot, column},
                           {},
                           {1, 1, tile.rows, tile.columns},
                           zero,
                           present},
                          tile);
    return SoftmaxState::fromResults(b, values, logarithm, sum, present);
  }

  void storeResults(const SoftmaxState &state) {
    Value zero = b.i32(0), one = b.i32(1);
    b.store(state.getOutput(b), {op.getOut(),
                                 {outToken, head, column},
                                 {},
                                 {1, 1, tile.columns},
                                 zero,
                                 one});
    if (op.getLse())
      b.store(state.getLse(b), {op.getLse(),
                                {outToken, head},
                                {},
                                {1, 1},
                                zero,
                                column.equals(0).select(one, 0)});
  }

  MergeOp op;
  TileShape tile;
  KernelBuilder kernel;
  TileBuilder &b;
  Scalar outToken, head, column;
  /// Where the row's partial results are.
  Scalar token, firstSlot, partitions;
};
} // namespace

void attn::tileMerge(MergeOp op, const Chip &chip) {
  // Merging is all latency on a GPU: many small items, each with all its loads
  // in flight at once.
  int64_t dim = op.getParts().getType().getDimSize(3);
  int64_t columns = std::gcd(dim, op.getWide() ? 128 : 16);
  TileShape tile{op.getWide() && columns > 8 ? 8 : 32, columns};
  MergeTiler(op, chip.isCpu() ? TileShape{8, dim > 256 ? 64 : dim} : tile)
      .build();
}
