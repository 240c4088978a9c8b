//===- KernelFrame.cpp - A kernel's parameters and shared memory ----------===//

#include "KernelFrame.h"
#include "Instructions.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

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
  ScalarBuilder b(kernel);
  b.setInsertionPointToStart(kernel.getBody());
  kernel.getBody()->addArgument(LLVM::LLVMPointerType::get(b.getContext()),
                                b.getLoc());
  warp = ptx::shuffleFrom(b, ptx::getThread(b) / kWarpSize, b.i32(0));
  readParameters();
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
  Value shared = LLVM::AddressOfOp::create(
      b, LLVM::LLVMPointerType::get(b.getContext(), kSharedSpace), kSharedName);
  sharedBase = LLVM::PtrToIntOp::create(b, b.getI32Type(), shared);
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
  return elements * llvm::divideCeil(type.getElementTypeBitWidth(), 8);
}

/// The blocks that must share a processor's registers. ptxas is not held to
/// fewer than 128 a thread, with which few kernels would do.
static int32_t countSharingBlocks(ScheduleAttr schedule) {
  constexpr int64_t kRegisters = 1 << 16, kFewest = 128;
  int64_t most = kRegisters / (kFewest * schedule.getThreads());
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
  function->setAttr(
      NVVM::NVVMDialect::getMinctasmAttrName(),
      b.getI32IntegerAttr(countSharingBlocks(kernel.getSchedule())));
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
