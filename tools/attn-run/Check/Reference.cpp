//===- Reference.cpp - What a function should compute ---------------------===//

#include "Reference.h"
#include "Interpreter.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/Parallel.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

Softmax Softmax::merge(ArrayRef<Softmax> parts, int64_t dim) {
  auto present = llvm::make_filter_range(
      parts, [](const Softmax &part) { return !std::isinf(part.getLse()); });
  Softmax merged{std::vector<double>(dim)};
  for (const Softmax &part : present)
    merged.max = std::max(merged.max, part.max);
  auto getWeight = [&](const Softmax &part) {
    return part.sum * std::exp(part.max - merged.max);
  };
  for (const Softmax &part : present)
    merged.sum += getWeight(part);
  for (const Softmax &part : present)
    for (auto [total, value] : llvm::zip_equal(merged.out, part.out))
      total += getWeight(part) / merged.sum * value;
  return merged;
}

void SoftmaxBuffers::set(Index index, const Softmax &value) const {
  out->setRow(index, value.out);
  if (lse)
    lse->set(index, value.getLse());
  if (max) {
    max->set(index, value.max);
    sum->set(index, value.sum);
  }
}

void SoftmaxBuffers::setKeys(Index index, const Softmax &withoutSink) const {
  if (keyLse)
    keyLse->set(index, withoutSink.sum == 0 ? HUGE_VAL : withoutSink.getLse());
  if (keyMax)
    keyMax->set(index, withoutSink.max);
}

Softmax SoftmaxBuffers::mergePartitions(int64_t token, int64_t head) const {
  SmallVector<Softmax> parts;
  out->forEachUnder({token, head}, 1, [&](Index index) {
    parts.push_back({out->getRow(index), (lse ? lse : max)->get(index).real,
                     lse ? 1 : sum->get(index).real});
  });
  return Softmax::merge(parts, out->getSize(3));
}

namespace {

/// One head of one token of a cache.
struct Entry {
  int64_t position;
  std::vector<double> key, value;
};

/// Where a query sits.
struct Place {
  int64_t sequence, head, position;
};

/// Attention of single queries over one KV head. One copy serves one thread.
struct Attention {
  double scale = 1;
  /// Negative where there is no bound.
  int64_t left = -1, right = -1;
  std::optional<ScalarFunction> score, mask, valid;
  /// What each step is rounded to.
  Type type;
  int64_t valueDim = 0;

  bool isVisible(const Place &query, int64_t key) {
    if ((left >= 0 && key < query.position - left) ||
        (right >= 0 && key > query.position + right))
      return false;
    return !mask || (*mask)({i32(query.sequence), i32(query.head),
                             i32(query.position), i32(key)})
                        .integer.isOne();
  }

  bool isValid(int64_t sequence, int64_t queries, int64_t keys) {
    return !valid || keys == 0 ||
           (*valid)({i32(sequence), i32(queries), i32(keys)}).integer.isOne();
  }

  double getScore(double product, const Place &query, int64_t key) {
    double scaled = round(round(product) * scale);
    if (!score)
      return scaled;
    return round((*score)({scaled, i32(query.sequence), i32(query.head),
                           i32(query.position), i32(key)})
                     .real);
  }

  /// `sink` is -inf if there is none.
  Softmax attend(ArrayRef<double> query, const Place &place,
                 ArrayRef<Entry> entries, double sink) {
    Softmax result{std::vector<double>(valueDim), sink};
    SmallVector<std::pair<const double *, double>> scores;
    for (const auto &[position, key, value] : entries) {
      if (!isVisible(place, position))
        continue;
      double x = getScore(
          std::transform_reduce(query.begin(), query.end(), key.begin(), 0.0),
          place, position);
      if (x != -HUGE_VAL)
        scores.emplace_back(value.data(), x);
      result.max = std::max(result.max, x);
    }
    if (sink != -HUGE_VAL)
      result.sum = std::exp(sink - result.max);
    for (auto [row, x] : scores)
      result.sum += std::exp(x - result.max);
    for (auto [row, x] : scores) {
      double weight = round(std::exp(x - result.max) / result.sum);
      for (int64_t column = 0; column < valueDim; ++column)
        result.out[column] += weight * row[column];
    }
    for (double &element : result.out)
      element = round(element);
    return result;
  }

