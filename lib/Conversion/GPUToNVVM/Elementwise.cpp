//===- Elementwise.cpp - Ops that stay within registers -------------------===//

#include "Bytes.h"
#include "Patterns.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_tile;

using Combiner = function_ref<Scalar(Scalar, Scalar)>;

/// Combines values in a few independent chains, to hide each step's latency.
static Scalar fold(ScalarBuilder &b, ArrayRef<Value> values, Combiner combine) {
  constexpr size_t kLongestChain = 8;
  if (values.size() > kLongestChain) {
    Scalar left = fold(b, values.take_front(values.size() / 2), combine);
    return combine(left,
                   fold(b, values.drop_front(values.size() / 2), combine));
  }
  Scalar result = b.wrap(values.front());
  for (Value value : values.drop_front())
    result = combine(result, b.wrap(value));
  return result;
}

static Values lowerSplat(ThreadBuilder &b, SplatOp op,
                         Converted<SplatOp> operands) {
  return Values(Distribution(op.getType()).getRegisterCount(),
                operands.getValue().front());
}

static Values lowerSlice(ThreadBuilder &b, SliceOp op,
                         Converted<SliceOp> operands) {
  Distribution from(op.getInput().getType()), to(op.getType());
  int64_t skipped = op.getFirstAttr().getInt() / from.columns.lanes;
  Values results;
  for (int64_t row : llvm::seq(to.rows.getCount()))
    llvm::append_range(results,
                       operands.getInput().slice(from.getRegister(row, skipped),
                                                 to.getRegistersPerRow()));
  return results;
}

static Values lowerConcat(ThreadBuilder &b, ConcatOp op,
                          Converted<ConcatOp> operands) {
  int64_t rows = Distribution(op.getType()).rows.getCount();
  Values results;
  for (int64_t row : llvm::seq(rows))
    for (ValueRange side : {operands.getLeft(), operands.getRight()})
      llvm::append_range(
          results, side.slice(row * side.size() / rows, side.size() / rows));
  return results;
}

static Values lowerAsRow(ThreadBuilder &b, AsRowOp op,
                         Converted<AsRowOp> operands) {
  Axis columns = Distribution(op.getType()).columns;
  return llvm::map_to_vector(
      llvm::seq(columns.getCount()), [&](int64_t index) -> Value {
        return askLanes(b, operands.getInput(), /*columns=*/1,
                        columns.getPosition(b, index), /*column=*/0);
      });
}

/// One instruction, if `y` is a product that allows that.
static Scalar addContracting(ScalarBuilder &b, Scalar x, Scalar y) {
  auto product = y.getDefiningOp<arith::MulFOp>();
  if (product &&
      bitEnumContainsAll(product.getFastmath(), arith::FastMathFlags::contract))
    return b.wrap(product.getLhs()).fma(product.getRhs(), x);
  return x + y;
}

static Values lowerReduce(ThreadBuilder &b, ReduceOp op,
                          Converted<ReduceOp> operands) {
  Distribution from(op.getInput().getType()), to(op.getType());
  auto combine = [&](Scalar x, Scalar y) {
    return op.getKind() == Reduction::Add ? addContracting(b, x, y) : x.max(y);
  };
  SmallVector<Values> groups(to.getRegisterCount());
  for (int64_t row : llvm::seq(from.rows.getCount()))
    for (int64_t column : llvm::seq(from.columns.getCount()))
      groups[to.getRegister(row, column)].push_back(
          operands.getInput()[from.getRegister(row, column)]);

  return llvm::map_to_vector(groups, [&](const Values &group) -> Value {
    Scalar result = fold(b, group, combine);
    for (auto [before, after] :
         {std::pair(from.rows, to.rows), std::pair(from.columns, to.columns)})
      if (after.extent == 1 && before.extent > 1)
        for (int64_t distance = 1; distance < before.lanes; distance *= 2)
          result =
              combine(result, ptx::shuffleAcross(b, result,
                                                 distance * before.laneStride));
    return result;
  });
}

static Values lowerAny(ThreadBuilder &b, AnyOp op, Converted<AnyOp> operands) {
  return {ptx::voteAny(b, fold(b, Values(operands.getInput()),
                               [](Scalar x, Scalar y) { return x | y; }))};
}

/// A transposed tile holds neighbouring rows, so its pairs are packed down a
/// column and each 8 x 8 block is then transposed.
static Values narrowTransposed(ThreadBuilder &b, ConvertOp op,
                               ValueRange input) {
  Distribution from(op.getInput().getType());
  Values results;
  for (int64_t row = 0; row < from.rows.getCount(); row += 2)
    for (int64_t column : llvm::seq(from.columns.getCount()))
      results.push_back(ptx::transposeMatrix(
          b, ptx::packPair(b, input[from.getRegister(row, column)],
                           input[from.getRegister(row + 1, column)],
                           op.getType().getElementType())));
  int64_t stretch = from.columns.vector;
  if (stretch == 1)
    return results;
  // Each of so many blocks had every second column, or every fourth.
  Values ordered;
  for (int64_t first = 0; first < std::ssize(results); first += stretch)
    for (int half : {0, 2})
      for (int64_t block = first; block < first + stretch; block += 2)
        ordered.push_back(
            ptx::permuteBytes(b, results[block], results[block + 1],
                              {half, half + 1, half + 4, half + 5}));
  return ordered;
}

/// Widens to 16 bits, and from there to 32; narrows from 32 bits.
static Values lowerConvert(ThreadBuilder &b, ConvertOp op,
                           Converted<ConvertOp> operands) {
  if (attn_gpu::getLayout(op.getInput().getType()).getKind() !=
      attn_gpu::getLayout(op.getType()).getKind())
    return narrowTransposed(b, op, operands.getInput());
  Type from = op.getInput().getType().getElementType();
  Type to = op.getType().getElementType();
  Values values(operands.getInput());
  auto convertEach = [&](size_t count, Type result, auto convert) {
    Values input = std::exchange(values, {});
    for (size_t index = 0; index < input.size(); index += count)
      values.append(Values{convert(ArrayRef(input).slice(index, count))});
    from = result;
  };
  if (isFormat(from)) {
    Type half = to.isF32() ? b.getF16Type() : to;
    convertEach(1, half, [&](ValueRange bytes) {
      return widenBytes(b, bytes.front(), from, half);
    });
  }
  if (from != to && !from.isF32())
    convertEach(1, b.getF32Type(), [&](ValueRange pair) {
      return ptx::unpackPair(b, pair.front(), from);
    });
  if (isFormat(to))
    convertEach(4, to,
                [&](ValueRange four) { return narrowToBytes(b, four, to); });
  if (from != to)
    convertEach(2, to, [&](ValueRange two) {
      return ptx::packPair(b, two[0], two[1], to);
    });
  return values;
}

void attn::addElementwiseLowerings(Lowerings &lowerings) {
  lowerings.add(lowerSplat);
  lowerings.add(lowerSlice);
  lowerings.add(lowerConcat);
  lowerings.add(lowerAsRow);
  lowerings.add(lowerReduce);
  lowerings.add(lowerAny);
  lowerings.add(lowerConvert);
}
