//===- RecordCopy.cpp - Records into shared memory, through registers -----===//
//
// A piece is 16 columns of one record: a thread loads its codes and its scale,
// and stores 32 bytes. Four lanes lie along a panel, and eight down the rows,
// which the swizzle spreads over all banks. Loads run ahead of the stores as
// far as registers allow.
//
//===----------------------------------------------------------------------===//

#include "Bytes.h"
#include "TileLocator.h"
#include "attn/Support/Codes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

static constexpr int64_t kPieceColumns = 16, kLanesAcross = 4;
static constexpr int64_t kSpan = kLanesAcross * kPieceColumns;

/// Of the loads that are in flight together.
static constexpr int64_t kBatchRegisters = 40;

namespace {
struct Piece {
  FieldAttr field;
  Position row, column;
  Values codes;
  /// Null if the field has none.
  Scalar scale;
};

class RecordCopy {
public:
  RecordCopy(ThreadBuilder &b, CopyOp op, Converted<CopyOp> operands)
      : b(b), op(op), operands(operands), type(op.getBuffer().getType()),
        element(type.getElementType()) {}

  void lower() {
    if (op.getCondition())
      b.enterIf(operands.getCondition().front());
    Axis rows{.extent = type.getRows(),
              .lanes = kWarpSize / kLanesAcross,
              .laneStride = kLanesAcross,
              .warps = op.getWarpsAttr().getInt()};
    TileLocator records(b, op, operands);
    std::optional<TileLocator> tails;
    if (op.getTail())
      tails.emplace(b, op, operands, op.getTail());
    Position start{b.i32(0), 1};
    for (int64_t index : llvm::seq(rows.getCount())) {
      Position row = rows.getPosition(b, index);
      record = records.locate(row, start);
      if (tails)
        tail = tails->locate(row, start).address;
      loadRow(row);
    }
    storeBatch();
  }

private:
  void loadRow(Position row) {
    Scalar lane = ptx::getLane(b) % kLanesAcross * kPieceColumns;
    int64_t first = 0;
    for (FieldAttr field : op.getRecordAttr().getFields()) {
      for (int64_t at = 0; at < field.getCount(); at += kSpan) {
        Position index{lane, kSpan - kPieceColumns + 1, at};
        if (registers + field.getBits() / 2 > kBatchRegisters)
          storeBatch();
        registers += field.getBits() / 2;
        pieces.push_back({field, row, index + first, loadCodes(field, index),
                          loadScale(field, index)});
      }
      first += field.getCount();
    }
  }

  Values loadCodes(FieldAttr field, Position index) {
    int64_t bits = field.getBits(), words = kPieceColumns * bits / 32;
    Scalar address = record.address + (index.base * bits / 8).zeroExtend();
    Values codes;
    for (int64_t word = 0; word < words; word += 4)
      codes.append(ptx::loadGlobal(
          b, address + (field.getOffset() + index.offset * bits / 8 + 4 * word),
          b.getI32Type(), std::min<int64_t>(words, 4), record.isPresent));
    return codes;
  }

  /// Gives the scale's code. Pieces that share it in every lane load it once.
  Scalar loadScale(FieldAttr field, Position index) {
    FieldAttr scales = field.getScales();
    if (!scales)
      return {};
    if (field.getGroup() % kSpan == 0 && index.offset % field.getGroup() != 0)
      return lastScale;
    Position group = index.divide(b, field.getGroup()).first;
    int64_t bytes = scales.getBits() / 8;
    int64_t rowBytes = op.getMemref().getType().getShape().back();
    bool isInTail = scales.getOffset() >= rowBytes;
    Scalar address =
        (isInTail ? tail : record.address) + (group.base * bytes).zeroExtend();
    int64_t offset =
        scales.getOffset() + group.offset * bytes - (isInTail ? rowBytes : 0);
    // Nothing is known of the tail's alignment.
    int64_t unit = isInTail ? 1 : bytes;
    Values parts;
    for (int64_t byte = 0; byte < bytes; byte += unit)
      parts.append(ptx::loadGlobal(b, address + (offset + byte),
                                   b.getIntegerType(8 * unit), 1,
                                   record.isPresent));
    return lastScale =
               b.wrap(parts.size() > 1 ? ptx::packWord(b, parts) : parts[0]);
  }

  void storeBatch() {
    // ptxas would move each load down to its use.
    NVVM::SyncWarpOp::create(b, b.i32(-1));
    if (op.getBarrier() && !std::exchange(hasWaited, true))
      ptx::waitForPhase(b, operands.getBarrier().front(),
                        operands.getParity().front());
    for (const Piece &piece : std::exchange(pieces, {}))
      store(piece);
    registers = 0;
  }

  /// Pairs of f16, which are too small by 2^14: the codes' bits are moved into
  /// place, where they are right even if subnormal.
  Values spreadNibbles(Value word) {
    return llvm::map_to_vector(llvm::seq(4), [&](int byte) -> Value {
      Scalar both = ptx::permuteBytes(b, word, b.i32(0), {byte, 4, 4, 4}) *
                    ((1 << 12) + 1);
      return (both * (1 << 9) & 0x0e000e00) |
             (both * (1 << 12) & static_cast<int32_t>(0x80008000));
    });
  }

  Values unpackPairs(const Piece &piece) {
    Type codes = piece.field.getCodeType();
    bool isNibbles = piece.field.getBits() == 4;
    Scalar factor;
    if (piece.scale)
      factor = decode(b, piece.scale.toI32() & (isByte(piece) ? 0xff : -1),
                      piece.field.getScales().getCodeType());
    Type wide = piece.field.getBits() == 16 ? codes
                : factor || isNibbles       ? b.getF16Type()
                                            : element;
    Values pairs;
    for (Value word : piece.codes)
      pairs.append(isNibbles       ? spreadNibbles(word)
                   : wide == codes ? Values{word}
                                   : widenBytes(b, word, codes, wide));
    if (isNibbles)
      for (Value &pair : pairs)
        pair = ptx::fmaPairs(b, pair, b.i32(0x74007400),
                             b.i32(static_cast<int32_t>(0x80008000)), wide);
    if (!factor && wide == element)
      return pairs;
    for (Value &pair : pairs) {
      Values two = ptx::unpackPair(b, pair, wide);
      for (Value &value : two)
        value = factor ? factor * value : value;
      pair = ptx::packPair(b, two[0], two[1], element);
    }
    return pairs;
  }

  static bool isByte(const Piece &piece) {
    return piece.field.getScales().getBits() == 8;
  }

  void store(const Piece &piece) {
    Values pairs = unpackPairs(piece);
    OpBuilder::InsertionGuard guard(b);
    if (!piece.row.isAlwaysBelow(type.getRows()))
      b.enterIf(piece.row.get() < type.getRows());
    for (int64_t half : {0, 1})
      ptx::storeShared(b,
                       getSharedAddress(b, type, operands.getBuffer().front(),
                                        piece.row, piece.column + 8 * half),
                       ArrayRef(pairs).slice(4 * half, 4));
  }

  ThreadBuilder &b;
  CopyOp op;
  Converted<CopyOp> operands;
  BufferType type;
  Type element;
  /// Of the row that is being loaded.
  Place record;
  Scalar tail, lastScale;
  /// Those that have been loaded, but not stored.
  SmallVector<Piece, 0> pieces;
  int64_t registers = 0;
  bool hasWaited = false;
};
} // namespace

void attn::copyRecords(ThreadBuilder &b, CopyOp op,
                       Converted<CopyOp> operands) {
  RecordCopy(b, op, operands).lower();
}
