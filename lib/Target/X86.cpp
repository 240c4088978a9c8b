//===- X86.cpp - A kernel as a shared object for x86-64-v3 ----------------===//

#include "attn/Support/Files.h"
#include "attn/Target/KernelCode.h"
#include "lld/Common/Driver.h"
#include "llvm/Object/ObjectFile.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace mlir;
using namespace mlir::attn;

/// The code is vectorised and blocked already, so it only needs tidying, which
/// takes a fraction of the time of `default<O2>`.
static constexpr StringLiteral kPasses =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),instsimplify,simplifycfg)";

/// A kernel must load into any process, so it may call only what all have.
static llvm::Error verifySelfContained(StringRef object) {
  auto file = llvm::object::ObjectFile::createObjectFile({object, "kernel"});
  if (!file)
    return file.takeError();
  for (const llvm::object::SymbolRef &symbol : (*file)->symbols()) {
    StringRef name = llvm::cantFail(symbol.getName());
    if ((llvm::cantFail(symbol.getFlags()) & symbol.SF_Undefined) != 0 &&
        name != "memcpy" && name != "memset")
      return llvm::createStringError("it would need the library function '" +
                                     name + "'");
  }
  return llvm::Error::success();
}

/// lld reads and writes only files.
static llvm::Error linkShared(StringRef object, std::vector<uint8_t> &library) {
  if (llvm::Error error = verifySelfContained(object))
    return error;
  TemporaryFile input, output;
  if (llvm::Error error = input.create(object))
    return error;
  if (llvm::Error error = output.create())
    return error;

  static std::mutex linkerState;
  std::scoped_lock lock(linkerState);
  std::string messages;
  llvm::raw_string_ostream log(messages);
  lld::Result result =
      lld::lldMain({"ld.lld", "--shared", "--strip-all", "--threads=1",
                    input.getPath().c_str(), "-o", output.getPath().c_str()},
                   log, log, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0)
    return llvm::createStringError(messages);
  llvm::append_range(library, output.read());
  return llvm::Error::success();
}

LogicalResult mlir::attn::compileForCpu(LLVM::LLVMFuncOp kernel,
                                        const Chip &chip,
                                        ::attn::bundle::KernelT &code) {
  FailureOr<std::string> object = emitMachineCode(kernel, chip, kPasses);
  if (failed(object))
    return failure();
  if (llvm::Error error = linkShared(*object, code.binary))
    return emitError(kernel.getLoc(), "cannot link the kernel for the CPU: ")
           << llvm::toString(std::move(error));
  return success();
}