  double round(double value) const { return roundTo(type, value); }
  static Number i32(int64_t value) { return APInt(64, value).trunc(32); }
};

class Evaluator {
public:
  Evaluator(Environment &environment, Arithmetic arithmetic, int64_t processors)
      : environment(environment), arithmetic(arithmetic),
        processors(processors) {}

  Error evaluate(Block &block) {
    for (Operation &op : block.without_terminator())
      RETURN_IF_ERROR(evaluate(op));
    return Error::success();
  }

  Reference reference;

private:
  Error evaluate(Operation &op) {
    if (auto attention = dyn_cast<AttentionOpInterface>(op))
      return attend(attention);
    if (auto branch = dyn_cast<scf::IfOp>(op); branch && op.use_empty()) {
      Block *taken = getInteger(branch.getCondition()) != 0
                         ? branch.thenBlock()
                         : branch.elseBlock();
      return taken ? evaluate(*taken) : Error::success();
    }
    if (auto merge = dyn_cast<MergeOp>(op))
      mergeParts(merge);
    else if (isCacheOp(&op))
      evaluateCacheOp(
          &op, [&](Value buffer) { return read(buffer); }, arithmetic,
          reference);
    else if (auto indexer = dyn_cast<IndexerLogitsOp>(op))
      evaluateIndexer(
          indexer, [&](Value buffer) { return read(buffer); }, reference);
    else if (auto alloc = dyn_cast<memref::AllocOp>(op))
      allocate(alloc);
    else if (auto dim = dyn_cast<memref::DimOp>(op))
      setIndex(dim, read(dim.getSource())->getSize(getInteger(dim.getIndex())));
    else if (auto count = dyn_cast<ProcessorsOp>(op))
      setIndex(count, processors);
    else if (!isa<ViewOpInterface, IndexedKVOp, ConcatKVOp, KVSliceOp,
                  PlanPrefixesOp, memref::DeallocOp>(op))
      return interpret(op, environment);
    return Error::success();
  }

  //===--------------------------------------------------------------------===//
  // Values
  //===--------------------------------------------------------------------===//

  int64_t getInteger(Value value) {
    return environment.scalars.at(value).integer.getSExtValue();
  }

  void setIndex(Value index, int64_t value) {
    environment.scalars[index] = Number::get(index.getType(), value);
  }

  void allocate(memref::AllocOp op) {
    SmallVector<int64_t> shape(op.getType().getShape());
    auto dynamic = op.getDynamicSizes().begin();
    for (int64_t &extent : shape)
      if (ShapedType::isDynamic(extent))
        extent = getInteger(*dynamic++);
    environment.tensors.insert_or_assign(op, Tensor(op.getType(), shape));
  }

  /// What an earlier op has written, or else the argument. Null stays null.
  Tensor *read(Value buffer) {
    if (!buffer)
      return nullptr;
    auto found = reference.results.find(buffer);
    return found == reference.results.end() ? &environment.tensors.at(buffer)
                                            : &found->second;
  }

  /// Notes that the tokens with an owner are about to be written.
  Tensor *write(Value buffer, Written::Kind kind, Type precision,
                ArrayRef<int64_t> owners) {
    if (!buffer)
      return nullptr;
    Written &written =
        reference.written.try_emplace(buffer, kind, precision, owners)
            .first->second;
    for (auto [known, owner] : llvm::zip_equal(written.owners, owners))
      if (owner != Written::kUnowned)
        known = owner;
    return &reference.results
                .try_emplace(buffer, Tensor::getWideLike(*read(buffer)))
                .first->second;
  }

  template <typename Op>
  SoftmaxBuffers write(Op op, Value max, Value sum, Type precision,
                       ArrayRef<int64_t> owners) {
    using enum Written::Kind;
    return {write(op.getOut(), Output, precision, owners),
            write(op.getLse(), Logarithm, precision, owners),
            write(max, Logarithm, precision, owners),
            write(sum, Sum, precision, owners),
            write(op.getKeyLse(), Logarithm, precision, owners),
            write(op.getKeyMax(), Logarithm, precision, owners)};
  }

  //===--------------------------------------------------------------------===//
  // Attention
  //===--------------------------------------------------------------------===//

