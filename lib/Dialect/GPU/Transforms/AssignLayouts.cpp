//===- AssignLayouts.cpp - Decide which thread holds which element --------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;
using namespace mlir::attn_tile;

static bool isTile(Value value) {
  return isa<RankedTensorType>(value.getType());
}

static bool hasColumns(Value value) {
  return isTile(value) && cast<ShapedType>(value.getType()).getDimSize(1) > 1;
}

/// How many elements of the right operand of `dot` share 16 bits, when
/// `ldmatrix` deals them out.
static int64_t getStretch(DotOp dot, attn::ScheduleAttr schedule) {
  if (attn::isFormat(dot.getRhs().getType().getElementType()))
    return 2;
  if (schedule.getMma() == attn::MmaKind::Wgmma)
    return 1;
  if (auto load = dot.getRhs().getDefiningOp<LoadOp>();
      load && load.getPacked())
    return 16 / load.getPacking().getBits();
  auto slice = dot.getRhs().getDefiningOp<SliceOp>();
  auto widening =
      (slice ? slice.getInput() : dot.getRhs()).getDefiningOp<ConvertOp>();
  bool takesBytes =
      widening &&
      attn::isFormat(widening.getInput().getType().getElementType()) &&
      widening.getType().getElementTypeBitWidth() == 16;
  return takesBytes ? 2 : 1;
}

/// Equal splats may have been merged, but their users need not share a layout.
static void unshareSplats(KernelOp kernel) {
  SmallVector<SplatOp> splats;
  kernel.walk([&](SplatOp splat) { splats.push_back(splat); });
  for (SplatOp splat : splats) {
    for (OpOperand &use : llvm::make_early_inc_range(splat->getUses()))
      use.set(OpBuilder(use.getOwner()).clone(*splat)->getResult(0));
    splat.erase();
  }
}

namespace {
/// Sets of tiles that must agree on a property, and what is demanded of each.
template <typename Property>
class Groups {
public:
  template <typename Range>
  void join(Range &&tiles) {
    for (Value tile : tiles)
      sets.unionSets(*tiles.begin(), tile);
  }

  LogicalResult demand(Operation *user, Value tile, Property property) {
    auto [known, isNew] =
        demands.try_emplace(sets.getOrInsertLeaderValue(tile), property);
    if (!isNew && known->second != property)
      return user->emitOpError("needs a layout that conflicts with another use "
                               "of the same tile");
    return success();
  }

  std::optional<Property> getDemand(Value tile) {
    auto known = demands.find(sets.getOrInsertLeaderValue(tile));
    return known == demands.end() ? std::nullopt : std::optional(known->second);
  }

  bool areJoined(Value a, Value b) const { return sets.isEquivalent(a, b); }

  void forEach(function_ref<void(ArrayRef<Value>)> visit) const {
    for (const auto *member : sets)
      if (member->isLeader())
        visit(llvm::to_vector(sets.members(*member)));
  }

private:
  llvm::EquivalenceClasses<Value> sets;
  DenseMap<Value, Property> demands;
};

/// Tiles with the same rows share a kind of layout. Those among them that also
/// have the same columns, unlike a dot's left operand and its result, agree
/// on their stretch.
class LayoutSolver {
public:
  explicit LayoutSolver(KernelOp kernel) : kernel(kernel) {}

  LogicalResult run() {
    kernel.walk([&](Operation *op) { connect(op); });
    if (kernel
            .walk<WalkOrder::PreOrder>(
                [&](Operation *op) { return WalkResult(constrain(op)); })
            .wasInterrupted())
      return failure();
    sameRows.forEach([&](ArrayRef<Value> tiles) { assign(tiles); });
    return success();
  }

private:
  void join(ValueRange values) {
    sameRows.join(llvm::make_filter_range(values, isTile));
    sameColumns.join(llvm::make_filter_range(values, hasColumns));
  }

  template <typename... Ranges>
  void joinEach(Ranges... ranges) {
    for (auto values : llvm::zip(ranges...))
      std::apply([&](auto... value) { join({value...}); }, values);
  }

  void connect(Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case<MapOp, MaskOp, ReduceOp, ConvertOp, SplatOp, SliceOp, ConcatOp,
              SoftmaxStepOp>([&](auto) {
          SmallVector<Value> values(op->getOperands());
          llvm::append_range(values, op->getResults());
          join(values);
        })
        .Case<LoadOp, AsRowOp>([&](auto) { join(op->getResults()); })
        .Case([&](DotOp dot) {
          join({dot.getAcc(), dot.getResult()});
          sameRows.join(ArrayRef<Value>{dot.getLhs(), dot.getAcc()});
          dots.push_back(dot);
        })
        .Case([&](scf::ForOp loop) {
          joinEach(loop.getInitArgs(), loop.getRegionIterArgs(),
                   loop.getYieldedValues(), loop.getResults());
        })
        .Case([&](scf::IfOp branch) {
          if (branch.getNumResults() != 0)
            joinEach(branch.thenYield().getOperands(),
                     branch.elseYield().getOperands(), branch.getResults());
        })
        .Case([&](ExchangeOp exchange) {
          for (Value tile : exchange.getResults())
            join(tile);
        })
        .Case([&](ForkOp fork) {
          // The slices' results change layout on their way through memory.
          for (Block &combine : fork.getCombine())
            joinEach(combine.getArguments(),
                     combine.getArguments().drop_front(fork.getNumResults()),
                     combine.getTerminator()->getOperands(), fork.getResults());
        });
  }

