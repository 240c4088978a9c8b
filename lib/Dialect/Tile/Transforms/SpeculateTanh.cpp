//===- SpeculateTanh.cpp - A polynomial for a tile of small arguments -----===//
//
// An accurate tanh takes two special-function instructions, of which a softmax
// has none to spare. But most tiles lie well below their soft cap.
//
//   g(tanh(s * c / d))   ==>   t = max |s| is small ? p(s)
//                                                   : tanh(s * c * (1 / d))
//                              g(t)
//
//===----------------------------------------------------------------------===//

#include "attn/Dialect/Tile/IR/TileBuilder.h"
#include "attn/Dialect/Tile/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/IR/IRMapping.h"

#include <cfloat>

namespace mlir::attn_tile {
#define GEN_PASS_DEF_SPECULATETANH
#include "attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::attn_tile

using namespace mlir;
using namespace mlir::attn_tile;

/// Up to the limit, these odd powers of x give tanh(x) within 3e-6 of itself.
static constexpr double kLimit = 0.6;
static constexpr double kCoefficients[] = {1, -0.333190745, 0.130864178,
                                           -0.0413877744};

/// Within this of 1, the powers of a factor are ordinary numbers.
static constexpr double kFactorRange = 0x1p16;

namespace {
/// A tile, times some numbers.
struct Scaled {
  Value tile;
  SmallVector<Scalar> factors;
};
} // namespace

/// Finite unless the divisor is 0.
static Scalar invert(TileBuilder &b, Value divisor) {
  Scalar inverse = b.f32(1) / divisor;
  return (inverse.abs() > FLT_MAX)
      .select(b.wrap(divisor).equals(0).select(
                  inverse, inverse.clamp(-FLT_MAX, FLT_MAX)),
              inverse);
}

/// Follows `value`, of the body of `map`, back to one of its inputs.
static std::optional<Scaled> matchScaled(TileBuilder &b, MapOp map,
                                         Value value) {
  auto isOuter = [&](Value v) { return v.getParentBlock() != map.getBody(); };
  if (isOuter(value))
    return std::nullopt;
  if (auto element = dyn_cast<BlockArgument>(value)) {
    Value tile = map.getInputs()[element.getArgNumber()];
    if (tile.getType() != map.getType())
      return std::nullopt;
    auto earlier = tile.getDefiningOp<MapOp>();
    std::optional<Scaled> further =
        earlier ? matchScaled(b, earlier,
                              earlier.getBody()->getTerminator()->getOperand(0))
                : std::nullopt;
    return further.value_or(Scaled{tile, {}});
  }
  Operation *op = value.getDefiningOp();
  if (!isa<arith::MulFOp, arith::DivFOp>(op))
    return std::nullopt;
  Value rest = op->getOperand(0), number = op->getOperand(1);
  if (isa<arith::MulFOp>(op) && isOuter(rest))
    std::swap(rest, number);
  std::optional<Scaled> scaled =
      isOuter(number) ? matchScaled(b, map, rest) : std::nullopt;
  if (scaled)
    scaled->factors.push_back(isa<arith::MulFOp>(op) ? b.wrap(number)
                                                     : invert(b, number));
  return scaled;
}

static Value buildTanh(TileBuilder &b, const Scaled &argument) {
  Scalar factor = b.f32(1), suits = b.i1(true);
  for (Scalar next : argument.factors) {
    factor = factor * next;
    Scalar size = factor.abs();
    suits = suits & size.clamp(1 / kFactorRange, kFactorRange).equals(size);
  }
  Scalar limit = suits.select(factor.abs().reciprocal() * kLimit, -1);
  // The polynomial is in the tile's own elements, which saves a product.
  SmallVector<Scalar> coefficients;
  Scalar power = factor;
  for (double coefficient : kCoefficients) {
    coefficients.push_back(power * coefficient);
    power = power * factor * factor;
  }
  Value sizes =
      b.map(argument.tile, [](const Elements &x) { return x[0].abs(); });
  Value tops = b.reduce(Reduction::Max, sizes, {getTileShape(sizes).rows, 16});
  Value isLarge = b.map(tops, [&](const Elements &x) { return x[0] > limit; });

  auto exactly = [&](const Elements &x) {
    Scalar product = x[0];
    for (Scalar next : argument.factors)
      product = product * next;
    return math::TanhOp::create(b, product);
  };
  auto quickly = [&](const Elements &x) {
    Scalar square = x[0] * x[0], sum = coefficients.back();
    for (Scalar coefficient : llvm::drop_begin(llvm::reverse(coefficients)))
      sum = sum.fma(square, coefficient);
    return sum * x[0];
  };
  return b.choose(
      AnyOp::create(b, isLarge),
      [&] { return SmallVector<Value>{b.map(argument.tile, exactly)}; },
      [&] { return SmallVector<Value>{b.map(argument.tile, quickly)}; })[0];
}

static void speculate(MapOp map) {
  TileBuilder b(map);
  for (math::TanhOp tanh : map.getBody()->getOps<math::TanhOp>()) {
    std::optional<Scaled> argument = matchScaled(b, map, tanh.getOperand());
    if (!argument)
      continue;
    Block *body = map.getBody();
    tanh.replaceAllUsesWith(body->insertArgument(map.getInputs().size(),
                                                 tanh.getType(), b.getLoc()));
    map.getInputsMutable().append(buildTanh(b, *argument));
    eraseDeadOps(map);
    for (unsigned input :
         llvm::reverse(llvm::seq<unsigned>(map.getInputs().size() - 1)))
      if (body->getArgument(input).use_empty()) {
        body->eraseArgument(input);
        map.getInputsMutable().erase(input);
      }
    return;
  }
}

namespace {
struct SpeculateTanh : attn_tile::impl::SpeculateTanhBase<SpeculateTanh> {
  void runOnOperation() override {
    // The polynomial is too coarse for results in f32.
    bool isCoarse = false;
    getOperation().walk([&](DotOp dot) {
      isCoarse |= !dot.getLhs().getType().getElementType().isF32();
    });
    if (!isCoarse)
      return;
    SmallVector<MapOp> maps;
    getOperation().walk([&](MapOp map) {
      if (getTileShape(map).columns % 16 == 0)
        maps.push_back(map);
    });
    llvm::for_each(maps, speculate);
    eraseDeadOps(getOperation());
  }
};
} // namespace
