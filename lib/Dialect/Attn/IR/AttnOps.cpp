//===- AttnOps.cpp - Syntax and verifiers of the attn ops -----------------===//

#include "Verifiers.h"
#include "attn/Dialect/Attn/IR/ScalarOps.h"
#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::attn;

//===----------------------------------------------------------------------===//
// Syntax
//===----------------------------------------------------------------------===//

static ParseResult parseNamedRegion(OpAsmParser &parser, StringRef keyword,
                                    Region &region) {
  if (failed(parser.parseOptionalKeyword(keyword)))
    return success();
  SmallVector<OpAsmParser::Argument> arguments;
  return failure(parser.parseArgumentList(arguments,
                                          AsmParser::Delimiter::Paren,
                                          /*allowType=*/true) ||
                 parser.parseRegion(region, arguments));
}

static void printNamedRegion(OpAsmPrinter &printer, StringRef keyword,
                             Region &region) {
  if (region.empty())
    return;
  printer.printNewline();
  printer << keyword << '(';
  llvm::interleaveComma(region.getArguments(), printer, [&](BlockArgument arg) {
    printer.printRegionArgument(arg);
  });
  printer << ") ";
  printer.printRegion(region, /*printEntryBlockArgs=*/false);
}

static ParseResult parseRegions(OpAsmParser &parser, Region &score,
                                Region &mask, Region &valid) {
  return failure(parseNamedRegion(parser, "score", score) ||
                 parseNamedRegion(parser, "mask", mask) ||
                 parseNamedRegion(parser, "valid", valid));
}

static void printRegions(OpAsmPrinter &printer, Operation *, Region &score,
                         Region &mask, Region &valid) {
  printNamedRegion(printer, "score", score);
  printNamedRegion(printer, "mask", mask);
  printNamedRegion(printer, "valid", valid);
}

static ParseResult parseMask(OpAsmParser &parser, Region &mask) {
  return parseNamedRegion(parser, "mask", mask);
}

static void printMask(OpAsmPrinter &printer, Operation *, Region &mask) {
  printNamedRegion(printer, "mask", mask);
}

#define GET_OP_CLASSES
#include "attn/Dialect/Attn/IR/AttnOps.cpp.inc"

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

bool AttentionOpInterface::isIndexed() {
  return getSegments(getKeys()).front().list != nullptr;
}

Scalar AttentionOpInterface::countSequences(ScalarBuilder &b) {
  if (Scalar sequences = getView(getKeys()).countSequences(b))
    return sequences;
  return getQueryStarts() ? (b.dim(getQueryStarts(), 0) - 1).max(0)
                          : b.dim(getQuery(), 0) / getTokens();
}

static bool areAlike(IndexedKVOp a, IndexedKVOp b) {
  auto describe = [](IndexedKVOp list) {
    return std::tuple(list.getIndices(), list.getCounts(), list.getGranule(),
                      list.getSkipOutside());
  };
  return a == b || (a && b && describe(a) == describe(b));
}

static LogicalResult verifyPair(Operation *op, ViewOpInterface keys,
                                ViewOpInterface values) {
  KVType k = keys.getViewType(), v = values.getViewType();
  // attn.widen_kv may leave the keys as they are.
  bool areCopies = keys.getMemory().getDefiningOp<memref::AllocOp>() &&
                   isFormat(k.getElementType()) && v.getElementType().isF16();
  if (k.getHeads() != v.getHeads() || k.getPage() != v.getPage() ||
      (k.getElementType() != v.getElementType() && !areCopies))
    return op->emitOpError("keys and values may differ only in dim");
  if (keys->getName() != values->getName() ||
      keys.getSequenceBuffers() != values.getSequenceBuffers())
    return op->emitOpError("keys and values must share their table and "
                           "lengths, or their starts");
  return success();
}

