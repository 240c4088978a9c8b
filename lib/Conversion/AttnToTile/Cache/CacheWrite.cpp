//===- CacheWrite.cpp - The tile programs of cache_write and rotate -------===//

#include "CacheOps.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;
using attn_tile::getTileShape;

//===----------------------------------------------------------------------===//
// Rotation
//===----------------------------------------------------------------------===//

static Scalar fetchReal(TileBuilder &b, Value buffer, ValueRange indices) {
  return b.fetch(buffer, indices).toF32();
}

namespace {
/// A rotary embedding at the position of a kernel's token.
struct Rotation {
  Rotation(TokenKernel &kernel, Value rotation)
      : rotary(rotation.getDefiningOp<RotaryOp>()),
        token(kernel, rotary.getPositions()),
        position(token.position.clamp(-1, INT32_MAX).toI32()) {
    Scalar rows = kernel.host.dim(rotary.getCos(), 0);
    kernel.requireExtent(rotary.getSin(), 0, rows,
                         "as in '" + describeBuffer(rotary.getCos()) + "'");
    isValid = position.below(kernel.pass(rows));
  }

  RotaryOp rotary;
  TokenPosition token;
  Scalar position;
  /// If not, the rotated elements are NaN.
  Scalar isValid;
};
} // namespace

/// Rotates `tile`, which was loaded from `source`. An element's partner is
/// fetched again, from a line that the load has just brought near, so any
/// pairing works in any layout.
static Value rotate(TokenKernel &kernel, Value tile, Value source,
                    const Rotation &rotation) {
  TileBuilder &b = kernel.device;
  RotaryOp rotary = rotation.rotary;
  Scalar position = rotation.position;
  Scalar poison = rotation.isValid.select(b.f32(1), double{NAN});
  int64_t pairs = rotary.getPairs();
  return b.map(b.convert(tile, b.getF32Type()), [&](const Elements &x) {
    Scalar isFirst, pair, partner;
    if (rotary.getInterleaved()) {
      isFirst = (x.column & 1).equals(0);
      pair = x.column / 2;
      partner = x.column ^ 1;
    } else {
      isFirst = x.column < pairs;
      pair = isFirst.select(x.column, x.column - pairs);
      partner = isFirst.select(x.column + pairs, pair);
    }
    Scalar cos = fetchReal(b, rotary.getCos(), {position, pair}) * poison;
    Scalar sin = fetchReal(b, rotary.getSin(), {position, pair});
    Scalar other =
        fetchReal(b, source, {kernel.token, kernel.firstHead + x.row, partner});
    Scalar turned = x[0].fma(cos, other * isFirst.select(-sin, sin));
    return (x.column < 2 * pairs).select(turned, x[0]);
  });
}

void attn::tileRotate(RotateOp op, const Chip &chip) {
  TokenKernel kernel(op, op.getInput(), op.getInput().getType().getDimSize(2),
                     chip);
  Value tile = kernel.load(op.getInput());
  Rotation rotation(kernel, op.getRotation());
  // Padding has no position, and gets the zeros of a fetch out of bounds.
  if (Scalar isOwned = rotation.token.isOwned)
    rotation.isValid = rotation.isValid | ~isOwned;
  kernel.store(rotate(kernel, tile, op.getInput(), rotation), op.getOut());
  kernel.launch();
}

//===----------------------------------------------------------------------===//
// Writes
//===----------------------------------------------------------------------===//

int64_t attn::getColumnGroup(Value cache) {
  auto type = cast<MemRefType>(cache.getType());
  return type.getRank() == 5 ? type.getDimSize(4) : 1;
}

static void requireHeads(KernelBuilder &kernel, CacheWriteOp op,
                         TypedValue<MemRefType> scales) {
  if (int64_t rank = scales.getType().getRank())
    kernel.requireExtent(scales, rank - 1, kernel.host.dim(op.getCache(), 2),
                         "the number of heads");
}

Scalar attn::fetchScale(KernelBuilder &kernel, CacheWriteOp op, Value sequence,
                        Value head) {
  TypedValue<MemRefType> scales = op.getScales();
  requireHeads(kernel, op, scales);
  Value indices[] = {sequence, head};
  return kernel.device.fetch(
      scales, ArrayRef(indices).take_back(scales.getType().getRank()));
}

Scalar attn::divideByReciprocal(Scalar x, Scalar divisor) {
  Scalar inverse = divisor.reciprocal();
  Scalar estimate = x * inverse;
  Scalar excess = estimate.fma(divisor, -x);
  Scalar corrected = (-excess).fma(inverse, estimate);
  return (estimate.abs() < HUGE_VAL).select(corrected, estimate);
}

