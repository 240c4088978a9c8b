//===- CacheReference.cpp - What the cache operations should write --------===//

#include "Record.h"
#include "Stored.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cfloat>
#include <numeric>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

namespace {
/// A token's sequence, and its position there.
struct Token {
  int64_t sequence = 0, position = -1;
  bool isPadding = false;
};
} // namespace

static Estimate divide(Estimate x, Estimate scale) {
  double quotient = x.value / scale.value;
  double margin =
      (x.margin + std::abs(quotient) * scale.margin) / std::abs(scale.value);
  return {quotient, margin + std::abs(quotient) * FLT_EPSILON};
}

namespace {
class CacheEvaluator : StoredBuffers {
public:
  CacheEvaluator(const View::Lookup &read, Arithmetic arithmetic,
                 Reference &reference)
      : StoredBuffers{read, reference}, arithmetic(arithmetic) {}

  void evaluate(CacheWriteOp op) {
    open(op.getCache());
    open(op.getTokenScales());
    const Tensor &first = *read(op.getSources().front());
    first.forEachIndex(1, [&](Index index) {
      Token token = find(op.getPositions(), index[0], first.getSize(0));
      SmallVector<int64_t> place = locate(op, token);
      if (place.empty())
        return;
      place.push_back(index[1]);
      Row row;
      for (auto [number, source] : llvm::enumerate(op.getSources())) {
        bool isLast = number + 1 == op.getSources().size();
        row.append(
            loadRotated(source, index, isLast ? op.getRotation() : Value()));
      }
      if (std::optional<Estimate> scale = getScale(op, row, token, place))
        for (Estimate &element : row)
          element = divide(element, *scale);
      store(op.getCache(), place, row);
    });
  }

  void evaluate(WriteRecordsOp op) {
    open(op.getCache());
    open(op.getTail());
    const Tensor &first = *read(op.getSources().front());
    first.forEachIndex(1, [&](Index index) {
      SmallVector<int64_t> place =
          locate(op, find(op.getPositions(), index[0], first.getSize(0)));
      if (place.empty())
        return;
      place.push_back(index[1]);
      std::vector<double> columns;
      for (Value source : op.getSources())
        llvm::append_range(columns, read(source)->getRow(index));
      if (const Tensor *scales = read(op.getScales()))
        for (double &column : columns)
          column /= scales->get(Index(place).take_back(scales->getRank())).real;
      auto encode = [&](double error) {
        RecordBytes bytes =
            getRecord(*read(op.getCache()), read(op.getTail()), place);
        encodeRecord(op.getRecord(), columns, bytes, error);
        return bytes;
      };
      double error = op.getScales() ? 2 * FLT_EPSILON : FLT_EPSILON;
      Row row;
      for (auto [byte, low, high] :
           llvm::zip(encode(0), encode(-error), encode(error)))
        row.push_back({byte, low == high ? 0.0 : UINT8_MAX});
      store(op.getCache(), place, row);
      if (op.getTail())
        store(op.getTail(), place,
              ArrayRef(row).drop_front(op.getCache().getType().getDimSize(3)));
    });
  }

  void evaluate(ReadRecordsOp op) {
    open(op.getOut());
    const Tensor &out = *read(op.getOut());
    out.forEachIndex(1, [&](Index index) {
      Token token = find(op.getPositions(), index[0], out.getSize(0));
      Row row(out.getSize(2), {token.position < 0 ? 0 : NAN});
      if (SmallVector<int64_t> place = locate(op, token); !place.empty()) {
        place.push_back(index[1]);
        RecordBytes bytes =
            getRecord(*read(op.getCache()), read(op.getTail()), place);
        row = llvm::map_to_vector(
            decodeRecord(op.getRecord(), bytes),
            [](double x) { return Estimate{x, std::abs(x) * FLT_EPSILON}; });
      }
      store(op.getOut(), index, row);
    });
  }

  void evaluate(RotateOp op) {
    open(op.getOut());
    read(op.getInput())->forEachIndex(1, [&](Index index) {
      store(op.getOut(), index,
            loadRotated(op.getInput(), index, op.getRotation()));
    });
  }

  void evaluate(CopyBlocksOp op) {
    const Tensor &pairs = *read(op.getPairs());
    for (auto [source, target] :
         llvm::zip(op.getSources(), op.getDestinations())) {
      open(target);
      for (int64_t pair : llvm::seq(pairs.getSize(0))) {
        int64_t from = pairs.getInteger({pair, 0}),
                to = pairs.getInteger({pair, 1});
        if (read(source)->contains(from) && read(target)->contains(to))
          store(target, to, load(source, from));
      }
    }
  }