static LogicalResult verifySegment(AttentionOpInterface op, Segment keys,
                                   Segment values) {
  if (failed(verifyPair(op, keys.view, values.view)))
    return failure();
  if (!areAlike(keys.list, values.list))
    return op.emitOpError("keys and values must be indexed alike");
  if (isa<PooledKVOp>(keys.view) &&
      (!keys.list || op.getCausal() || !op.getWindow().empty()))
    return op.emitOpError(
        "a pool must be indexed, and takes neither causal nor a window");
  auto partial = dyn_cast<PartialOp>(*op);
  if (keys.list && (op.getSubset() || (partial && (partial.getPartitionSize() ||
                                                   partial.getSplit()))))
    return op.emitOpError(
        "takes no partition_size, split or 'only' with indexed keys");
  return success();
}

static LogicalResult verifyKeysAndValues(AttentionOpInterface op) {
  SmallVector<Segment, 2> keys = getSegments(op.getKeys()),
                          values = getSegments(op.getValues());
  if (keys.empty() || values.empty())
    return op.emitOpError("keys and values must come straight from a view op");
  if (keys.size() != values.size() ||
      (keys.front().view == values.front().view) !=
          (keys.back().view == values.back().view))
    return op.emitOpError("keys and values must have the same segments, and "
                          "share their memory in all or in none");
  for (auto [k, v] : llvm::zip(keys, values))
    if (failed(verifySegment(op, k, v)))
      return failure();
  return success();
}

static LogicalResult verifyRowResults(Operation *op, int64_t heads, Value lse,
                                      Value keyLse, Value keyMax) {
  return failure(failed(verifyBuffer(op, "lse", lse, {kAny, heads})) ||
                 failed(verifyBuffer(op, "key_lse", keyLse, {kAny, heads})) ||
                 failed(verifyBuffer(op, "key_max", keyMax, {kAny, heads})));
}

/// The query's type; for an FP8 query, the 16-bit one that it meets.
static Type getPrecision(AttentionOpInterface op) {
  Type query = op.getQuery().getType().getElementType();
  if (!isFormat(query))
    return query;
  for (Type other : {op.getOut().getType().getElementType(),
                     op.getKeys().getType().getElementType()})
    if (getBits(other) == 16)
      return other;
  return Float16Type::get(query.getContext());
}

// Warps divide wider values, and MLA's tile is read twice. So those are better
// unpacked once, into shared memory.
bool AttentionOpInterface::packsBlocks() {
  constexpr int64_t kWidestValues = 256;
  auto canPack = [](TypedValue<KVType> operand) {
    FieldAttr blocks = getView(operand).getBlocks();
    return !isa<KVSliceOp, ConcatKVOp>(operand.getDefiningOp()) && blocks &&
           blocks.widensExactlyTo(operand.getType().getElementType());
  };
  return canPack(getKeys()) && canPack(getValues()) &&
         getView(getKeys()) != getView(getValues()) &&
         getValues().getType().getDim() <= kWidestValues;
}

AttentionOpInterface::ProductTypes AttentionOpInterface::getProductTypes() {
  Type half = Float16Type::get(getOperation()->getContext());
  Type wide = getQuery().getType().getElementType();
  for (Type next : {getKeys().getType().getElementType(), half})
    if (isFormat(wide))
      wide = next;
  ViewOpInterface values = getView(getValues());
  // Bytes widen to f16 in half the instructions, and only token scales would
  // need the range of bf16. Values in the keys' tile are widened with them.
  bool prefersF16 = wide.isBF16() && !values.getTokenScales() &&
                    isFormat(values.getViewType().getElementType()) &&
                    values != getView(getKeys());
  if (packsBlocks())
    prefersF16 = values.getBlocks().widensExactlyTo(half);
  return {wide, prefersF16 ? half : wide};
}

