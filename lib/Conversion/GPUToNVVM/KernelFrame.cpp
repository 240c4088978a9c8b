//===- KernelFrame.cpp - A kernel's parameters, threads and memory --------===//

#include "KernelFrame.h"
#include "Instructions.h"
#include "attn/Dialect/GPU/IR/GPU.h"
#include "attn/Dialect/GPU/Transforms/SharedMemory.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::attn;
using Kind = ParameterBlock::Kind;

static constexpr StringLiteral kSharedName = "smem";
static constexpr unsigned kSharedSpace = 3;
/// The period of the widest swizzle.
static constexpr uint64_t kSharedAlignment = 1024;
/// A line of the constant cache.
static constexpr int64_t kParameterAlignment = 64;

static Value getParameterAddress(ScalarBuilder &b, attn_tile::KernelOp kernel,
                                 int64_t offset) {
  Value block = kernel.getArguments().back();
  return LLVM::GEPOp::create(b, block.getType(), b.getI8Type(), block,
                             LLVM::GEPArg(static_cast<int32_t>(offset)));
}

KernelFrame::KernelFrame(attn_tile::KernelOp kernel, const Chip &chip)
    : kernel(kernel), chip(chip), schedule(kernel.getSchedule()),
      parameters(kernel.getArgumentTypes()) {
  kernel.walk([&](attn_gpu::CopyOp copy) {
    hasRecords |= copy.getRecord() && !copy.getBuffer().getType().getPacking();
  });
  kernel.walk([&](attn_gpu::WidenOp widen) {
    hasBlocks |= bool(widen.getFrom().getType().getPacking());
  });
  ScalarBuilder b(kernel);
  b.setInsertionPointToStart(kernel.getBody());
  kernel.getBody()->addArgument(LLVM::LLVMPointerType::get(b.getContext()),
                                b.getLoc());
  Value shared = LLVM::AddressOfOp::create(
      b, LLVM::LLVMPointerType::get(b.getContext(), kSharedSpace), kSharedName);
  if (int64_t items = schedule.getItems(); items > 1) {
    Scalar own = ptx::getThread(b) / (schedule.getThreads() / items);
    part = own = ptx::shuffleFrom(b, own, b.i32(0));
    int64_t bytes =
        attn_gpu::getBytesPerItem(kernel.getSmemBytesAttr().getInt(), items);
    shared = LLVM::GEPOp::create(b, shared.getType(), b.getI8Type(), shared,
                                 ValueRange(own * bytes));
  }
  sharedBase = LLVM::PtrToIntOp::create(b, b.getI32Type(), shared);
  warp = buildWarp(b);
  readParameters();
}

Scalar KernelFrame::getThread(ScalarBuilder &b) const {
  Scalar thread = ptx::getThread(b);
  return part ? thread % (schedule.getThreads() / schedule.getItems()) : thread;
}

Scalar KernelFrame::buildWarp(ScalarBuilder &b) const {
  return ptx::shuffleFrom(b, getThread(b) / kWarpSize, b.i32(0));
}

Scalar KernelFrame::getBlock(ScalarBuilder &b) const {
  Scalar block = b.wrap(NVVM::BlockIdXOp::create(b, b.getI32Type()));
  return part ? block * schedule.getItems() + part
              : block / schedule.getCluster();
}

Scalar KernelFrame::getBlockInCluster(ScalarBuilder &b) const {
  return b.wrap(NVVM::BlockIdXOp::create(b, b.getI32Type())) %
         schedule.getCluster();
}

void KernelFrame::lowerIds() const {
  kernel->walk([&](Operation *op) {
    ScalarBuilder b(op);
    Scalar id =
        TypeSwitch<Operation *, Scalar>(op)
            .Case([&](gpu::BlockIdOp) { return getBlock(b); })
            .Case([&](gpu::ClusterBlockIdOp) { return getBlockInCluster(b); })
            .Case([&](gpu::SubgroupIdOp) { return buildWarp(b); })
            .Case([&](gpu::GridDimOp) {
              return b.wrap(NVVM::GridDimXOp::create(b, b.getI32Type())) *
                     schedule.getItems();
            })
            .Default(Scalar());
    if (!id)
      return;
    op->replaceAllUsesWith(ValueRange(id.to(b.getIndexType())));
    op->erase();
  });
}

void KernelFrame::readParameters() {
  ScalarBuilder b(kernel);
  b.setInsertionPointToStart(kernel.getBody());
  for (const ParameterBlock::Field &field : parameters.getFields()) {
    Value argument = kernel.getArgument(field.argument);
    bool isPlain = field.kind == Kind::Scalar && !argument.getType().isIndex();
    Value at = getParameterAddress(b, kernel, field.offset);
    if (field.kind == Kind::TensorMap) {
      fields[field.offset] = LLVM::PtrToIntOp::create(b, b.getI64Type(), at);
      continue;
    }
    Value value = LLVM::LoadOp::create(
        b, isPlain ? argument.getType() : b.getI64Type(), at, field.bytes);
    fields[field.offset] = value;
    if (field.kind == Kind::Scalar)
      argument.replaceAllUsesWith(b.wrap(value).to(argument.getType()));
  }
}

