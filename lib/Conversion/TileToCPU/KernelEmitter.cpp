//===- KernelEmitter.cpp - Control flow, and a place for each tile --------===//
//
// Tiles are values, and no two that are live share their memory. An op writes
// its result over an operand that dies there, and otherwise gets new memory, so
// an accumulator stays in one place throughout its loop.
//
//===----------------------------------------------------------------------===//

#include "KernelEmitter.h"
#include "CpuBuilder.h"
#include "attn/Conversion/ParameterBlock.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::cpu;
using namespace mlir::attn_tile;

static bool isTile(Value value) { return isa<TensorType>(value.getType()); }

/// Whether nothing reads the value after `use`, on any path.
static bool isLastUse(OpOperand &use) {
  Operation *owner = use.getOwner();
  for (Operation *here = owner;; here = here->getParentOp()) {
    Block *block = here->getBlock();
    for (OpOperand &other : use.get().getUses()) {
      Operation *user = block->findAncestorOpInBlock(*other.getOwner());
      if (user && &other != &use &&
          (user == owner || here->isBeforeInBlock(user)))
        return false;
    }
    if (block == use.get().getParentBlock())
      return true;
    // Any other region may run again.
    if (!isa<scf::IfOp>(here->getParentOp()))
      return false;
  }
}

/// Refuses what the emitter has no code for, so that emitting cannot fail.
static LogicalResult verifySupported(Operation *op) {
  for (Type type : op->getResultTypes()) {
    auto tile = dyn_cast<TensorType>(type);
    // A gather's indices are padded.
    if (tile && tile.hasStaticShape() && tile.getRank() == 2 &&
        tile.getDimSize(1) > (tile.getElementType().isInteger(32) ? 2 : 1) &&
        tile.getDimSize(1) % kLanes != 0)
      return op->emitOpError() << "gives " << tile << ", but a tile on the CPU "
                               << "has one column or a multiple of " << kLanes;
    if (isa<MemRefType>(type))
      return op->emitOpError("gives a buffer, but the CPU target reads only a "
                             "kernel's arguments");
  }
  if (auto dot = dyn_cast<DotOp>(op))
    if (dot.getLhs().getType().getDimSize(1) == 1 ||
        dot.getType().getDimSize(1) == 1)
      return op->emitOpError("needs tiles of more than one column on the CPU");
  if (auto access = dyn_cast<AccessOpInterface>(op);
      access && access.getTransposed() &&
      (access.hasColumnDim() || !isa<StoreOp>(op)))
    return op->emitOpError("cannot be transposed on the CPU");
  if (isa<SoftmaxStepOp>(op))
    return op->emitOpError("must be expanded; run attn-expand-softmax first");
  auto dim = dyn_cast<memref::DimOp>(op);
  bool isSupported =
      canEmitScalarOp(op) ||
      (dim && dim.getConstantIndex() && !isa<MapOp>(op->getParentOp())) ||
      isa<AnyOp, AsRowOp, ConvertOp, DotOp, ForkOp, ForWorkOp, KernelOp, LoadOp,
          MapOp, ReduceOp, SliceOp, SplatOp, StoreOp, attn_tile::YieldOp,
          scf::ConditionOp, scf::ForOp, scf::IfOp, scf::YieldOp>(op) ||
      (isa<scf::WhileOp>(op) && llvm::none_of(op->getOperands(), isTile) &&
       llvm::none_of(op->getResults(), isTile));
  if (!isSupported)
    return op->emitOpError("is not supported in a kernel for the CPU");
  return success();
}

namespace {
class KernelEmitter {
public:
  KernelEmitter(KernelOp kernel, LLVM::LLVMFuncOp function)
      : b(kernel.getLoc(), kernel.getContext()) {
    b.setInsertionPointToStart(function.addEntryBlock(b));
    item = function.getArgument(1);
    b.scratch = function.getArgument(2);
    unpackArguments(kernel, function.getArgument(0));
    entryEnd = LLVM::ReturnOp::create(b, ValueRange());
    b.setInsertionPoint(entryEnd);
    emitBlock(kernel.getBodyRegion().front());
  }

  int64_t getScratchBytes() const {
    return std::max(scratchBytes, kCacheLineBytes);
  }

private:
  using Tiles = SmallVector<Tile>;

