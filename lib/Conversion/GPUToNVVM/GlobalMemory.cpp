//===- GlobalMemory.cpp - Loads, stores and copies of tiles ---------------===//

#include "Patterns.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

namespace {

/// Where an element is, and whether it is to be accessed at all.
struct Place {
  Scalar address;
  Scalar isPresent;
};

/// Finds the elements of a tile in its buffer.
class TileLocator {
public:
  template <typename Op>
  TileLocator(ThreadBuilder &b, Op op, Converted<Op> operands)
      : b(b), access(op), buffer(op.getMemref()), gather(operands.getGather()),
        rowBegin(b.wrap(operands.getRowBegin().front())),
        rowEnd(b.wrap(operands.getRowEnd().front())),
        origin(b.frame.getAddress(b, buffer)) {
    for (auto [dimension, index] : llvm::enumerate(operands.getIndices()))
      origin =
          origin + b.wrap(index.front()).zeroExtend() * getStride(dimension);
  }

  /// The place of a row's element in column `column.base`.
  Place locateRow(Position row, Position column) {
    Scalar isPresent = row.base < rowEnd - row.offset;
    if (!matchPattern(rowBegin, m_Zero()))
      isPresent = isPresent & (row.base >= rowBegin - row.offset);
    if (!row.isAlwaysBelow(access.getFilledRows()))
      isPresent = isPresent & (row.get() < access.getFilledRows());

    // The sum is ordered so that a thread's rows share all but the last term.
    Scalar address = origin + (column.base * getElementBytes()).zeroExtend();
    Scalar step = b.i64(0);
    ArrayRef<int64_t> box = access.getRowBox();
    int64_t outermost =
        llvm::find_if(box, [](int64_t extent) { return extent > 1; }) -
        box.begin();
    for (int64_t dimension :
         llvm::reverse(llvm::seq(outermost, std::ssize(box)))) {
      Position coordinate = row;
      if (dimension > outermost || !gather.empty())
        std::tie(row, coordinate) = row.divide(b, box[dimension]);
      address = address + coordinate.base.zeroExtend() * getStride(dimension);
      step = step + getStride(dimension) * coordinate.offset;
    }
    if (!gather.empty()) {
      Scalar index = getGatherIndex(row);
      isPresent =
          isPresent & index.below(b.frame.getSize(b, buffer, 0).toI32());
      address = address + index.zeroExtend() * getStride(0);
    }
    return {address + step, isPresent};
  }

  Place locateColumn(Place row, Position column) {
    if (!column.isAlwaysBelow(access.getFilledColumns()))
      row.isPresent =
          row.isPresent & (column.get() < access.getFilledColumns());
    return {row.address + column.offset * getElementBytes(), row.isPresent};
  }

private:
  int64_t getElementBytes() {
    return access.getTileType().getElementTypeBitWidth() / 8;
  }
  Scalar getStride(unsigned dimension) {
    return b.frame.getStride(b, buffer, dimension);
  }

  /// Asks the lane that holds the index of `box`.
  Scalar getGatherIndex(Position box) {
    if (access.getGather().getType().getNumElements() == 1)
      return b.wrap(gather.front());
    auto [holder, lane] = box.divide(b, kWarpSize);
    Scalar &index = gatherIndices[{box.base, box.offset}];
    if (index)
      return index;
    index = b.i32(0);
    for (int64_t choice :
         llvm::seq(std::min(holder.bound, std::ssize(gather) - holder.offset)))
      index = holder.base.equals(choice).select(
          ptx::shuffleFrom(b, gather[holder.offset + choice], lane.get()),
          index);
    return index;
  }

  ThreadBuilder &b;
  attn_tile::AccessOpInterface access;
  Value buffer;
  ValueRange gather;
  Scalar rowBegin, rowEnd, origin;
  DenseMap<std::pair<Value, int64_t>, Scalar> gatherIndices;
};

} // namespace

static Type getRegisterType(ShapedType tile) {
  Type element = tile.getElementType();
  return element.isF32() ? element : IntegerType::get(tile.getContext(), 32);
}

static Values lowerLoad(ThreadBuilder &b, attn_tile::LoadOp op,
                        Converted<attn_tile::LoadOp> operands) {
  Distribution tile(op.getType());
  TileLocator locator(b, op, operands);
  int64_t width = std::min(tile.columns.vector, tile.columns.extent);
  Values results;
  for (int64_t row : llvm::seq(tile.rows.getCount())) {
    Place start = locator.locateRow(tile.rows.getPosition(b, row),
                                    tile.columns.getPosition(b, 0));
    for (int64_t column = 0; column < tile.columns.getCount();
         column += width) {
      Place place =
          locator.locateColumn(start, tile.columns.getPosition(b, column));
      results.append(ptx::loadGlobal(b, place.address,
                                     getRegisterType(op.getType()),
                                     width / tile.packing, place.isPresent));
    }
  }
  return results;
}

/// Four lanes hold a pair each of four blocks; afterwards each holds one block.
static Values transposeQuad(ScalarBuilder &b, Values pairs) {
  for (int64_t distance : {1, 2}) {
    Scalar isLow = (ptx::getLane(b) & distance).equals(0);
    for (int64_t low : {int64_t(0), 3 - distance}) {
      Value &first = pairs[low], &second = pairs[low + distance];
      Value received =
          ptx::shuffleAcross(b, isLow.select(second, first), distance);
      first = isLow.select(first, received);
      second = isLow.select(received, second);
    }
  }
  return pairs;
}

