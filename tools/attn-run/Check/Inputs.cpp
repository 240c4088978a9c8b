//===- Inputs.cpp - Seeded arguments for any function ---------------------===//

#include "Inputs.h"
#include "Reference.h"

#include <cmath>
#include <numeric>
#include <unistd.h>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

static constexpr int64_t kDefaultPartitions = 5;
static constexpr int64_t kDefaultWindow[] = {37, 5};
/// For arguments that only regions use.
static constexpr double kDefaultReal = 4.5;
static constexpr int64_t kDefaultInteger = 24;
static constexpr double kMaxRegionBufferElements = 1 << 22;

/// The number of sequences, if the types of the op's buffers fix it.
static std::optional<int64_t> getStaticBatch(AttentionOpInterface op) {
  if (auto paged = dyn_cast<PagedKVOp>(*getView(op.getKeys())))
    if (!paged.getOffsets() && !paged.getTable().getType().isDynamicDim(0))
      return paged.getTable().getType().getDimSize(0);
  if (op.getQueryStarts())
    return std::nullopt;
  for (MemRefType type : {op.getQuery().getType(), op.getOut().getType()})
    if (!type.isDynamicDim(0))
      return type.getDimSize(0) / op.getTokens();
  return std::nullopt;
}

/// Chooses the lengths that the user has left open.
static void chooseLengths(ArrayRef<AttentionOpInterface> ops, Purpose purpose,
                          Inputs &inputs) {
  SmallVector<int64_t> &keys = inputs.lengths, &queries = inputs.queryLengths;
  bool takesStarts = llvm::any_of(
      ops, [](AttentionOpInterface op) { return bool(op.getQueryStarts()); });
  if (keys.empty() && queries.empty()) {
    if (purpose == Purpose::Bench) {
      keys.assign(takesStarts ? 1 : 8, takesStarts ? 1024 : 2048);
    } else if (takesStarts) {
      keys = {257, 0, 1, 15, 16, 17, 63, 64, 129};
      queries = {33, 2, 1, 15, 0, 20, 1, 64, 65};
    } else {
      keys = {1100, 0, 1, 15, 16, 17, 63, 64, 65, 129, 255, 513};
    }
    for (AttentionOpInterface op : ops)
      if (std::optional<int64_t> batch = getStaticBatch(op)) {
        keys.resize(*batch, 100);
        if (!queries.empty())
          queries.resize(*batch, 7);
      }
  }
  if (keys.empty())
    keys = queries;
  if (queries.empty() && takesStarts)
    queries = keys;
}

namespace {
class Generator : Draw {
public:
  Generator(Inputs &inputs, const InputOptions &options)
      : Draw(inputs.arguments.tensors, options.seed), inputs(inputs),
        options(options), batch(std::ssize(inputs.lengths)) {
    for (int64_t length : inputs.lengths)
      longest = std::max(longest, length);
  }

  void visit(AttentionOpInterface op) {
    suitFp8Products(op.getQuery());
    makeView(op.getKeys(), inputs.lengths);
    if (getView(op.getValues()) != getView(op.getKeys()))
      makeView(op.getValues(), inputs.lengths);
    int64_t tokens = makeQuery(op);
    makeHeadLists(op);
    // No pages are shared here, which a plan says with zeros.
    if (Tensor *plan = create(op.getPrefixes(), {batch}))
      plan->forEachIndex(0, [&](Index index) { plan->setInteger(index, 0); });
    for (Value view : {op.getKeys(), op.getValues()})
      for (Segment segment : getSegments(view))
        if (segment.list)
          makeKeyLists(op, segment.list, tokens);

    int64_t partitions = kDefaultPartitions;
    SmallVector<Value> results = {op.getOut(), op.getLse(), op.getKeyLse(),
                                  op.getKeyMax()};
    if (auto partial = dyn_cast<PartialOp>(*op)) {
      llvm::append_values(results, partial.getMax(), partial.getSum());
      if (std::optional<uint64_t> size = partial.getPartitionSize())
        partitions = std::max<int64_t>(llvm::divideCeil(longest, *size), 1);
    }
    createAll(results, tokens, partitions);

    auto dim = static_cast<double>(op.getKeys().getType().getDim());
    suggest(op.getScale(),
            roundTo(op.getScale().getType(), 1 / std::sqrt(dim)));
    for (auto [bound, width] : llvm::zip(op.getWindow(), kDefaultWindow))
      suggest(bound, Number::get(bound.getType(), width));
    if (Value most = op.getLongest(); most && batch > 0)
      suggest(most, Number::get(most.getType(),
                                *llvm::max_element(inputs.queryLengths)));
  }