  void unpackArguments(KernelOp kernel, Value block) {
    using Kind = ParameterBlock::Kind;
    ParameterBlock layout(kernel.getArgumentTypes());
    for (BlockArgument argument : kernel.getArguments()) {
      auto field = [&](Kind kind, unsigned dim = 0) {
        int64_t offset = layout.getOffset(argument.getArgNumber(), kind, dim);
        return b.advance(block, b.getI8Type(), b.i64(offset));
      };
      auto type = dyn_cast<MemRefType>(argument.getType());
      if (!type) {
        b.scalars.map(argument,
                      b.load(field(Kind::Scalar), argument.getType()));
        continue;
      }
      auto unpack = [&](Kind kind, ArrayRef<int64_t> numbers) {
        SmallVector<Scalar> values;
        for (auto [dim, number] : llvm::enumerate(numbers))
          values.push_back(ShapedType::isDynamic(number)
                               ? b.load(field(kind, dim), b.getI64Type())
                               : b.i64(number));
        return values;
      };
      b.buffers[argument] = {
          LLVM::LoadOp::create(b, block.getType(), field(Kind::Address)),
          type.getElementType(), unpack(Kind::Size, type.getShape()),
          unpack(Kind::Stride, type.getStridesAndOffset().first)};
    }
  }

  //===--------------------------------------------------------------------===//
  // Placing tiles
  //===--------------------------------------------------------------------===//

  /// New memory with the shape and elements of `tile`.
  Tile allocate(Tile tile) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(entryEnd->getBlock());
    tile.data = b.advance(b.scratch, b.getI8Type(), b.i64(scratchBytes));
    int64_t elements = llvm::alignTo(tile.rows * tile.pitch, kLanes);
    scratchBytes +=
        llvm::alignTo(countBytes(elements, tile.element), kCacheLineBytes);
    return tile;
  }

  /// A tile without memory.
  static Tile describe(Value value) {
    auto type = cast<TensorType>(value.getType());
    int64_t columns = type.getDimSize(1);
    // Rows an even number of lines apart would share few of the cache's sets.
    constexpr int64_t kLine = kCacheLineBytes / sizeof(float);
    int64_t padding = columns % (4 * kLine) == 0 ? kLine : 0;
    return {{},
            getHeldType(type.getElementType()),
            type.getDimSize(0),
            columns,
            columns == 1
                ? 1
                : llvm::divideCeilSigned(columns, kLanes) * kLanes + padding};
  }

  /// Places `result`, over one of `reusable` if it can.
  Tile place(Value result, MutableArrayRef<OpOperand> reusable = {}) {
    Tile wanted = describe(result);
    for (OpOperand &operand : reusable) {
      Tile tile = tiles.at(operand.get());
      if (tile.element == wanted.element && tile.rows == wanted.rows &&
          tile.columns == wanted.columns && isLastUse(operand))
        return tiles[result] = tile;
    }
    return tiles[result] = allocate(wanted);
  }

  /// The tiles among `operands`, in memory that may be overwritten.
  Tiles take(MutableArrayRef<OpOperand> operands) {
    Tiles taken;
    for (OpOperand &operand : operands) {
      if (!isTile(operand.get()))
        continue;
      Tile tile = tiles.at(operand.get());
      taken.push_back(isLastUse(operand) ? tile : allocate(tile));
      b.copy(tile, taken.back());
    }
    return taken;
  }

  /// Copies each tile to its counterpart, as if all at once.
  void assign(Tiles from, ArrayRef<Tile> to) {
    for (auto [index, source] : llvm::enumerate(from)) {
      Value data = source.data;
      if (llvm::none_of(to.take_front(index),
                        [&](const Tile &tile) { return tile.data == data; }))
        continue;
      Tile saved = allocate(source);
      b.copy(source, saved);
      source = saved;
    }
    for (auto [source, target] : llvm::zip_equal(from, to))
      b.copy(source, target);
  }

  Tiles getTiles(ValueRange values) {
    return llvm::map_to_vector(llvm::make_filter_range(values, isTile),
                               [&](Value value) { return tiles.at(value); });
  }

  SmallVector<Value> getScalars(ValueRange values) {
    SmallVector<Value> scalars;
    for (Value value : values)
      if (!isTile(value))
        scalars.push_back(b.scalars.lookup(value));
    return scalars;
  }

