//===- KernelBuilder.cpp - Builds a kernel and its launch -----------------===//

#include "KernelBuilder.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::attn;

/// The function's name and the op's, in letters that PTX allows.
static std::string nameKernel(func::FuncOp function, Operation *op,
                              StringRef job) {
  std::string stem = ("attn_" + function.getName()).str();
  std::ranges::replace_if(stem, [](char c) { return !llvm::isAlnum(c); }, '_');
  if (!job.empty())
    stem += "_" + job.str();
  else if (!isa<DecodeOp, PrefillOp>(op))
    stem += "_" + op->getName().stripDialect().str();
  std::string name = stem;
  for (int repeat = 1;
       SymbolTable::lookupSymbolIn(function->getParentOp(), name); ++repeat)
    name = stem + "_" + std::to_string(repeat);
  return name;
}

KernelBuilder::KernelBuilder(Operation *op, ScheduleAttr schedule,
                             StringRef job)
    : host(op), device(op) {
  auto function = op->getParentOfType<func::FuncOp>();
  device.setInsertionPoint(function);
  kernel = attn_tile::KernelOp::create(device, nameKernel(function, op, job),
                                       device.getFunctionType({}, {}), schedule,
                                       /*smem_bytes=*/IntegerAttr(),
                                       /*arg_attrs=*/ArrayAttr(),
                                       /*res_attrs=*/ArrayAttr());
  device.setInsertionPointToStart(kernel.addEntryBlock());
  work = attn_tile::ForWorkOp::create(device, device.i32(0));
  attn_tile::YieldOp::create(device);
  device.setInsertionPointToStart(work.getBody());
}

Scalar KernelBuilder::addRounds() {
  return device.wrap(
      work.getBody()->addArgument(device.getI32Type(), device.getLoc()));
}

void KernelBuilder::repeatIf(function_ref<Value()> again) {
  OpBuilder::InsertionGuard guard(device);
  Operation *yield = work.getBody()->getTerminator();
  device.setInsertionPoint(yield);
  yield->setOperands(again());
}

void KernelBuilder::require(Value condition, const Twine &message,
                            ValueRange details) {
  attn_tile::RequireOp::create(host, condition, host.getStringAttr(message),
                               details);
}

void KernelBuilder::requireExtent(Value buffer, int64_t dimension,
                                  Value expected, const Twine &reason) {
  if (!buffer)
    return;
  Scalar extent = host.dim(buffer, dimension);
  require(extent.equals(expected),
          "dimension " + Twine(dimension) + " of '" + describeBuffer(buffer) +
              "' must be {0} (" + reason + "), but is {1}",
          {expected, extent});
}

void KernelBuilder::raiseAlarmIf(Value condition, AlarmCause cause) {
  Value alarm =
      attn_tile::AlarmOp::create(host, MemRefType::get({1}, host.getI32Type()));
  device.when(condition, [&] {
    Value code = device.i32(static_cast<int64_t>(cause));
    device.storeScalar(code, alarm, device.i32(0));
  });
}

static SetVector<Value> findCaptures(Region &body) {
  SetVector<Value> captures;
  body.walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (!body.isAncestor(operand.getParentRegion()))
        captures.insert(operand);
  });
  return captures;
}

/// The host computes with shapes alone, so the kernel takes over any other
/// scalar arithmetic.
static bool isComputedOnDevice(Value value) {
  Operation *op = value.getDefiningOp();
  return op && op->getNumResults() == 1 &&
         isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         llvm::none_of(op->getOperandTypes(),
                       llvm::IsaPred<IndexType, MemRefType>);
}