static LogicalResult verifyElements(AttentionOpInterface op) {
  Type element = getPrecision(op);
  Type query = op.getQuery().getType().getElementType();
  Type keys = op.getKeys().getType().getElementType();
  Type out = op.getOut().getType().getElementType();
  // Weights are rounded to the operands' type, so a wider result would promise
  // more than it holds. Parts may be wider, to be rounded only once.
  bool outSuits = out == element || (isa<PartialOp>(op) && out.isF32());
  bool keysSuit = isOrWidensTo(keys, element);
  if (query != element && !(outSuits && keysSuit))
    return op.emitOpError("with an FP8 query the output must be f16 or bf16, "
                          "and the keys of that type or of 8 bits");
  if (!keysSuit)
    return op.emitOpError()
           << "the query is " << query << ", but the keys are " << keys;
  if (!outSuits)
    return op.emitOpError() << "the output must be " << element;
  if (element.isF32() && op.getValues().getDefiningOp<KVSliceOp>())
    return op.emitOpError("f32 takes no kv_slice; use f16 or bf16");
  return success();
}

static LogicalResult verifyPrefixes(AttentionOpInterface op) {
  auto paged = dyn_cast<PagedKVOp>(*getView(op.getKeys()));
  if (op.getPrefixes() && (!paged || paged.getOffsets() || op.isIndexed()))
    return op.emitOpError("takes prefixes only with a table that has a row for "
                          "each sequence, and no list of keys");
  OperandRange results = op.getPrefixResults();
  if (!op.getPrefixes() && (op.isForPrefixes() || !results.empty()))
    return op.emitOpError("needs prefixes for 'only prefixes' or 'after'");
  if (auto partial = dyn_cast<PartialOp>(*op);
      op.isForPrefixes() && (!partial || partial.getWholeOut()))
    return op.emitOpError("gives only partial results for prefixes");
  if (results.empty())
    return success();
  int64_t heads = op.getHeads(), dim = op.getValues().getType().getDim();
  auto has = [&](size_t number, ArrayRef<int64_t> shape) {
    return cast<MemRefType>(results[number].getType()).getShape() == shape;
  };
  constexpr int64_t kRows = ShapedType::kDynamic;
  if (results.size() != 3 || !has(0, {kRows, heads, 1, dim}) ||
      !has(1, {kRows, heads, 1}) || !has(2, {kRows, heads, 1}))
    return op.emitOpError(
        "comes after the parts, max and sum of one partition");
  return success();
}

static LogicalResult verifyAttention(AttentionOpInterface op) {
  if (failed(verifyKeysAndValues(op)))
    return failure();
  KVType keys = op.getKeys().getType();
  int64_t heads = op.getHeads();
  if (heads < 1 || heads > kMaxHeads ||
      (!op.getKvHeads() && heads % keys.getHeads() != 0))
    return op.emitOpError() << "the query's head count must be a static "
                            << "multiple of the " << keys.getHeads()
                            << " KV heads, at most " << kMaxHeads;
  if (failed(verifyElements(op)) || failed(verifyPrefixes(op)))
    return failure();
  if (!op.getWindow().empty() && op.getWindow().size() != 2)
    return op.emitOpError("a window has a left and a right bound");

  if (op.getIfIrregular() && !op.getKvHeads())
    return op.emitOpError("is if_irregular, but has no kv_heads");
  if (op.getSubset().has_value() != bool(op.getFewKeys()))
    return op.emitOpError("takes 'only' and its few keys together");
  if (!op.getQueryStarts() &&
      ((op.getSubset() && !op.isForPrefixes()) || op.getLongest()))
    return op.emitOpError("needs starts for 'longest' or 'only'");
  if (op.getQueryStarts() && op.getTokens() != 1 && !op.getSubset())
    return op.emitOpError("takes tokens or starts, not both");

  SmallVector<int64_t> outShape(op.getOut().getType().getRank(), kAny);
  outShape[1] = heads;
  outShape.back() = op.getValues().getType().getDim();
  return failure(failed(verifyRows(op, "the query", op.getQuery(),
                                   {kAny, heads, keys.getDim()})) ||
                 failed(verifyRows(op, "the output", op.getOut(), outShape)) ||
                 failed(verifyRowResults(op, heads, op.getLse(), op.getKeyLse(),
                                         op.getKeyMax())));
}