  static SmallVector<Type> getScalarTypes(ValueRange values) {
    SmallVector<Type> types;
    for (Value value : values)
      if (!isTile(value))
        types.push_back(getHeldType(value.getType()));
    return types;
  }

  void bind(ValueRange values, ArrayRef<Tile> places, ValueRange scalars = {}) {
    const Tile *place = places.begin();
    auto scalar = scalars.begin();
    for (Value value : values) {
      if (isTile(value))
        tiles[value] = *place++;
      else
        b.scalars.map(value, *scalar++);
    }
  }

  //===--------------------------------------------------------------------===//
  // Control flow
  //===--------------------------------------------------------------------===//

  /// Emits all but the terminator, and returns that.
  Operation *emitBlock(Block &block) {
    for (Operation &op : block.without_terminator()) {
      b.setLoc(op.getLoc());
      TypeSwitch<Operation *>(&op)
          .Case<AnyOp, AsRowOp, ConvertOp, DotOp, ForkOp, ForWorkOp, LoadOp,
                MapOp, ReduceOp, SliceOp, SplatOp, StoreOp, memref::DimOp,
                scf::ForOp, scf::IfOp, scf::WhileOp>(
              [&](auto typed) { emit(typed); })
          .Default([&](Operation *scalar) { emitScalarOp(b, scalar); });
    }
    return block.getTerminator();
  }

  /// Emits an `scf` block that leaves its tiles in `places`.
  void emitBlockInto(Block &block, ArrayRef<Tile> places) {
    ValueRange yielded = emitBlock(block)->getOperands();
    assign(getTiles(yielded), places);
    scf::YieldOp::create(b, getScalars(yielded));
  }

  void emit(ForWorkOp op) {
    b.scalars.map(op.getItem(), item);
    b.when(b.wrap(item) < b.scalars.lookup(op.getCount()), [&] {
      if (!op.getRound())
        return (void)emitBlock(*op.getBody());
      b.repeat([&](Value round) {
        b.scalars.map(op.getRound(), round);
        emitBlock(*op.getBody());
        return b.scalars.lookup(op.getAgain());
      });
    });
  }

  void emit(scf::ForOp op) {
    Tiles carried = take(op.getInitArgsMutable());
    auto build = [&](OpBuilder &, Location, Value index, ValueRange scalars) {
      b.scalars.map(op.getInductionVar(), index);
      bind(op.getRegionIterArgs(), carried, scalars);
      emitBlockInto(*op.getBody(), carried);
    };
    auto loop = scf::ForOp::create(
        b, b.scalars.lookup(op.getLowerBound()),
        b.scalars.lookup(op.getUpperBound()), b.scalars.lookup(op.getStep()),
        getScalars(op.getInitArgs()), build, op.getUnsignedCmp());
    bind(op.getResults(), carried, loop.getResults());
  }

  void emit(scf::IfOp op) {
    auto branch = scf::IfOp::create(b, getScalarTypes(op.getResults()),
                                    b.scalars.lookup(op.getCondition()));
    OpBuilder::InsertionGuard guard(b);
    b.createBlock(&branch.getThenRegion());
    Operation *yield = emitBlock(*op.thenBlock());
    Tiles results = take(yield->getOpOperands());
    scf::YieldOp::create(b, getScalars(yield->getOperands()));
    if (op.elseBlock()) {
      b.createBlock(&branch.getElseRegion());
      emitBlockInto(*op.elseBlock(), results);
    }
    bind(op.getResults(), results, branch.getResults());
  }

  void emit(scf::WhileOp op) {
    auto before = [&](OpBuilder &, Location, ValueRange scalars) {
      bind(op.getBeforeArguments(), {}, scalars);
      SmallVector<Value> operands =
          getScalars(emitBlock(*op.getBeforeBody())->getOperands());
      scf::ConditionOp::create(b, operands[0], ArrayRef(operands).drop_front());
    };
    auto after = [&](OpBuilder &, Location, ValueRange scalars) {
      bind(op.getAfterArguments(), {}, scalars);
      emitBlockInto(*op.getAfterBody(), {});
    };
    auto loop = scf::WhileOp::create(b, getScalarTypes(op.getResults()),
                                     getScalars(op.getInits()), before, after);
    bind(op.getResults(), {}, loop.getResults());
  }