attn_tile::LaunchOp KernelBuilder::launch(Scalar items, Value unless) {
  Value count = items.toI32();
  if (unless) {
    enterPrologue();
    count = device.fetch(unless, device.i32(0)).equals(0).select(count, 0);
  }
  work.getCountMutable().assign(count);
  attn_tile::eraseDeadOps(kernel);

  Region &body = kernel.getBodyRegion();
  SetVector<Value> captures = findCaptures(body);
  for (; llvm::any_of(captures, isComputedOnDevice);
       captures = findCaptures(body))
    for (Value capture :
         llvm::make_filter_range(captures, isComputedOnDevice)) {
      device.setInsertionPointToStart(&body.front());
      Operation *clone = device.clone(*capture.getDefiningOp());
      replaceAllUsesInRegionWith(capture, clone->getResult(0), body);
    }

  DenseSet<Value> written;
  kernel.walk(
      [&](attn_tile::StoreOp store) { written.insert(store.getMemref()); });
  SmallVector<Value> ins, outs;
  for (Value capture : captures)
    (written.contains(capture) ? outs : ins).push_back(capture);
  for (Value capture : llvm::concat<Value>(ins, outs)) {
    unsigned number = kernel.getNumArguments();
    NamedAttrList attributes;
    if (isa<MemRefType>(capture.getType()))
      attributes.set(AttnDialect::NameAttrHelper::getNameStr(),
                     device.getStringAttr(describeBuffer(capture)));
    if (isUnaligned(capture))
      attributes.set(AttnDialect::UnalignedAttrHelper::getNameStr(),
                     device.getUnitAttr());
    (void)kernel.insertArgument(number, capture.getType(),
                                attributes.getDictionary(device.getContext()),
                                capture.getLoc());
    replaceAllUsesInRegionWith(capture, kernel.getArgument(number), body);
  }
  return attn_tile::LaunchOp::create(host, SymbolRefAttr::get(kernel), items,
                                     ins, outs);
}

Value attn::allocateWorkspace(ScalarBuilder &host, MemRefType type,
                              ValueRange extents, const Twine &name) {
  auto buffer = memref::AllocOp::create(host, type, extents);
  buffer->setAttr(AttnDialect::NameAttrHelper::getNameStr(),
                  host.getStringAttr(name));
  return buffer;
}

Span attn::clampSpan(Scalar first, Scalar end, Scalar limit) {
  Scalar safeFirst = first.clamp(0, limit);
  Scalar safeEnd = end.clamp(safeFirst, limit);
  Scalar isValid = safeFirst.equals(first);
  return {safeFirst, safeEnd - safeFirst, isValid & safeEnd.equals(end)};
}

Span attn::fetchSpan(KernelBuilder &kernel, Value starts, Scalar rows,
                     Scalar number) {
  TileBuilder &b = kernel.device;
  Scalar limit = kernel.pass(rows);
  Scalar first = b.fetch(starts, number), end = b.fetch(starts, number + 1);
  return clampSpan(first, end, limit);
}

Scalar attn::findLast(ScalarBuilder &b, Scalar count,
                      function_ref<Scalar(Scalar)> holds) {
  auto isWide = [](ArrayRef<Scalar> range) { return range[1] - range[0] > 1; };
  auto halve = [&](ArrayRef<Scalar> range) {
    Scalar low = range[0], high = range[1], middle = (low + high) / 2;
    Scalar reached = holds(middle);
    return SmallVector<Value>{reached.select(middle, low),
                              reached.select(high, middle)};
  };
  return b.iterate({b.i32(0), count}, isWide, halve).front();
}

void attn::mergeEqualArguments(ModuleOp module) {
  IRRewriter rewriter(module);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, module);
  for (auto &[kernel, launches] : attn_tile::getLaunches(module)) {
    if (launches.size() > 1)
      continue;
    attn_tile::LaunchOp launch = launches.front();
    for (size_t number : llvm::reverse(llvm::seq(launch.getIns().size()))) {
      OperandRange ins = launch.getIns();
      size_t first = llvm::find(ins, ins[number]) - ins.begin();
      if (first == number)
        continue;
      kernel.getArgument(number).replaceAllUsesWith(kernel.getArgument(first));
      (void)kernel.eraseArgument(number);
      launch.getInsMutable().erase(number);
    }
  }
}