  void visit(MergeOp op) {
    int64_t tokens = batch;
    if (op.getStarts())
      tokens = makeStarts(op.getStarts(), inputs.lengths);
    if (isa<BlockArgument>(op.getParts()) && !tensors.contains(op.getParts()))
      makeParts(op, tokens);
    // Parts from the workspace are as many as the queries.
    auto parts = tensors.find(op.getParts());
    makeSinks(op.getSinks(), op.getOut().getType().getDimSize(1));
    createAll({op.getOut(), op.getLse(), op.getKeyLse(), op.getKeyMax()},
              parts == tensors.end() ? queryTokens : parts->second.getSize(0));
  }

  void visit(IndexerLogitsOp op) { drawIndexerInputs(op, *this, inputs); }

  void visitCacheOps(ArrayRef<Operation *> ops) {
    drawCacheInputs(ops, *this, inputs,
                    heads > 0 ? std::optional(queryTokens) : std::nullopt);
  }

  /// For an argument that no op has a role for.
  void makeOther(BlockArgument argument) {
    auto type = dyn_cast<MemRefType>(argument.getType());
    if (!type)
      return suggest(argument,
                     isa<FloatType>(argument.getType())
                         ? Number(kDefaultReal)
                         : Number::get(argument.getType(), kDefaultInteger));
    // Regions index such buffers by sequence, head or position.
    auto most = static_cast<int64_t>(std::pow(
        kMaxRegionBufferElements, 1 / std::fmax(type.getNumDynamicDims(), 1)));
    int64_t extent = std::min(std::max({longest, batch + 1, heads}), most);
    Tensor *buffer =
        create(argument, SmallVector<int64_t>(type.getRank(), extent));
    if (!buffer)
      return;
    buffer->forEachIndex(0, [&](Index index) {
      if (isa<FloatType>(type.getElementType()))
        buffer->set(index, std::uniform_real_distribution(0.01, 0.25)(random));
      else
        buffer->setInteger(index, std::uniform_int_distribution(0, 7)(random));
    });
  }

private:
  /// Creates results, or parts: [tokens, heads, partitions, dim] at most.
  void createAll(ArrayRef<Value> buffers, int64_t tokens,
                 int64_t partitions = kDefaultPartitions) {
    if (options.partitions > 0)
      partitions = options.partitions;
    for (Value buffer : buffers) {
      auto type = buffer ? cast<MemRefType>(buffer.getType()) : nullptr;
      if (type && type.getRank() > 2 && !type.isDynamicDim(2) &&
          buffer == buffers.front())
        partitions = type.getDimSize(2);
      create(buffer, {tokens, 0, partitions});
    }
  }

  void suggest(Value scalar, const Number &value) {
    if (isa<BlockArgument>(scalar))
      inputs.arguments.scalars.try_emplace(scalar, value);
  }

  void makeSinks(Value buffer, int64_t count) {
    if (Tensor *sinks = create(buffer, {count}))
      drawRow(*sinks, {}, 3);
  }