static LogicalResult verifyScalarRegion(Operation *op, StringRef name,
                                        Region &region, TypeRange arguments,
                                        Type result) {
  if (region.empty())
    return success();
  if (!llvm::equal(region.getArgumentTypes(), arguments))
    return op->emitOpError()
           << "the " << name << " region must take (" << arguments << ")";
  auto yield = dyn_cast<YieldOp>(region.front().getTerminator());
  if (!yield || yield.getValue().getType() != result)
    return op->emitOpError()
           << "the " << name << " region must yield " << result;
  for (Operation &inner : region.front()) {
    if (!isScalarOp(&inner) && !isExpandedOp(inner.getName().getStringRef()) &&
        !isa<YieldOp, memref::LoadOp>(inner))
      return inner.emitOpError()
             << "is not supported in a " << name << " region";
    if (!llvm::all_of(inner.getResultTypes(), isScalarType))
      return inner.emitOpError("must give a scalar: an integer, index, f16, "
                               "bf16 or f32");
    auto load = dyn_cast<memref::LoadOp>(inner);
    if (!load)
      continue;
    if (failed(verifyBuffer(load, "the buffer", load.getMemRef(), {})))
      return failure();
    if (hasEffect<MemoryEffects::Write>(op, load.getMemRef()))
      return load.emitOpError("reads a buffer that the attention op writes");
  }
  return success();
}

static LogicalResult verifyMask(Operation *op, Region &mask) {
  Builder builder(op->getContext());
  return verifyScalarRegion(
      op, "mask", mask,
      SmallVector<Type>(kKeyPosition + 1, builder.getI32Type()),
      builder.getI1Type());
}

static LogicalResult verifyAttentionRegions(AttentionOpInterface op) {
  Builder builder(op.getContext());
  Type f32 = builder.getF32Type(), i32 = builder.getI32Type();
  return failure(
      failed(verifyScalarRegion(op, "score", op.getScore(),
                                {f32, i32, i32, i32, i32}, f32)) ||
      failed(verifyMask(op, op.getMask())) ||
      failed(verifyScalarRegion(op, "valid", op.getValid(), {i32, i32, i32},
                                builder.getI1Type())));
}

static LogicalResult verifyStatistics(Operation *op, int64_t heads, Value lse,
                                      Value max, Value sum) {
  if (lse ? max || sum : !max || !sum)
    return op->emitOpError("needs either lse, or both max and sum");
  return failure(failed(verifyBuffer(op, "lse", lse, {kAny, heads})) ||
                 failed(verifyBuffer(op, "max", max, {kAny, heads})) ||
                 failed(verifyBuffer(op, "sum", sum, {kAny, heads})));
}

LogicalResult DecodeOp::verify() { return verifyAttention(*this); }
LogicalResult ClassifyBlocksOp::verifyRegions() {
  return failure(failed(verifyBuffer(*this, "the states", getStates(), {})) ||
                 failed(verifyMask(*this, getMask())));
}

LogicalResult DecodeOp::verifyRegions() {
  return verifyAttentionRegions(*this);
}

LogicalResult PrefillOp::verify() { return verifyAttention(*this); }
LogicalResult PrefillOp::verifyRegions() {
  return verifyAttentionRegions(*this);
}

MemRefType attn::getPlanType(MLIRContext *context) {
  return MemRefType::get({ShapedType::kDynamic, PlanPrefixesOp::kColumns},
                         IntegerType::get(context, 32));
}

LogicalResult PlanPrefixesOp::verify() {
  if (getStarts() ? getTokens() != 1 : bool(getLongest()))
    return emitOpError("takes either tokens, or starts and perhaps longest");
  return verifyBuffer(*this, "the table", getTable(), {});
}

