//===- Mma.cpp - Products by ldmatrix and mma.sync ------------------------===//
//
// Both operands are taken in 8 x 8 blocks, one register each, whose columns run
// along the contraction. An instruction multiplies a 2 x 2 square of blocks by
// a pair of them. Normally the square is from the left operand; for a
// transposed accumulator it is from the right one.
//
// ldmatrix moves 16-bit units, so of an 8-bit operand each lane gets twice as
// many adjacent columns as the instruction expects. No lane exchanges them:
// they are widened into two blocks, and the tile that has the same columns
// takes a layout with a `stretch` of 2. Where such a tile meets the operand's
// rows instead, the lanes ask for those rows in its order.
//
// With 4 bits it is four blocks, whose pairs are the same place in each half of
// a register. Along the contraction, the left operand is paired to match.
//
//===----------------------------------------------------------------------===//

#include "BlockScales.h"
#include "Blocks.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

/// Instructions that need none of each other's results, to fill the pipeline.
static constexpr int64_t kIndependentProducts = 4;

static int64_t getStretch(Value operand) {
  LayoutAttr layout = getLayout(operand.getType());
  return layout ? layout.getStretch() : 1;
}

namespace {
class MmaLowering {
public:
  MmaLowering(ThreadBuilder &b, MmaOp op, Converted<MmaOp> operands)
      : b(b), op(op), operands(operands), acc(op.getType()),
        rhsType(op.getRhs().getType()), element(getOperandElement(op.getLhs())),
        depth(getProductDepth(element)),
        stretch(getBits(element) / rhsType.getStoredBits()),
        scales(b, rhsType, operands.getRhs().front(), !op.getTransposed()),
        swapped(getLayout(op.getType()).getKind() == LayoutKind::Transposed) {}

  Values lower() {
    int64_t steps =
        (op.getTransposed() ? rhsType.getColumns() : rhsType.getRows()) / depth;
    // A small accumulator is split, so that its steps are not one long chain.
    int64_t chains =
        std::clamp<int64_t>(kIndependentProducts * 4 / acc.getRegisterCount(),
                            1, std::max<int64_t>(steps / 2, 1));
    SmallVector<Values> sums(chains, Values(acc.getRegisterCount(), b.f32(0)));
    sums.front() = operands.getAcc();
    for (int64_t step : llvm::seq(steps)) {
      SmallVector<Values> lhs = getLeftPairs(step);
      for (int64_t square : llvm::seq(acc.columns.getPartExtent() / 16))
        multiply(lhs, loadRightSquare(square, step), square,
                 sums[step % chains]);
    }
    for (const Values &chain : llvm::drop_begin(sums))
      for (auto [total, part] : llvm::zip(sums.front(), chain))
        total = b.wrap(total) + part;
    return sums.front();
  }

private:
  /// Which of 16 rows a lane asks for, in the upper blocks or, if `down`, the
  /// lower.
  using RowOrder = function_ref<Scalar(Scalar down)>;

  /// Loads 16 rows of 32 bytes, transposed if asked. An instruction's operand
  /// must be in adjacent registers, so the blocks come as one square, column by
  /// column, or as two pairs, row by row. A last square may have only 8 rows,
  /// or 16 bytes.
  Values loadSquare(BufferType type, Value buffer, int64_t row, RowOrder order,
                    int64_t column, bool transpose, bool asPairs) {
    Scalar lane = ptx::getLane(b);
    Scalar down = lane / 8 % 2, across = lane / 16;
    if (transpose != asPairs)
      std::swap(down, across);
    int64_t width = countElements(16, type.getElementType());
    Position rows = row + 8 < type.getRows() ? Position{order(down), 16, row}
                                             : Position{lane % 8, 8, row};
    Position columns = column + width < type.getColumns()
                           ? Position{across * width, width + 1, column}
                           : Position{b.i32(0), 1, column};
    return ptx::loadMatrices(
        b, getSharedAddress(b, type, buffer, rows, columns), transpose);
  }

  Scalar getPlainRow(Scalar down) { return ptx::getLane(b) % 8 + down * 8; }

  Scalar getRightRow(Scalar down) {
    if (getStretch(op.getTransposed() ? op.getAcc() : op.getLhs()) == 1)
      return getPlainRow(down);
    Scalar index = ptx::getLane(b) % 8;
    return op.getTransposed() ? index * 2 + down
                              : index / 2 * 4 + index % 2 + down * 2;
  }

  Values loadRightSquare(int64_t square, int64_t step) {
    bool rowsContract = !op.getTransposed();
    int64_t row = 16 * (rowsContract ? step : square);
    int64_t column = rowsContract ? 16 * square : depth * step;
    auto load = [&](int64_t first, bool asPairs) {
      return loadSquare(
          rhsType.getCodes(),
          getOwnPart(b, rhsType.getCodes(), operands.getRhs().front(), acc,
                     op.getTransposed()),
          row, [&](Scalar down) { return getRightRow(down); }, first,
          rowsContract, asPairs);
    };
    if (stretch == 1)
      return load(column, /*asPairs=*/!swapped);

    // One load brings two chunks of 16 bytes, each an upper and a lower
    // register.
    int64_t chunk = column / (8 * stretch);
    Values &bytes = byteSquares[{row, chunk / 2}];
    if (bytes.empty())
      bytes = load(chunk / 2 * 32, /*asPairs=*/rowsContract);
    Pairing pairing =
        rowsContract || stretch == 4 ? Pairing::Alternate : Pairing::Neighbours;
    Values blocks;
    for (int64_t down : {0, 1}) {
      Value codes = bytes[chunk % 2 * 2 + down];
      Values &pairs = widened[codes];
      if (pairs.empty())
        pairs = rhsType.getPacking()
                    ? widenCodes(b, codes, scales.get(row + 8 * down, chunk),
                                 rhsType, pairing)
                    : widenBytes(b, codes, rhsType.getElementType(), element,
                                 pairing);
      llvm::append_range(blocks,
                         ArrayRef(pairs).slice(column / 8 % stretch, 2));
    }
    if (rowsContract != swapped)
      std::swap(blocks[1], blocks[2]);
    return blocks;
  }