  /// A null layout keeps the tile out of registers.
  LogicalResult demand(Operation *user, Value tile, LayoutAttr layout) {
    return sameRows.demand(user, tile, layout);
  }

  LogicalResult constrainDot(DotOp dot) {
    bool swapped = kernel.getSchedule().getMma() == attn::MmaKind::Swapped;
    int64_t warps = getTeamWarps(dot) / kernel.getSchedule().getColWarps(),
            rows = swapped ? 8 : 16 * warps;
    if (swapped && warps > 1)
      return dot.emitOpError("can be swapped only by a single warp");
    if (dot.getType().getDimSize(0) % rows != 0 ||
        llvm::any_of(dot.getRhs().getType().getShape(),
                     [](int64_t extent) { return extent % 16 != 0; }))
      return dot.emitOpError() << "needs a multiple of " << rows
                               << " rows, and of 16 in its other extents";
    LayoutKind kind = swapped ? LayoutKind::Transposed : LayoutKind::Fragment;
    // The rows of the right operand can be read in any order, but not its
    // columns.
    Value sharesColumns = dot.getTransposed() ? dot.getLhs() : dot.getResult();
    int64_t stretch = getStretch(dot, kernel.getSchedule());
    return failure(failed(demand(dot, dot, getLayout(kind, warps))) ||
                   failed(sameColumns.demand(dot, sharesColumns, stretch)) ||
                   failed(demand(dot, dot.getRhs(), nullptr)));
  }

  LogicalResult constrain(Operation *op) {
    if (auto dot = dyn_cast<DotOp>(op))
      return constrainDot(dot);
    if (auto turn = dyn_cast<AsRowOp>(op))
      return demand(op, turn.getInput(),
                    turn.getInput().getDefiningOp<MapOp>()
                        ? getLayout(LayoutKind::Lanes, 1)
                        : nullptr);
    if (auto access = dyn_cast<AccessOpInterface>(op);
        access && access.getGather())
      return demand(op, access.getGather(), getLayout(LayoutKind::Lanes, 1));
    if (auto fork = dyn_cast<ForkOp>(op);
        fork &&
        fork.getSlicesAttr().getInt() != kernel.getSchedule().getWarps())
      return op->emitOpError("needs one warp for each slice");
    return success();
  }

  LayoutAttr getLayout(LayoutKind kind, int64_t warps, int64_t lanes = 0,
                       int64_t stretch = 1, int64_t parts = 1) {
    return LayoutAttr::get(kernel.getContext(), kind, warps, lanes, stretch,
                           parts);
  }

  LayoutAttr getLinearLayout(ArrayRef<Value> tiles) {
    int64_t lanes = attn::kWarpSize;
    for (Value tile : tiles)
      if (int64_t columns = cast<ShapedType>(tile.getType()).getDimSize(1);
          columns > 1)
        lanes = std::gcd(lanes, llvm::divideCeilSigned(columns, 4));
    Operation *neighbour =
        Value(tiles.front()).getParentBlock()->getTerminator();
    return getLayout(LayoutKind::Linear, getTeamWarps(neighbour), lanes);
  }

  /// The column warps divide the results of products, but each needs the whole
  /// of a tile that is multiplied again.
  int64_t countParts(Value tile) {
    auto isResult = [&](DotOp dot) { return sameColumns.areJoined(tile, dot); };
    auto isOperand = [&](DotOp dot) {
      return sameColumns.areJoined(tile, dot.getLhs());
    };
    int64_t parts = kernel.getSchedule().getColWarps();
    return parts > 1 && llvm::any_of(dots, isResult) &&
                   llvm::none_of(dots, isOperand)
               ? parts
               : 1;
  }

  void assign(ArrayRef<Value> tiles) {
    std::optional<LayoutAttr> demanded = sameRows.getDemand(tiles.front());
    LayoutAttr layout = demanded ? *demanded : getLinearLayout(tiles);
    if (!layout)
      return;
    for (Value tile : tiles) {
      auto type = cast<RankedTensorType>(tile.getType());
      // Swapped products, too, take their narrow operand as a fragment.
      bool isOperand =
          layout.getKind() == LayoutKind::Transposed &&
          llvm::is_contained({8U, 16U}, type.getElementTypeBitWidth());
      tile.setType(type.cloneWithEncoding(getLayout(
          isOperand ? LayoutKind::Fragment : layout.getKind(),
          layout.getWarps(), layout.getLanes(),
          sameColumns.getDemand(tile).value_or(1), countParts(tile))));
    }
  }

  KernelOp kernel;
  SmallVector<DotOp> dots;
  Groups<LayoutAttr> sameRows;
  Groups<int64_t> sameColumns;
};

struct AssignLayouts : attn_gpu::impl::AssignLayoutsBase<AssignLayouts> {
  void runOnOperation() override {
    unshareSplats(getOperation());
    if (failed(LayoutSolver(getOperation()).run()))
      signalPassFailure();
  }
};
} // namespace