static LogicalResult verifyCopy(WidenKVOp op, TypedValue<KVType> source,
                                Value wide, Value scales) {
  auto view = source.getDefiningOp<ViewOpInterface>();
  if (!view || isa<PooledKVOp>(view) ||
      (view.getRecordAttr() && !view.getBlocks()))
    return op.emitOpError(
        "needs views of sequences, whose only records are block-scaled");
  if (scales && !view.getTokenScales())
    return op.emitOpError("copies scales only from a view with token_scales");
  int64_t heads = source.getType().getHeads();
  return failure(failed(verifyRows(op, "a copy", wide,
                                   {kAny, heads, source.getType().getDim()})) ||
                 failed(verifyBuffer(op, "its scales", scales, {kAny, heads})));
}

LogicalResult WidenKVOp::verify() {
  return failure(
      failed(verifyCopy(*this, getKeys(), getWideKeys(), getKeyScales())) ||
      failed(
          verifyCopy(*this, getValues(), getWideValues(), getValueScales())) ||
      failed(verifyPair(*this, getView(getKeys()), getView(getValues()))));
}

LogicalResult SplitOp::verify() {
  if (!isa_and_present<PagedKVOp, RaggedKVOp, BatchedKVOp>(
          getView(getKeys()).getOperation()) ||
      bool(getStarts()) != bool(getFewKeys()))
    return emitOpError(
        "needs keys from a view op, and starts and few together");
  if (bool(getPrefixes()) != bool(getShares()))
    return emitOpError("takes prefixes and shares together");
  return success();
}

static LogicalResult verifySplit(Operation *op, Value split) {
  if (split && !split.getDefiningOp<SplitOp>())
    return op->emitOpError("takes its split straight from an attn.split");
  return success();
}

static LogicalResult verifyWholeResults(PartialOp op) {
  if ((op.getSplit() || op.getWholeLse()) && !op.getWholeOut())
    return op.emitOpError("needs 'whole' for 'split' or 'whole_lse'");
  if ((op.getKeyLse() || op.getKeyMax()) && !op.getWholeOut())
    return op.emitOpError("leaves key_lse and key_max to its merge");
  if (op.getSplit() &&
      (op.getPartitionSize() || AttentionOpInterface(op).isRagged()))
    return op.emitOpError(
        "takes a split only for few tokens, and without a partition size");
  ArrayRef<int64_t> parts = op.getOut().getType().getShape();
  return failure(
      failed(verifySplit(op, op.getSplit())) ||
      (op.getWholeOut() && failed(verifyRows(op, "whole", op.getWholeOut(),
                                             {kAny, parts[1], parts[3]}))) ||
      failed(
          verifyBuffer(op, "whole_lse", op.getWholeLse(), {kAny, parts[1]})));
}

LogicalResult PartialOp::verify() {
  return failure(
      failed(verifyAttention(*this)) || failed(verifyWholeResults(*this)) ||
      failed(verifyStatistics(*this, getOut().getType().getDimSize(1), getLse(),
                              getMax(), getSum())));
}
LogicalResult PartialOp::verifyRegions() {
  return verifyAttentionRegions(*this);
}

LogicalResult MergeOp::verify() {
  MemRefType parts = getParts().getType();
  int64_t heads = parts.getDimSize(1), dim = parts.getDimSize(3);
  if (heads < 1 || heads > kMaxHeads || dim < 8 || dim > 576 || dim % 8 != 0)
    return emitOpError()
           << "needs a static head count up to " << kMaxHeads
           << ", and a static dim that is a multiple of 8 up to 576";
  if (getKeyMax() && !getMax())
    return emitOpError("needs max for key_max");
  return failure(
      failed(verifySplit(*this, getSplit())) ||
      failed(verifyRows(*this, "the parts", getParts(), {})) ||
      failed(verifyRows(*this, "the output", getOut(), {kAny, heads, dim})) ||
      failed(
          verifyRowResults(*this, heads, getLse(), getKeyLse(), getKeyMax())) ||
      failed(verifyStatistics(*this, heads, getPartLse(), getMax(), getSum())));
}