  /// For each 8 of the warp's rows, the two blocks of this step.
  SmallVector<Values> getLeftPairs(int64_t step) {
    if (!op.getTransposed() || stretch < 4)
      return getLeftBlocks(step, 2);
    // The codes' pairs are columns j and j + 4 of a lane's eight.
    SmallVector<Values> pairs = getLeftBlocks(step / 2 * 2, 4);
    for (Values &row : pairs) {
      Value low = row[step % 2], high = row[step % 2 + 2];
      row = {ptx::permuteBytes(b, low, high, {0, 1, 4, 5}),
             ptx::permuteBytes(b, low, high, {2, 3, 6, 7})};
    }
    return pairs;
  }

  /// The same as they lie: so many `blocks`, from this step's first.
  SmallVector<Values> getLeftBlocks(int64_t step, int64_t blocks) {
    SmallVector<Values> pairs;
    ValueRange lhs = operands.getLhs();
    auto buffer = dyn_cast<BufferType>(op.getLhs().getType());
    if (!buffer) {
      Distribution tile(op.getLhs().getType());
      for (int64_t row : llvm::seq(tile.rows.getCount()))
        pairs.emplace_back(
            lhs.slice(tile.getRegister(row, depth / 4 * step), blocks));
      return pairs;
    }
    if (op.getTransposed() && stretch > 1) {
      // ldmatrix cannot give a stretched layout.
      Position column{ptx::getLane(b) % 4 * (2 * stretch), 6 * stretch + 1,
                      16 * step};
      Axis rows{.extent = buffer.getRows(), .lanes = 8, .laneStride = 4};
      for (int64_t row : llvm::seq(buffer.getRows() / acc.rows.warps / 8))
        pairs.push_back(ptx::loadShared(
            b,
            getSharedAddress(b, buffer, lhs.front(),
                             (swapped ? rows : acc.rows).getPosition(b, row),
                             column),
            b.getI32Type(), blocks));
      return pairs;
    }
    int64_t warps = acc.rows.warps;
    // Whole groups of rows only move the address, by the same for all lanes.
    Value own = b.wrap(b.frame.getWarp()) % warps * (16 * buffer.getPitch()) +
                lhs.front();
    for (int64_t row = 0; row < buffer.getRows(); row += 16 * warps) {
      Values square = loadSquare(
          buffer, own, row, [&](Scalar down) { return getPlainRow(down); },
          depth * step,
          /*transpose=*/false, /*asPairs=*/swapped);
      if (!swapped)
        std::swap(square[1], square[2]);
      pairs.append({{square[0], square[1]}, {square[2], square[3]}});
    }
    pairs.truncate(buffer.getRows() / warps / 8);
    return pairs;
  }

  void multiply(ArrayRef<Values> lhs, const Values &rhs, int64_t square,
                Values &sum) {
    auto update = [&](ValueRange a, ValueRange pair,
                      ArrayRef<std::pair<int64_t, int64_t>> cells) {
      auto registers = llvm::map_to_vector(cells, [&](auto cell) {
        return acc.getRegister(cell.first, cell.second);
      });
      Values before = llvm::map_to_vector(
          registers, [&](int64_t index) { return sum[index]; });
      for (auto [index, value] : llvm::zip(
               registers, ptx::multiplyMatrices(b, element, a, pair, before)))
        sum[index] = value;
    };
    if (swapped) {
      for (int64_t block : llvm::seq(std::ssize(lhs))) {
        int64_t r = 2 * block, c = 2 * square;
        update(rhs, lhs[block],
               {{r, c}, {r + 1, c}, {r, c + 1}, {r + 1, c + 1}});
      }
      return;
    }
    for (int64_t r = 0; r < std::ssize(lhs); r += 2)
      for (int64_t half : {0, 1}) {
        // Stretched, neighbouring pairs take turns with the columns.
        int64_t apart = getStretch(op.getAcc()), pair = 2 * square + half;
        int64_t c = pair / apart * 2 * apart + pair % apart;
        update({lhs[r][0], lhs[r + 1][0], lhs[r][1], lhs[r + 1][1]},
               {rhs[2 * half], rhs[2 * half + 1]},
               {{r, c}, {r, c + apart}, {r + 1, c}, {r + 1, c + apart}});
      }
  }

  ThreadBuilder &b;
  MmaOp op;
  Converted<MmaOp> operands;
  Distribution acc;
  BufferType rhsType;
  Type element;
  int64_t depth;
  /// Stored elements of the right operand in the bits of one `element`.
  int64_t stretch;
  BlockScales scales;
  /// The pairs that each register of codes has become.
  DenseMap<Value, Values> widened;
  /// 16 rows of 32 bytes, by their first row and column.
  DenseMap<std::pair<int64_t, int64_t>, Values> byteSquares;
  bool swapped;
};
} // namespace

static Values lowerMma(ThreadBuilder &b, MmaOp op, Converted<MmaOp> operands) {
  return MmaLowering(b, op, operands).lower();
}

void attn::addMmaLowerings(Lowerings &lowerings) { lowerings.add(lowerMma); }
