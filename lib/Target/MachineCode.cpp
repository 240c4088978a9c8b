//===- MachineCode.cpp - From the LLVM dialect through a back end ---------===//

#include "attn/Target/KernelCode.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;
using namespace mlir::attn;

static std::unique_ptr<llvm::TargetMachine> createMachine(const Chip &chip) {
  [[maybe_unused]] static const bool isInitialized = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    return true;
  }();
  auto create = [](const llvm::Triple &triple, StringRef cpu,
                   StringRef features) {
    std::string error;
    return std::unique_ptr<llvm::TargetMachine>(
        llvm::TargetRegistry::lookupTarget(triple, error)
            ->createTargetMachine(triple, cpu, features, {},
                                  llvm::Reloc::PIC_));
  };
  if (chip.isCpu())
    return create(llvm::Triple("x86_64-unknown-linux-gnu"), "x86-64-v3", "");
  // Shared addresses have 32 bits, and only this option tells the back end. It
  // is set each time, because linking a kernel for the CPU resets it.
  llvm::cl::getRegisteredOptions()["nvptx-short-ptr"]->addOccurrence(0, "",
                                                                     "true");
  return create(llvm::Triple("nvptx64-nvidia-cuda"), chip.name,
                "+ptx" + std::to_string(chip.ptxVersion));
}

/// LLVM's C API sets up the analyses that its C++ one leaves to the caller.
static llvm::Error optimize(llvm::Module &module, llvm::TargetMachine &machine,
                            StringRef passes) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error =
      LLVMRunPasses(llvm::wrap(&module), passes.str().c_str(),
                    reinterpret_cast<LLVMTargetMachineRef>(&machine), options);
  LLVMDisposePassBuilderOptions(options);
  return llvm::unwrap(error);
}

FailureOr<std::string> mlir::attn::emitMachineCode(LLVM::LLVMFuncOp kernel,
                                                   const Chip &chip,
                                                   StringRef passes) {
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(chip);
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      translateModuleToLLVMIR(kernel->getParentOp(), context, kernel.getName());
  if (!module)
    return failure();
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  if (llvm::Error error = optimize(*module, *machine, passes))
    return emitError(kernel.getLoc(), llvm::toString(std::move(error)));

  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager backEnd;
  if (machine->addPassesToEmitFile(backEnd, stream, nullptr,
                                   chip.isCpu()
                                       ? llvm::CodeGenFileType::ObjectFile
                                       : llvm::CodeGenFileType::AssemblyFile))
    return emitError(kernel.getLoc(),
                     "this LLVM cannot emit code for the target");
  backEnd.run(*module);
  return std::string(code);
}