  View open(TypedValue<KVType> view, size_t segment = 0) {
    return {view, [this](Value buffer) { return read(buffer); }, segment};
  }

  /// What the query `token` may see, before masks.
  std::vector<Entry> gather(AttentionOpInterface op, int64_t sequence,
                            int64_t head, int64_t token) {
    std::vector<Entry> entries;
    for (size_t segment : llvm::seq(getSegments(op.getKeys()).size())) {
      View keys = open(op.getKeys(), segment);
      View values = open(op.getValues(), segment);
      for (int64_t position : keys.getPositions(sequence, head, token))
        entries.push_back({position, keys.read(sequence, position, head),
                           values.read(sequence, position, head)});
    }
    return entries;
  }

  int64_t countSequences(AttentionOpInterface op) {
    if (const Tensor *starts = read(op.getQueryStarts()))
      return starts->getSize(0) - 1;
    if (!isa<PooledKVOp>(getView(op.getKeys())))
      return open(op.getKeys()).countSequences();
    return read(op.getQuery())->getSize(0) /
           static_cast<int64_t>(op.getTokens());
  }

  SmallVector<int64_t> getQueryHeads(AttentionOpInterface op, int64_t kvHead) {
    const Tensor *mapping = read(op.getKvHeads());
    int64_t last = op.getKeys().getType().getHeads() - 1;
    return llvm::filter_to_vector(llvm::seq(op.getHeads()), [&](int64_t head) {
      return kvHead ==
             (mapping ? std::clamp<int64_t>(mapping->getInteger(head), 0, last)
                      : head / op.getGroup());
    });
  }

  /// FP8 queries are held to the bounds of the 16-bit type that they meet.
  static Type getPrecision(AttentionOpInterface op) {
    Type query = op.getQuery().getType().getElementType();
    if (!query.isFloat(8))
      return query;
    for (Type type : {op.getOut().getType().getElementType(),
                      op.getKeys().getType().getElementType()})
      if (type.isFloat(16))
        return type;
    return BFloat16Type::get(op.getContext());
  }

  Span getQueryRows(AttentionOpInterface op, int64_t sequence) {
    if (Value starts = op.getQueryStarts())
      return Span::between(*read(starts), sequence,
                           read(op.getQuery())->getSize(0));
    auto tokens = static_cast<int64_t>(op.getTokens());
    return {sequence * tokens, (sequence + 1) * tokens};
  }

  Expected<Attention> decode(AttentionOpInterface op) {
    Attention attention;
    attention.scale = environment.scalars.at(op.getScale()).real;
    attention.valueDim = op.getValues().getType().getDim();
    attention.type = arithmetic == Arithmetic::Plain
                         ? getPrecision(op)
                         : Float64Type::get(op.getContext());
    if (!op.getWindow().empty()) {
      attention.left = getInteger(op.getWindow()[0]);
      attention.right = getInteger(op.getWindow()[1]);
    }
    if (op.getCausal())
      attention.right = 0;
    for (auto [region, function] : {std::tie(op.getScore(), attention.score),
                                    std::tie(op.getMask(), attention.mask),
                                    std::tie(op.getValid(), attention.valid)})
      if (!region.empty())
        RETURN_IF_ERROR(
            ScalarFunction::get(region, environment).moveInto(function));
    return attention;
  }

  /// Without a size, the first partition has all the keys.
  static ArrayRef<Entry> getPartition(PartialOp op, int64_t part, int64_t parts,
                                      ArrayRef<Entry> entries) {
    size_t size = op.getPartitionSize().value_or(entries.size());
    entries = entries.drop_front(std::min(part * size, entries.size()));
    return part + 1 == parts ? entries : entries.take_front(size);
  }