  /// A list is an eighth as long as the longest sequence, and has gaps.
  void makeKeyLists(AttentionOpInterface op, IndexedKVOp list, int64_t tokens) {
    int64_t granule = list.getGranuleAttr().getInt();
    Tensor *indices =
        create(list.getIndices(), {tokens, 0, longest / 8 / granule + 2});
    if (!indices)
      return;
    int64_t width = indices->getSize(2);
    SmallVector<int64_t> counts(tokens, width), owners;
    for (int64_t &count : counts)
      if (list.getCounts())
        count -= drawBelow(width + 1) / (1 + drawBelow(4));
    makeList(list.getCounts(), counts);
    if (const Tensor *made = find(list.getCounts()))
      for (int64_t token : llvm::seq(tokens))
        counts[token] = made->getInteger(token * made->getSize(0) / tokens);
    for (int64_t sequence : llvm::seq(batch))
      owners.append(op.getQueryStarts() ? inputs.queryLengths[sequence]
                                        : op.getTokens(),
                    sequence);

    View view(list.getSource(), [&](Value buffer) { return find(buffer); });
    indices->forEachIndex(0, [&](Index at) {
      int64_t entry = kWildPage;
      if (at[0] < std::ssize(owners) && at[2] < counts[at[0]]) {
        int64_t granules =
            llvm::divideCeilSigned(view.getLength(owners[at[0]]), granule);
        if (granules > 0 && drawBelow(16) > 0)
          entry = drawBelow(granules);
        else if (!list.getSkipOutside())
          entry = -1;
      }
      indices->setInteger(at, entry);
    });
  }

  void makeHeadLists(AttentionOpInterface op) {
    makeSinks(op.getSinks(), op.getHeads());
    SmallVector<int64_t> mapping(op.getKvHeads() ? op.getHeads() : 0);
    std::ranges::generate(
        mapping, [&] { return random() % op.getKeys().getType().getHeads(); });
    makeList(op.getKvHeads(), mapping);
  }

  /// Returns the number of rows.
  int64_t makeQuery(AttentionOpInterface op) {
    int64_t used = op.getQueryStarts()
                       ? makeStarts(op.getQueryStarts(), inputs.queryLengths)
                       : batch * static_cast<int64_t>(op.getTokens());
    limit(op.getQueryStarts(), getExtent(op.getQuery(), 0, used));
    int64_t spare = isa<PrefillOp>(op) ? kSpareRows : 0;
    if (Tensor *query = create(op.getQuery(), {used + spare}))
      query->forEachIndex(1, [&](Index index) {
        // In some rows a few keys take nearly all the weight.
        bool isPeaked = (index[0] + index[1]) % 5 == 0;
        if (index[0] < used)
          drawRow(*query, index, isPeaked ? 4 : 1);
      });
    heads = std::max(heads, op.getHeads());
    auto query = tensors.find(op.getQuery());
    queryTokens = query == tensors.end() ? used : query->second.getSize(0);
    return queryTokens;
  }

  /// For a merge of the caller's partial results, some of which are empty.
  void makeParts(MergeOp op, int64_t tokens) {
    createAll({op.getParts(), op.getPartLse(), op.getMax(), op.getSum()},
              tokens);
    Tensor &parts = tensors.at(op.getParts());
    auto set = [&](Value statistic, Index index, double value) {
      if (Tensor *found = find(statistic); found && found->contains(index))
        found->set(index, value);
    };
    parts.forEachIndex(1, [&](Index index) {
      bool isEmpty = index[0] == 1 || random() % 4 == 0;
      double logarithm = isEmpty ? -HUGE_VAL : 3 * drawNormal();
      set(op.getPartLse(), index, logarithm);
      set(op.getMax(), index, logarithm);
      set(op.getSum(), index, isEmpty ? 0 : 1 + std::exp(drawNormal()));
      if (!isEmpty)
        drawRow(parts, index);
    });
  }

  Inputs &inputs;
  const InputOptions &options;
  int64_t batch, longest = 0, heads = 0, queryTokens = 0;
};
} // namespace

/// Whether the generator can choose the integers that say where sequences lie.
static bool takesIndicesFromCaller(Operation *op) {
  return llvm::none_of(op->getOperands(), [](Value operand) {
    auto type = dyn_cast<MemRefType>(operand.getType());
    return type && type.getElementType().isInteger() &&
           !isa<BlockArgument>(operand);
  });
}

