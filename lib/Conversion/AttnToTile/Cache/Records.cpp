//===- Records.cpp - The tile programs that write and read records --------===//
//
// Both work on single bytes, by scalar code, so every record needs the same
// few ops on every target.
//
//===----------------------------------------------------------------------===//

#include "CacheOps.h"
#include "attn/Support/Codes.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

/// What an item writes of a field that has no scales.
static constexpr int64_t kUnscaledColumns = 64;

namespace {
/// The two buffers of a cache of records.
struct Records {
  Records(KernelBuilder &kernel, TypedValue<MemRefType> cache, Value tail)
      : cache(cache), tail(tail) {
    for (int64_t dimension : {0, 1})
      kernel.requireExtent(tail, dimension, kernel.host.dim(cache, dimension),
                           "as in '" + describeBuffer(cache) + "'");
  }

  /// The buffer that holds `field`, and the record's bytes before that buffer.
  std::pair<Value, int64_t> find(FieldAttr field) const {
    int64_t bytes = cache.getType().getShape().back();
    if (field.getOffset() < bytes)
      return {cache, 0};
    return {tail, bytes};
  }

  TypedValue<MemRefType> cache;
  Value tail;
};
} // namespace

void attn::tileReadRecords(ReadRecordsOp op, const Chip &chip) {
  TokenKernel kernel(op, op.getOut(), op.getRecord().getColumns(), chip);
  TileBuilder &b = kernel.device;
  Records records(kernel, op.getCache(), op.getTail());
  TokenPosition position(kernel, op.getPositions());
  CachePlace place = position.locateIn(op.getCache());
  Scalar otherwise = (position.position < 0).select(b.f32(0), double{NAN});

  Access access = kernel.accessHeads(op.getOut(), kernel.token);
  int64_t column = 0;
  for (FieldAttr field : op.getRecord().getFields()) {
    auto read = [&](const Elements &x) {
      Scalar value = field.read(b, x.column, [&](FieldAttr run, Scalar byte) {
        auto [buffer, before] = records.find(run);
        return b.fetch(buffer, {place.page, place.offset,
                                kernel.firstHead + x.row, byte - before});
      });
      return place.isInside.select(value, otherwise);
    };
    access.indices.back() = b.i32(column);
    access.box.back() = field.getCount();
    b.store(b.generate({access.box[1], field.getCount()}, read), access);
    column += field.getCount();
  }
  kernel.launch();
}

static int64_t getPieceColumns(FieldAttr field) {
  return field.getScales() ? field.getGroup() : kUnscaledColumns;
}

static int64_t countPieces(FieldAttr field) {
  return field.getCount() / getPieceColumns(field);
}

namespace {
/// An item writes one piece of a field: the codes that share a scale.
class RecordWriter {
public:
  RecordWriter(WriteRecordsOp op, const Chip &chip)
      : op(op), fields(op.getRecord().getFields()),
        kernel(op, op.getSources().front(),
               *llvm::max_element(llvm::map_to_vector(fields, getPieceColumns)),
               chip, llvm::sum_of(llvm::map_range(fields, countPieces))),
        b(kernel.device), records(kernel, op.getCache(), op.getTail()) {}

  void build() {
    place = TokenPosition(kernel, op.getPositions()).locateIn(op.getCache());
    if (op.getScales() && op.getScales().getType().getRank() == 1)
      kernel.requireExtent(op.getScales(), 0, kernel.host.dim(op.getCache(), 2),
                           "the number of heads");
    auto source = op.getSources().begin();
    int64_t column = 0, earlier = 0;
    for (FieldAttr field : fields) {
      if (column == cast<MemRefType>((*source).getType()).getDimSize(2))
        ++source, column = 0;
      kernel.requireTokens(*source);
      Scalar piece = kernel.piece - earlier;
      b.when(piece.below(countPieces(field)), [&] {
        write(field, piece, *source, piece * getPieceColumns(field) + column);
      });
      column += field.getCount();
      earlier += countPieces(field);
    }
    kernel.launch();
  }

private:
  /// Divides by the op's scale for the head in `row`, if there is one.
  Scalar unscale(Scalar value, Scalar row) {
    TypedValue<MemRefType> scales = op.getScales();
    if (!scales)
      return value;
    SmallVector<Value> head(scales.getType().getRank(), kernel.firstHead + row);
    return divideByReciprocal(value, b.fetch(scales, head));
  }