static Values lowerStore(ThreadBuilder &b, attn_tile::StoreOp op,
                         Converted<attn_tile::StoreOp> operands) {
  Distribution tile(op.getValue().getType());
  TileLocator locator(b, op, operands);
  int64_t width = std::min(tile.columns.vector, tile.columns.extent);
  // Pairs alone would fill only half of each 32-byte sector.
  bool holdsPairs = width == 2 && tile.packing == 2;
  int64_t quads = holdsPairs ? tile.columns.extent / 32 : 0;
  Scalar isFirst = tile.rows.isFirstCopy(b);
  isFirst = isFirst & tile.columns.isFirstCopy(b);

  for (int64_t index : llvm::seq(tile.rows.getCount())) {
    Position row = tile.rows.getPosition(b, index);
    auto store = [&](Position column, ValueRange values) {
      Place place =
          locator.locateColumn(locator.locateRow(row, column), column);
      ptx::storeGlobal(b, place.address, values, place.isPresent & isFirst);
    };
    ValueRange values =
        operands.getValue().drop_front(tile.getRegister(index, 0));
    for (int64_t quad : llvm::seq(quads)) {
      Values block = transposeQuad(b, values.slice(4 * quad, 4));
      store({ptx::getLane(b) % 4 * 8, 25, 32 * quad}, block);
    }
    for (int64_t column = 8 * quads; column < tile.columns.getCount();
         column += width)
      store(tile.columns.getPosition(b, column),
            values.slice(column / tile.packing, width / tile.packing));
  }
  return {};
}

static void keepRolled(scf::ForOp loop) {
  MLIRContext *context = loop.getContext();
  auto never = LLVM::LoopUnrollAttr::get(
      context, /*disable=*/BoolAttr::get(context, true), {}, {}, {}, {}, {},
      {});
  loop->setAttr("loop_annotation", LLVM::LoopAnnotationAttr::get(
                                       context, {}, {}, {}, never, {}, {}, {},
                                       {}, {}, {}, {}, {}, {}, {}, {}));
}

/// The elements that one instruction copies: 16 bytes, if rows are made of
/// such.
static int64_t getChunkColumns(attn_gpu::CopyOp op) {
  int64_t whole = 16 / op.getBuffer().getType().getElementBytes();
  int64_t pitch = op.getMemref().getType().getShape().back();
  return std::gcd(
      std::gcd(whole,
               cast<attn_tile::AccessOpInterface>(*op).getFilledColumns()),
      ShapedType::isDynamic(pitch) ? 0 : pitch);
}

/// Neighbouring threads take adjacent chunks of one row, up to 8, and each
/// thread the same chunk of every such span.
static Values lowerCopy(ThreadBuilder &b, attn_gpu::CopyOp op,
                        Converted<attn_gpu::CopyOp> operands) {
  attn_gpu::BufferType type = op.getBuffer().getType();
  int64_t width = getChunkColumns(op), bytes = width * type.getElementBytes();
  int64_t chunks = std::gcd(type.getColumns() / width, 8);
  // ptxas miscompiles a cache hint unless the address is swizzled.
  bool streaming = op.getStreaming() && type.isSwizzled();
  Axis rows{.extent = type.getRows(),
            .lanes = kWarpSize / chunks,
            .laneStride = chunks,
            .warps = op.getWarpsAttr().getInt()};
  Position column =
      Axis{.extent = type.getColumns(), .vector = width, .lanes = chunks}
          .getPosition(b, 0);

  TileLocator locator(b, op, operands);
  auto copyRow = [&](Position row) {
    Place start = locator.locateRow(row, column);
    OpBuilder::InsertionGuard guard(b);
    if (!row.isAlwaysBelow(rows.extent))
      b.setInsertionPoint(
          scf::IfOp::create(b, row.get() < rows.extent).thenYield());
    for (int64_t span = 0; span < type.getColumns(); span += chunks * width) {
      Place from = locator.locateColumn(start, column + span);
      Value to = (streaming ? getOpaqueSharedAddress : getSharedAddress)(
          b, type, operands.getBuffer().front(), row, column + span);
      ptx::copyAsync(b, to, from.address, bytes, from.isPresent, streaming);
    }
  };
  // A helper warp has few registers, and copies in this way only at the edges.
  if (b.frame.hasRoles()) {
    auto loop = scf::ForOp::create(b, b.i32(0), b.i32(rows.extent),
                                   b.i32(rows.getPeriod()));
    b.setInsertionPointToStart(loop.getBody());
    keepRolled(loop);
    copyRow({rows.getPosition(b, 0).base + loop.getInductionVar(),
             rows.getCount() * rows.getPeriod()});
    return {};
  }
  for (int64_t index : llvm::seq(rows.getCount()))
    copyRow(rows.getPosition(b, index));
  return {};
}

void attn::addGlobalMemoryLowerings(Lowerings &lowerings) {
  lowerings.add(lowerLoad);
  lowerings.add(lowerStore);
  lowerings.add(lowerCopy);
}