void KernelFrame::warmParameters() {
  ScalarBuilder b(kernel);
  b.setInsertionPointToStart(kernel.getBody());
  Scalar digest = b.i32(0);
  for (int64_t offset = 0; offset + 4 <= parameters.getBytes();
       offset += kParameterAlignment)
    digest =
        digest ^ LLVM::LoadOp::create(b, b.getI32Type(),
                                      getParameterAddress(b, kernel, offset), 4)
                     .getResult();
  // ptxas drops a read without a use, and this is one without consequences.
  ptx::prefetch(b, digest.zeroExtend(), digest.equals(1));
}

Value KernelFrame::getField(Value buffer, Kind kind, unsigned dimension) const {
  return fields.at(parameters.getOffset(
      cast<BlockArgument>(buffer).getArgNumber(), kind, dimension));
}

Scalar KernelFrame::getAddress(ScalarBuilder &b, Value buffer) const {
  return b.wrap(getField(buffer, Kind::Address, 0));
}

Scalar KernelFrame::getSize(ScalarBuilder &b, Value buffer,
                            unsigned dimension) const {
  int64_t size = cast<MemRefType>(buffer.getType()).getDimSize(dimension);
  return ShapedType::isStatic(size)
             ? b.i64(size)
             : b.wrap(getField(buffer, Kind::Size, dimension));
}

Scalar KernelFrame::getStride(ScalarBuilder &b, Value buffer,
                              unsigned dimension) const {
  auto type = cast<MemRefType>(buffer.getType());
  int64_t stride = type.getStridesAndOffset().first[dimension];
  Scalar elements = ShapedType::isStatic(stride)
                        ? b.i64(stride)
                        : b.wrap(getField(buffer, Kind::Stride, dimension));
  return countBytes(elements, type.getElementType());
}

/// The blocks that must share an SM's registers. ptxas is not held to
/// fewer than 128 a thread, with which few kernels would do.
static int32_t countSharingBlocks(ScheduleAttr schedule, const Chip &chip) {
  constexpr int64_t kFewest = 128;
  int64_t most = chip.registersPerSm / (kFewest * schedule.getThreads());
  return static_cast<int32_t>(
      std::max<int64_t>(std::min(schedule.getOccupancy(), most), 1));
}

gpu::GPUModuleOp KernelFrame::finish() {
  ScalarBuilder b(kernel);
  auto module = gpu::GPUModuleOp::create(b, kernel.getName());
  b.setInsertionPointToStart(module.getBody());
  LLVM::GlobalOp::create(b, LLVM::LLVMArrayType::get(b.getI8Type(), 0),
                         /*isConstant=*/false, LLVM::Linkage::External,
                         kSharedName, Attribute(), kSharedAlignment,
                         kSharedSpace);

  auto type =
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                  LLVM::LLVMPointerType::get(b.getContext()));
  auto function = LLVM::LLVMFuncOp::create(b, kernel.getName(), type);
  function.setArgAttr(0, LLVM::LLVMDialect::getByValAttrName(),
                      TypeAttr::get(LLVM::LLVMArrayType::get(
                          b.getI8Type(), parameters.getBytes())));
  function.setArgAttr(0, LLVM::LLVMDialect::getAlignAttrName(),
                      b.getI64IntegerAttr(kParameterAlignment));
  function.setArgAttr(0, NVVM::NVVMDialect::getGridConstantAttrName(),
                      b.getUnitAttr());
  auto threads = static_cast<int32_t>(kernel.getSchedule().getThreads());
  function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(),
                    b.getUnitAttr());
  function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                    b.getDenseI32ArrayAttr({threads, 1, 1}));
  function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                    b.getI32IntegerAttr(countSharingBlocks(schedule, chip)));
  if (auto blocks = static_cast<int32_t>(schedule.getCluster()); blocks > 1)
    function->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(),
                      b.getDenseI32ArrayAttr({blocks, 1, 1}));
  function->setAttr(kScheduleAttrName, kernel.getSchedule());
  function->setAttr(kSmemBytesAttrName, kernel.getSmemBytesAttr());

  Block *body = kernel.getBody();
  body->eraseArguments(0, body->getNumArguments() - 1);
  body->getTerminator()->erase();
  b.setInsertionPointToEnd(body);
  LLVM::ReturnOp::create(b, ValueRange());
  function.getBody().takeBody(kernel.getBodyRegion());
  kernel.erase();
  return module;
}

void attn::keepRolled(scf::ForOp loop) {
  MLIRContext *context = loop.getContext();
  auto never = LLVM::LoopUnrollAttr::get(
      context, /*disable=*/BoolAttr::get(context, true), {}, {}, {}, {}, {},
      {});
  loop->setAttr("loop_annotation", LLVM::LoopAnnotationAttr::get(
                                       context, {}, {}, {}, never, {}, {}, {},
                                       {}, {}, {}, {}, {}, {}, {}, {}));
}

Scalar ThreadBuilder::enterRolledLoop(int64_t end, int64_t step) {
  Value zero = i32(0), limit = i32(end);
  auto loop = scf::ForOp::create(*this, zero, limit, i32(step));
  keepRolled(loop);
  setInsertionPointToStart(loop.getBody());
  return wrap(loop.getInductionVar());
}