  void attendHead(AttentionOpInterface op, Attention attention,
                  const SoftmaxBuffers &results, int64_t sequence,
                  int64_t kvHead) {
    Span rows = getQueryRows(op, sequence);
    auto partial = dyn_cast<PartialOp>(*op);
    int64_t length = open(op.getKeys()).getLength(sequence);
    const Tensor *sinks = read(op.getSinks());
    std::vector<Entry> entries;
    for (int64_t token = rows.begin; token < rows.end; ++token) {
      if (token == rows.begin || op.isIndexed())
        entries = gather(op, sequence, kvHead, token);
      for (int64_t head : getQueryHeads(op, kvHead)) {
        Place place{sequence, head, length - (rows.end - token)};
        std::vector<double> query = read(op.getQuery())->getRow({token, head});
        auto attendTo = [&](ArrayRef<Entry> some, bool hasSink) {
          double sink = sinks && hasSink ? sinks->get(head).real : -HUGE_VAL;
          return attention.attend(query, place, some, sink);
        };
        if (results.keyLse || results.keyMax)
          results.setKeys({token, head}, attendTo(entries, /*hasSink=*/false));
        if (!partial) {
          results.set({token, head}, attendTo(entries, /*hasSink=*/true));
          continue;
        }
        int64_t parts = results.out->getSize(2);
        for (int64_t part = 0; part < parts; ++part)
          results.set(
              {token, head, part},
              attendTo(getPartition(partial, part, parts, entries), part == 0));
      }
    }
  }

  Error attend(AttentionOpInterface op) {
    Expected<Attention> attention = decode(op);
    if (!attention)
      return attention.takeError();
    int64_t sequences = countSequences(op);
    std::vector<int64_t> owners(read(op.getQuery())->getSize(0),
                                Written::kUnowned);
    for (int64_t sequence = 0; sequence < sequences; ++sequence) {
      Span rows = getQueryRows(op, sequence);
      int64_t keys = open(op.getKeys()).getLength(sequence);
      if (rows.size() > 0 && !attention->isValid(sequence, rows.size(), keys))
        return makeError("a sequence of {0} queries and {1} keys is not valid; "
                         "give other --lengths, or --set its limits",
                         rows.size(), keys);
      std::fill_n(owners.begin() + rows.begin, rows.size(), sequence);
    }

    auto partial = dyn_cast<PartialOp>(*op);
    if (partial && !partial.getPartitionSize())
      reference.freelyDivided.push_back(partial);
    SoftmaxBuffers results =
        write(op, partial ? partial.getMax() : Value(),
              partial ? partial.getSum() : Value(), getPrecision(op), owners);
    int64_t heads = op.getKeys().getType().getHeads();
    llvm::parallelFor(0, sequences * heads, [&](int64_t task) {
      attendHead(op, *attention, results, task / heads, task % heads);
    });
    return Error::success();
  }

  void mergeParts(MergeOp op) {
    SoftmaxBuffers parts{read(op.getParts()), read(op.getPartLse()),
                         read(op.getMax()), read(op.getSum())};
    Type element = op.getOut().getType().getElementType(), precision = element;
    std::vector<int64_t> owners(parts.out->getSize(0));
    std::iota(owners.begin(), owners.end(), 0);
    if (auto source = reference.written.find(op.getParts());
        source != reference.written.end()) {
      owners = source->second.owners;
      llvm::replace(owners, Written::kUnowned, Written::kUndefined);
      if (!precision.isBF16())
        precision = source->second.precision;
    }
    if (const Tensor *starts = read(op.getStarts()))
      for (int64_t token = 0; token < std::ssize(owners); ++token)
        if (token < starts->getInteger(0) ||
            token >= starts->getInteger(starts->getSize(0) - 1))
          owners[token] = Written::kUnowned;

    SoftmaxBuffers results = write(op, {}, {}, precision, owners);
    results.out->forEachIndex(1, [&](Index index) {
      if (owners[index[0]] < 0)
        return;
      Softmax merged = parts.mergePartitions(index[0], index[1]);
      results.setKeys(index, merged);
      if (const Tensor *sinks = read(op.getSinks())) {
        int64_t dim = std::ssize(merged.out);
        Softmax sink{std::vector<double>(dim), sinks->get(index[1]).real, 1};
        merged = Softmax::merge({merged, sink}, dim);
      }
      if (arithmetic == Arithmetic::Plain)
        for (double &value : merged.out)
          value = roundTo(element, value);
      results.set(index, merged);
    });
  }

  Environment &environment;
  Arithmetic arithmetic;
  int64_t processors;
};

} // namespace

Expected<Reference> run::evaluate(func::FuncOp function, Environment &arguments,
                                  Arithmetic arithmetic, int64_t processors) {
  Evaluator evaluator(arguments, arithmetic, processors);
  RETURN_IF_ERROR(evaluator.evaluate(function.getBody().front()));
  return std::move(evaluator.reference);
}
