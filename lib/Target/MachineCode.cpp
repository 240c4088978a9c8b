//===- MachineCode.cpp - From the LLVM dialect through a back end ---------===//

#include "attn/Target/KernelCode.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

static llvm::Error optimize(llvm::Module &module, llvm::TargetMachine &machine,
                            StringRef passes) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  llvm::ModulePassManager pipeline;
  if (llvm::Error error = builder.parsePassPipeline(pipeline, passes))
    return error;
  pipeline.run(module, modules);
  return llvm::Error::success();
}

FailureOr<std::string> attn::emitMachineCode(LLVM::LLVMFuncOp kernel,
                                             llvm::TargetMachine &machine,
                                             StringRef passes, bool asObject) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      translateModuleToLLVMIR(kernel->getParentOp(), context, kernel.getName());
  if (!module)
    return failure();
  module->setTargetTriple(machine.getTargetTriple());
  module->setDataLayout(machine.createDataLayout());
  if (llvm::Error error = optimize(*module, machine, passes))
    return emitError(kernel.getLoc(), llvm::toString(std::move(error)));

  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager backEnd;
  if (machine.addPassesToEmitFile(backEnd, stream, nullptr,
                                  asObject
                                      ? llvm::CodeGenFileType::ObjectFile
                                      : llvm::CodeGenFileType::AssemblyFile))
    return emitError(kernel.getLoc(),
                     "this LLVM cannot emit code for the target");
  backEnd.run(*module);
  return std::string(code);
}