/// The least that the queries, keys or cache of `op` take at these lengths.
static double getLeastBytes(Operation *op, const Inputs &inputs) {
  auto sum = [](ArrayRef<int64_t> lengths) {
    return std::accumulate(lengths.begin(), lengths.end(), 0.0);
  };
  double keys = sum(inputs.lengths), queries = sum(inputs.queryLengths);
  if (auto attention = dyn_cast<AttentionOpInterface>(op)) {
    KVType type = attention.getKeys().getType();
    return getWidth(type.getElementType()) / 8.0 * type.getDim() *
           (keys * type.getHeads() + queries * attention.getHeads());
  }
  if (auto indexer = dyn_cast<IndexerLogitsOp>(op))
    return keys * (indexer.getKeys().getType().getDim() +
                   4 * queries / std::fmax(inputs.lengths.size(), 1));
  if (auto write = dyn_cast<CacheWriteOp>(op)) {
    MemRefType type = write.getCache().getType();
    // Listed places need no room for the tokens that came before.
    bool appends = write.getPositions().getDefiningOp<NextPositionsOp>();
    return getWidth(type.getElementType()) / 8.0 *
           ShapedType::getNumElements(type.getShape().drop_front(2)) *
           (appends ? keys : queries);
  }
  return 0;
}

static Error verifySize(ArrayRef<Operation *> ops, const Inputs &inputs) {
  constexpr double kGiB = 1 << 30;
  double present =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (Operation *op : ops)
    if (double needed = getLeastBytes(op, inputs); needed > present)
      return makeError(
          "the inputs would take {0:f0} GiB, but this machine has {1:f0}",
          needed / kGiB, present / kGiB);
  return Error::success();
}

Expected<Inputs> run::generateInputs(func::FuncOp function, Purpose purpose,
                                     const InputOptions &options) {
  SmallVector<Operation *> ops;
  SmallVector<AttentionOpInterface> attentions;
  function.walk([&](Operation *op) {
    if (isa<AttentionOpInterface, MergeOp, IndexerLogitsOp, ViewOpInterface,
            IndexedKVOp>(op) ||
        isCacheOp(op))
      ops.push_back(op);
    if (auto attention = dyn_cast<AttentionOpInterface>(op))
      attentions.push_back(attention);
  });
  if (ops.empty())
    return makeError("it has no attn op to derive inputs from");
  if (!llvm::all_of(ops, takesIndicesFromCaller))
    return makeError("its tables, lengths and starts must be arguments");

  Inputs inputs{{}, options.lengths, options.queryLengths};
  chooseLengths(attentions, purpose, inputs);
  auto takesNewTokens = [](Operation *op) {
    return isCacheOp(op) || isa<IndexerLogitsOp>(op);
  };
  if (!options.queryLengths.empty() &&
      (!attentions.empty() || llvm::none_of(ops, takesNewTokens)) &&
      llvm::none_of(attentions, [](AttentionOpInterface op) {
        return bool(op.getQueryStarts());
      }))
    return makeError("it fixes the number of queries of a sequence, so "
                     "--query-lengths does not apply");
  if (!inputs.queryLengths.empty() &&
      inputs.queryLengths.size() != inputs.lengths.size())
    return makeError("--lengths gives {0} sequences, but --query-lengths {1}",
                     inputs.lengths.size(), inputs.queryLengths.size());
  RETURN_IF_ERROR(verifySize(ops, inputs));
  for (const auto &[position, value] : options.scalars)
    inputs.arguments.scalars[function.getArgument(position)] = value;

  Generator generator(inputs, options);
  for (Operation *op : ops) {
    if (auto attention = dyn_cast<AttentionOpInterface>(op))
      generator.visit(attention);
    else if (auto merge = dyn_cast<MergeOp>(op))
      generator.visit(merge);
    else if (auto indexer = dyn_cast<IndexerLogitsOp>(op))
      generator.visit(indexer);
  }
  generator.visitCacheOps(ops);
  for (BlockArgument argument : function.getArguments())
    generator.makeOther(argument);
  return inputs;
}
