//===- TileToCPU.cpp - Replace kernels by functions for the CPU -----------===//

#include "KernelEmitter.h"
#include "attn/Conversion/ParameterBlock.h"
#include "attn/Conversion/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::attn {
#define GEN_PASS_DEF_TILETOCPU
#include "attn/Conversion/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

static void expandScan(attn_tile::ScanOp scan) {
  ScalarBuilder b(scan);
  Value zero = b.i32(0), count = b.wrap(scan.getCount()).min(scan.kMaxCount);
  auto add = [&](Scalar index, ValueRange old) -> SmallVector<Value> {
    Scalar total = b.wrap(scan.buildWeight(b, index)) + old[2];
    Scalar fits = scan.getLimit() ? total <= scan.getLimit() : b.i1(true);
    return {fits.select(index + 1, old[0]), fits.select(total, old[1]), total};
  };
  scan.replaceAllUsesWith(
      b.forRange(zero, count, b.i32(1), {zero, zero, zero}, add).drop_back());
  scan.erase();
}

/// Spells out what LLVM would leave to the C library, or has no op for.
static LogicalResult expandMath(ModuleOp module) {
  RewritePatternSet patterns(module.getContext());
  populateMathPolynomialApproximationPatterns(patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  return applyPatternsGreedily(module, std::move(patterns));
}

static LogicalResult convertToLLVM(ModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  return applyFullConversion(module, target, std::move(patterns));
}

namespace {
struct TileToCPU : attn::impl::TileToCPUBase<TileToCPU> {
  using Base::Base;

  void runOnOperation() override {
    for (auto kernel : llvm::make_early_inc_range(
             getOperation().getOps<attn_tile::KernelOp>()))
      if (failed(convert(kernel)))
        return signalPassFailure();
  }

private:
  LogicalResult convert(attn_tile::KernelOp kernel) {
    if (failed(verifyParameters(kernel)))
      return failure();
    attn_tile::expandMasks(kernel);
    kernel.walk(expandScan);
    // Launches do not overlap on the CPU.
    kernel.walk([](attn_tile::JoinOp join) { join.erase(); });
    ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
    StringAttr name = kernel.getSymNameAttr();
    auto module = ModuleOp::create(b, name.getValue());
    b.setInsertionPointToStart(module.getBody());
    Type pointer = b.getType<LLVM::LLVMPointerType>();
    auto function = LLVM::LLVMFuncOp::create(
        b, name.getValue(),
        LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(),
                                    {pointer, b.getI32Type(), pointer}));
    function.setNoUnwind(true);

    FailureOr<int64_t> scratchBytes = cpu::emitKernel(kernel, function);
    if (failed(scratchBytes))
      return failure();
    function->setAttr(kScheduleAttrName, kernel.getSchedule());
    function->setAttr(kSmemBytesAttrName, b.getI64IntegerAttr(*scratchBytes));
    kernel.erase();

    auto unqualified = FlatSymbolRefAttr::get(name);
    getOperation().walk([&](attn_tile::LaunchOp launch) {
      if (launch.getKernel() == unqualified)
        launch.setKernelAttr(SymbolRefAttr::get(name, unqualified));
    });
    if (failed(expandMath(module)))
      return failure();
    return keepVectors ? success() : convertToLLVM(module);
  }
};
} // namespace