namespace {
/// One cache_write in a kernel that may hold several.
class Write {
public:
  /// Loads the sources.
  Write(TokenKernel &kernel, CacheWriteOp op)
      : kernel(kernel), b(kernel.device), op(op),
        element(op.getCache().getType().getElementType()) {
    for (Value source : op.getSources())
      parts.push_back(kernel.load(source));
  }

  void finish(TokenPosition &position) {
    place = position.locateIn(op.getCache());
    Scalar isValid = b.i1(true);
    if (op.getRotation()) {
      Rotation rotation(kernel, op.getRotation());
      parts.back() =
          rotate(kernel, parts.back(), op.getSources().back(), rotation);
      isValid = rotation.isValid;
    }
    if (op.getRotation() && element.isInteger() && !op.getTokenScales())
      kernel.raiseAlarmIf(place.isInside & ~isValid,
                          AlarmCause::RotaryPosition);
    if (op.getScales())
      divideBy(readScales(position));
    else if (op.getTokenScales())
      divideBy(writeTokenScales(isValid));
    storeParts();
  }

private:
  Value widen(Value tile) { return b.convert(tile, b.getF32Type()); }

  Access accessPlace(Value buffer) {
    Access access = kernel.accessHeads(buffer, {place.page, place.offset});
    access.rowEnd = place.isInside.select(access.rowEnd, 0);
    return access;
  }

  Value readScales(const TokenPosition &position) {
    if (op.getScales().getType().getRank() == 2)
      kernel.requireExtent(op.getScales(), 0, position.sequences,
                           "the number of sequences");
    return kernel.generate([&](const Elements &x) {
      return fetchScale(kernel, op, position.sequence,
                        kernel.firstHead + x.row);
    });
  }

  /// One infinite element should not turn all the others into zeros.
  Value findLargestFinite(Value part) {
    Value sizes = b.map(widen(part), [](const Elements &x) {
      Scalar size = x[0].abs();
      return (size < HUGE_VAL).select(size, 0);
    });
    return b.reduce(attn_tile::Reduction::Max, sizes,
                    {getTileShape(part).rows, 1});
  }

  /// An i8 cannot hold the NaN of a token that is not valid, but its scale can.
  Value writeTokenScales(Scalar isValid) {
    Value buffer = op.getTokenScales();
    for (int64_t dimension : {0, 1})
      kernel.requireExtent(buffer, dimension,
                           kernel.host.dim(op.getCache(), dimension),
                           "as in '" + describeBuffer(op.getCache()) + "'");
    requireHeads(kernel, op, op.getTokenScales());

    SmallVector<Value> maxima = llvm::map_to_vector(
        parts, [&](Value part) { return findLargestFinite(part); });
    Value scales = b.map(maxima, [&](const Elements &x) {
      Scalar largest = x.inputs.front().max(x.inputs.back());
      // A row of zeros needs a scale that it can be divided by.
      Scalar scale =
          divideByReciprocal(largest, b.f32(Format::lookup(element)->largest))
              .max(double{std::numeric_limits<float>::min()});
      return isValid.select(scale, double{NAN});
    });
    b.store(scales, accessPlace(buffer));
    return scales;
  }

  void divideBy(Value scales) {
    for (Value &part : parts)
      part = b.map({widen(part), scales}, [](const Elements &x) {
        return divideByReciprocal(x[0], x[1]);
      });
  }

  void storeParts() {
    int64_t group = getColumnGroup(op.getCache()), column = 0;
    for (Value part : parts) {
      int64_t width = getTileShape(part).columns;
      Access access = accessPlace(op.getCache());
      access.indices[3] = b.i32(column / group);
      access.box[3] = width / group;
      b.store(getElementTypeOrSelf(part) == element ? part : widen(part),
              access);
      column += width;
    }
  }

  TokenKernel &kernel;
  TileBuilder &b;
  CacheWriteOp op;
  Type element;
  SmallVector<Value> parts;
  CachePlace place;
};
} // namespace

void attn::tileCacheWrites(ArrayRef<CacheWriteOp> ops, const Chip &chip) {
  int64_t width = 0;
  for (CacheWriteOp op : ops) {
    ArrayRef<int64_t> shape = op.getCache().getType().getShape();
    width = std::max(width, ShapedType::getNumElements(shape.drop_front(3)));
  }
  CacheWriteOp first = ops.front();
  TokenKernel kernel(ops.back(), first.getSources().front(), width, chip);

  // The loads go first, so that they are under way while the place is found.
  SmallVector<Write, 2> writes;
  for (CacheWriteOp op : ops)
    writes.emplace_back(kernel, op);
  TokenPosition position(kernel, first.getPositions());
  for (Write &write : writes)
    write.finish(position);
  kernel.launch();
}
