//===- Pipelines.cpp - The order of the passes ----------------------------===//

#include "attn/Pipelines/Pipelines.h"
#include "attn/Conversion/Passes.h"
#include "attn/Dialect/Attn/Transforms/Passes.h"
#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Passes.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::attn;

using PassFactory = std::function<std::unique_ptr<Pass>()>;

namespace {
enum StageFlag : uint8_t { kOptional = 1, kCleanUp = 2 };
} // namespace

static Stage makeStage(StringLiteral name, const PassFactory &create,
                       unsigned flags = 0) {
  return {name, (flags & kOptional) != 0, [=](OpPassManager &pm) {
            std::unique_ptr<Pass> pass = create();
            assert(pass->getArgument() == name &&
                   "a stage is named after its pass");
            OpPassManager &nested =
                pass->getOpName() == attn_tile::KernelOp::getOperationName()
                    ? pm.nest<attn_tile::KernelOp>()
                    : pm;
            nested.addPass(std::move(pass));
            if ((flags & kCleanUp) == 0)
              return;
            nested.addPass(createCanonicalizerPass());
            nested.addPass(createLoopInvariantCodeMotionPass());
            nested.addPass(createCSEPass());
          }};
}

/// What is left in the kernels is upstream's.
static void addLoweringToLLVM(OpPassManager &pm) {
  OpPassManager &kernels = pm.nest<gpu::GPUModuleOp>();
  kernels.addPass(createSCFToControlFlowPass());
  kernels.addPass(createConvertToLLVMPass());
  kernels.addPass(createReconcileUnrealizedCastsPass());
}

SmallVector<Stage> attn::getStages(const SelectScheduleOptions &options) {
  using namespace attn_tile;
  using namespace attn_gpu;
  bool isCpu = Chip::lookup(options.target)->isCpu();
  SmallVector<Stage> stages = {
      makeStage("attn-expand-math", createExpandMath),
      makeStage("attn-narrow-integers", createNarrowIntegers, kOptional),
      makeStage("attn-pack-heads", createPackHeads, kOptional),
      makeStage(
          "attn-share-prefixes",
          [=] { return createSharePrefixes({options.target}); }, kOptional),
      makeStage(
          "attn-separate-short",
          [=] { return createSeparateShort({options.target}); }, kOptional)};
  if (!isCpu)
    stages.push_back(makeStage(
        "attn-widen-once", [=] { return createWidenOnce({options.target}); },
        kOptional));
  stages.append(
      {makeStage("attn-select-schedule",
                 [=] { return createSelectSchedule(options); }),
       makeStage("attn-partition", createPartition),
       makeStage("attn-expand-masks", createExpandMasks),
       makeStage("attn-tile", createAttnToTile, kCleanUp),
       makeStage("attn-speculate-tanh", createSpeculateTanh, kOptional),
       makeStage("attn-fold-scales", createFoldScales, kOptional | kCleanUp),
       makeStage("attn-rotate-loop", createRotateLoop, kOptional | kCleanUp),
       makeStage("attn-expand-softmax", createExpandSoftmax)});
  if (isCpu) {
    stages.push_back(makeStage("convert-attn-tile-to-cpu",
                               [] { return createTileToCPU(); }));
    return stages;
  }
  stages.append(
      {makeStage("attn-make-persistent", createMakePersistent, kOptional),
       makeStage("attn-transpose-loads", createTransposeLoads, kOptional),
       makeStage("attn-assign-layouts", createAssignLayouts),
       makeStage("attn-stage-loads", createStageLoads),
       makeStage("attn-prefetch", createPrefetch, kOptional),
       makeStage("attn-specialize-warps", createSpecializeWarps),
       makeStage("attn-take-turns", createTakeTurns, kOptional),
       makeStage("attn-look-ahead", createLookAhead, kOptional),
       makeStage("attn-pipeline", createPipeline, kOptional),
       makeStage("attn-split-masked-loop", createSplitMaskedLoop, kOptional),
       makeStage("attn-share-scores", createShareScores, kOptional),
       makeStage("attn-allocate-smem", createAllocateSmem),
       makeStage("attn-lower-sync", createLowerSync),
       makeStage("attn-require-alignment", createRequireAlignment),
       makeStage("attn-describe-tensors", createDescribeTensors, kCleanUp),
       makeStage("convert-attn-gpu-to-nvvm", createGPUToNVVM),
       Stage{"convert-to-llvm", /*isOptional=*/false, addLoweringToLLVM}});
  return stages;
}

void attn::registerDialects(DialectRegistry &registry) {
  registry.insert<AttnDialect, attn_gpu::AttnGPUDialect,
                  attn_tile::AttnTileDialect, arith::ArithDialect,
                  cf::ControlFlowDialect, func::FuncDialect, gpu::GPUDialect,
                  LLVM::LLVMDialect, math::MathDialect, memref::MemRefDialect,
                  NVVM::NVVMDialect, scf::SCFDialect, vector::VectorDialect>();
  arith::registerConvertArithToLLVMInterface(registry);
  cf::registerConvertControlFlowToLLVMInterface(registry);
  registerConvertMathToLLVMInterface(registry);
  registerConvertMemRefToLLVMInterface(registry);
  registerConvertNVVMToLLVMInterface(registry);
  ub::registerConvertUBToLLVMInterface(registry);

  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

namespace {
struct LoweringOptions : PassPipelineOptions<LoweringOptions> {
  Option<std::string> target{*this, "target", llvm::cl::init("sm_90a"),
                             llvm::cl::desc("A GPU, such as sm_80")};
  Option<int64_t> smemBudget{
      *this, "smem-budget", llvm::cl::init(-1),
      llvm::cl::desc(
          "Bytes of shared memory for a block; by default the target's")};
};
} // namespace

static void addStages(OpPassManager &pm, const SelectScheduleOptions &options) {
  // The selector reports an unknown target, with a location.
  if (!Chip::lookup(options.target))
    return pm.addPass(createSelectSchedule(options));
  for (const Stage &stage : getStages(options))
    stage.addTo(pm);
}

void attn::registerPasses() {
  registerAttnPasses();
  attn_tile::registerAttnTilePasses();
  attn_gpu::registerAttnGPUPasses();
  registerAttnConversionPasses();
  registerTileToCPU();
  registerAttnPipelinePasses();
  registerCanonicalizer();
  registerCSE();
  registerLoopInvariantCodeMotion();
  registerPass([] { return createSCFToControlFlowPass(); });
  registerPass([] { return createConvertToLLVMPass(); });
  registerPass([] { return createReconcileUnrealizedCastsPass(); });

  PassPipelineRegistration<>(
      "attn-lower-to-cpu",
      "Lower attn programs to LLVM kernels for the CPU and their launches",
      [](OpPassManager &pm) { addStages(pm, {"cpu"}); });
  PassPipelineRegistration<LoweringOptions>(
      "attn-lower-to-nvvm",
      "Lower attn programs to NVVM kernels and their launches",
      [](OpPassManager &pm, const LoweringOptions &options) {
        addStages(pm, {options.target, options.smemBudget});
      });
}