  /// The slices run in turn, and each is combined with those before it.
  void emit(ForkOp op) {
    Tiles totals = llvm::map_to_vector(
        op.getResults(), [&](Value result) { return place(result); });
    b.loop(static_cast<int64_t>(op.getSlices()), 1, [&](Scalar slice) {
      b.scalars.map(op.getSlice(), slice.toI32());
      Tiles own = take(emitBlock(op.getBody().front())->getOpOperands());
      if (totals.empty())
        return;
      auto combine = [&] {
        Block &block = op.getCombine().front();
        bind(block.getArguments().take_front(totals.size()), totals);
        bind(block.getArguments().take_back(own.size()), own);
        assign(getTiles(emitBlock(block)->getOperands()), totals);
      };
      b.when(slice > 0, combine, [&] { assign(own, totals); });
    });
  }

  //===--------------------------------------------------------------------===//
  // Ops on tiles
  //===--------------------------------------------------------------------===//

  const Tile *getGather(AccessOpInterface op) {
    return op.getGather() ? &tiles.at(op.getGather()) : nullptr;
  }

  void emit(LoadOp op) {
    Tile result = place(op);
    emitLoad(b, op, getGather(op), result);
  }

  void emit(StoreOp op) {
    emitStore(b, op, getGather(op), tiles.at(op.getValue()));
  }

  void emit(memref::DimOp op) {
    Scalar size = b.buffers.at(op.getSource()).sizes[*op.getConstantIndex()];
    b.scalars.map(op.getResult(), size.to(op.getType()));
  }

  void emit(SplatOp op) {
    Tile result = place(op);
    Value vector = b.broadcast(b.scalars.lookup(op.getValue()));
    b.forEachVector(result, [&](Scalar row, Scalar column) {
      b.write(vector, result, row, column);
    });
  }

  /// A column's elements are adjacent already.
  void emit(AsRowOp op) {
    Tile result = place(op), input = result;
    input.data = tiles.at(op.getInput()).data;
    b.copy(input, result);
  }

  void emit(SliceOp op) {
    Tile result = place(op), input = tiles.at(op.getInput());
    b.forEachVector(result, [&](Scalar row, Scalar column) {
      b.write(b.read(input, row, column + op.getFirst(), kLanes), result, row,
              column);
    });
  }

  void emit(DotOp op) {
    Tile result = place(op, op.getAccMutable());
    emitDot(b, tiles.at(op.getLhs()), tiles.at(op.getRhs()), op.getTransposed(),
            tiles.at(op.getAcc()), result);
  }

  void emit(MapOp op) {
    Tile result = place(op, op->getOpOperands());
    emitMap(b, op, getTiles(op.getInputs()), result);
  }

  void emit(ReduceOp op) {
    Tile result = place(op);
    emitReduce(b, op.getKind(), tiles.at(op.getInput()), result);
  }

  void emit(AnyOp op) {
    b.scalars.map(op.getResult(), emitAny(b, tiles.at(op.getInput())));
  }

  void emit(ConvertOp op) {
    Tile result = place(op, op->getOpOperands());
    Tile input = tiles.at(op.getInput());
    Type from = op.getInput().getType().getElementType();
    Type to = op.getType().getElementType();
    // A store rounds by itself, and a dot is faster and more accurate without.
    if (input.element == result.element &&
        (to.isF32() ||
         llvm::all_of(op->getUsers(), llvm::IsaPred<DotOp, StoreOp>)))
      return b.copy(input, result);
    b.forEachVector(result, [&](Scalar row, Scalar column) {
      Scalar value = b.read(input, row, column, kLanes);
      if (isFormat(from))
        value = widenByte(b, value, from);
      else if (isFormat(to))
        value = narrowToByte(b, value, to)
                    .to(withElement(value.getType(), result.element));
      else
        value = b.round(value, to);
      b.write(value, result, row, column);
    });
  }

  CpuBuilder b;
  Value item;
  Operation *entryEnd = nullptr;
  DenseMap<Value, Tile> tiles;
  int64_t scratchBytes = 0;
};
} // namespace

FailureOr<int64_t> cpu::emitKernel(KernelOp kernel, LLVM::LLVMFuncOp function) {
  if (kernel
          .walk([](Operation *op) -> WalkResult { return verifySupported(op); })
          .wasInterrupted())
    return failure();
  return KernelEmitter(kernel, function).getScratchBytes();
}