  void evaluate(MergeStatesOp op) {
    Tensor out = Tensor::getWideLike(*read(op.getLeft()));
    Tensor lse = Tensor::getWideLike(*read(op.getLeftLse()));
    Type element = op.getOut().getType().getElementType();
    out.forEachIndex(1, [&](Index index) {
      auto getSide = [&](Value values, Value logarithms) -> Softmax {
        return {read(values)->getRow(index), read(logarithms)->get(index).real,
                1};
      };
      Softmax merged =
          Softmax::merge({getSide(op.getLeft(), op.getLeftLse()),
                          getSide(op.getRight(), op.getRightLse())},
                         out.getSize(2));
      if (arithmetic == Arithmetic::Plain)
        for (double &value : merged.out)
          value = roundTo(element, value);
      SoftmaxBuffers{&out, &lse, nullptr, nullptr}.set(index, merged);
    });

    Written written{Written::Kind::Output, element,
                    std::vector<int64_t>(out.getSize(0))};
    std::iota(written.owners.begin(), written.owners.end(), 0);
    for (Value side : {op.getLeft(), op.getRight()})
      if (auto source = reference.written.find(side);
          source != reference.written.end())
        inherit(written, source->second);
    reference.results.insert_or_assign(op.getOut(), std::move(out));
    reference.written.insert_or_assign(op.getOut(), written);
    if (!op.getLse())
      return;
    written.kind = Written::Kind::Logarithm;
    reference.results.insert_or_assign(op.getLse(), std::move(lse));
    reference.written.insert_or_assign(op.getLse(), written);
  }

private:
  Token find(Value positions, int64_t token, int64_t tokens) {
    if (auto listed = positions.getDefiningOp<ListedPositionsOp>())
      return {0, read(listed.getList())->getInteger(token)};
    auto next = positions.getDefiningOp<NextPositionsOp>();
    const Tensor &lengths = *read(next.getLengths());
    for (int64_t sequence : llvm::seq(lengths.getSize(0))) {
      int64_t each = tokens / lengths.getSize(0);
      Span owned =
          next.getStarts()
              ? Span::between(*read(next.getStarts()), sequence, tokens)
              : Span{sequence * each, (sequence + 1) * each};
      int64_t length = lengths.getInteger(sequence);
      int64_t number = next.getFixed() ? 0 : token - owned.begin;
      if (token >= owned.begin && token < owned.end)
        return {sequence, length < 0 ? -1 : length + number};
    }
    return {.isPadding = true};
  }

  /// A page and an offset; empty if the token is skipped.
  template <typename Op>
  SmallVector<int64_t> locate(Op op, Token token) {
    const Tensor &cache = *read(op.getCache());
    int64_t page = cache.getSize(1);
    if (token.position < 0 || page == 0)
      return {};
    SmallVector<int64_t> place = {token.position / page, token.position % page};
    if (auto next =
            dyn_cast<NextPositionsOp>(op.getPositions().getDefiningOp())) {
      const Tensor *table = read(next.getTable()), *rows = read(next.getRows());
      if (!table)
        place = {rows ? rows->getInteger(token.sequence) : token.sequence,
                 token.position};
      else if (table->contains({token.sequence, place[0]}))
        place[0] = table->getInteger({token.sequence, place[0]});
      else
        return {};
    }
    return cache.contains(place) ? place : SmallVector<int64_t>();
  }

  /// One head of one token. `rotation` may be null.
  Row loadRotated(Value source, Index index, Value rotation) {
    Row row = load(source, index);
    if (!rotation)
      return row;
    auto op = rotation.getDefiningOp<RotaryOp>();
    Token token = find(op.getPositions(), index[0], read(source)->getSize(0));
    auto getFactors = [&](Value table) {
      if (read(table)->contains(token.position))
        return read(table)->getRow(token.position);
      return std::vector<double>(op.getPairs(), token.isPadding ? 0 : NAN);
    };
    auto combine = [](Estimate x, double a, Estimate y, double b) -> Estimate {
      return {x.value * a + y.value * b,
              std::abs(a) * (x.margin + std::abs(x.value) * FLT_EPSILON) +
                  std::abs(b) * (y.margin + std::abs(y.value) * FLT_EPSILON)};
    };
    std::vector<double> cos = getFactors(op.getCos()),
                        sin = getFactors(op.getSin());
    for (int64_t pair : llvm::seq(op.getPairs())) {
      Estimate &x = row[op.getInterleaved() ? 2 * pair : pair];
      Estimate &y =
          row[op.getInterleaved() ? 2 * pair + 1 : op.getPairs() + pair];
      std::tie(x, y) = std::pair(combine(x, cos[pair], y, -sin[pair]),
                                 combine(y, cos[pair], x, sin[pair]));
    }
    return row;
  }

  /// Stores the scale too, if it is the token's own.
  std::optional<Estimate> getScale(CacheWriteOp op, const Row &row, Token token,
                                   Index place) {
    if (const Tensor *scales = read(op.getScales())) {
      int64_t index[] = {token.sequence, place[2]};
      return Estimate{
          scales->get(Index(index).take_back(scales->getRank())).real};
    }
    if (!op.getTokenScales())
      return std::nullopt;
    Estimate largest{0};
    for (Estimate element : row)
      if (std::isfinite(element.value))
        largest = {std::max(largest.value, std::abs(element.value)),
                   std::max(largest.margin, element.margin)};
    Estimate scale =
        divide(largest, {getLargest(getElementTypeOrSelf(op.getCache()))});
    scale.value = std::max<double>(scale.value, FLT_MIN);
    store(op.getTokenScales(), place, scale);
    return scale;
  }

  /// A result is no more precise, and no more defined, than its source.
  static void inherit(Written &result, const Written &source) {
    if (!result.precision.isBF16() && !source.precision.isF32())
      result.precision = source.precision;
    for (auto [owner, before] : llvm::zip_equal(result.owners, source.owners))
      if (owner >= 0)
        owner = before < 0 ? Written::kUndefined : before;
  }

  Arithmetic arithmetic;
};
} // namespace

void run::evaluateCacheOp(Operation *op, const View::Lookup &read,
                          Arithmetic arithmetic, Reference &reference) {
  TypeSwitch<Operation *>(op)
      .Case<CacheWriteOp, WriteRecordsOp, ReadRecordsOp, RotateOp, CopyBlocksOp,
            MergeStatesOp>([&](auto typed) {
        CacheEvaluator(read, arithmetic, reference).evaluate(typed);
      });
}