  /// The lowest byte of each element of `bytes` goes to `field`.
  void store(Value bytes, FieldAttr field, Scalar first) {
    auto [buffer, before] = records.find(field);
    Access access = kernel.accessHeads(buffer, {place.page, place.offset});
    access.indices.back() = first + (field.getOffset() - before);
    access.box.back() = attn_tile::getTileShape(bytes).columns;
    access.rowEnd = place.isInside.select(access.rowEnd, 0);
    b.store(bytes, access);
  }

  /// Returns the scales as they will be read.
  Value writeScales(FieldAttr field, Scalar piece, Value values) {
    Type codes = field.getCodeType(), type = field.getScales().getCodeType();
    // No code can tell of an element that is not finite, so the scale does.
    Value sizes = b.map(values, [&](const Elements &x) {
      return (x[0].abs() < HUGE_VAL).select(x[0].abs(), HUGE_VAL);
    });
    Value largest = b.reduce(attn_tile::Reduction::Max, sizes,
                             {attn_tile::getTileShape(values).rows, 1});
    Value scales = b.map(largest, [&](const Elements &x) {
      Scalar size = op.getScales() ? unscale(x[0], x.row).abs() : x[0];
      Scalar wanted = divideByReciprocal(size, b.f32(getLargest(codes)));
      return encodeScale(b, (x[0] < HUGE_VAL).select(wanted, double{NAN}),
                         type);
    });
    int64_t bytes = field.getScales().getBits() / 8;
    for (int64_t byte : llvm::seq(bytes))
      store(b.map(scales,
                  [&](const Elements &x) { return x[0] / (1 << (8 * byte)); }),
            field.getScales(), piece * bytes + byte);
    return b.map(scales,
                 [&](const Elements &x) { return decode(b, x[0], type); });
  }

  void write(FieldAttr field, Scalar piece, Value source, Scalar firstColumn) {
    Access access = kernel.accessHeads(source, kernel.token);
    int64_t rows = access.box[1], bits = field.getBits();
    int64_t bytes = getPieceColumns(field) * bits / 8;
    SmallVector<Value> inputs = {b.splat({rows, bytes}, b.i32(0))};
    if (field.getScales()) {
      access.indices.back() = firstColumn;
      access.box.back() = field.getGroup();
      Value values = b.load(access, {rows, field.getGroup()});
      inputs.push_back(
          writeScales(field, piece, b.convert(values, b.getF32Type())));
    }
    auto getByte = [&](const Elements &x) {
      auto getCode = [&](Scalar column) {
        Scalar value = b.fetch(source, {kernel.token, kernel.firstHead + x.row,
                                        firstColumn + column})
                           .toF32();
        value = unscale(value, x.row);
        if (field.getScales())
          value = divideByReciprocal(value, x[1]);
        return encode(b, value, field.getCodeType());
      };
      Scalar code = getCode(x.column * 8 / bits);
      if (bits == 4)
        return code + getCode(x.column * 2 + 1) * 16;
      return bits == 8 ? code
                       : (x.column & 1).equals(0).select(code, code / 256);
    };
    store(b.map(inputs, getByte), field, piece * bytes);
  }

  WriteRecordsOp op;
  ArrayRef<FieldAttr> fields;
  TokenKernel kernel;
  TileBuilder &b;
  Records records;
  CachePlace place;
};
} // namespace

void attn::tileWriteRecords(WriteRecordsOp op, const Chip &chip) {
  RecordWriter(op, chip).build();
}
