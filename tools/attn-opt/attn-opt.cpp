//===- attn-opt.cpp - Runs passes on attn programs ------------------------===//

#include "../Tool.h"
#include "attn/Pipelines/Pipelines.h"
#include "attn/Support/Nesting.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Support/ToolUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;
using llvm::MemoryBuffer;

/// What the passes print is far longer than a program.
static constexpr size_t kMaxInputMiB = 128;

/// Measures each of the parts that the parser will see.
static LogicalResult verifyLimits(const MemoryBuffer &input, StringRef marker) {
  if (isBytecode(input))
    return success();
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(MemoryBuffer::getMemBuffer(input), SMLoc());
  auto verify = [&](std::unique_ptr<MemoryBuffer> part,
                    const llvm::MemoryBufferRef &, raw_ostream &) {
    std::optional<attn::NestingError> error =
        attn::findNestingError(part->getBuffer());
    if (!error)
      return success();
    auto [line, column] = source.getLineAndColumn(error->place);
    llvm::errs() << input.getBufferIdentifier() << ':' << line << ':' << column
                 << ": error: " << error->message << '\n';
    return failure();
  };
  return splitAndProcessBuffer(MemoryBuffer::getMemBuffer(input), verify,
                               llvm::nulls(), marker);
}

/// Null after an error.
static std::unique_ptr<MemoryBuffer> readInput(StringRef path,
                                               StringRef marker = "") {
  if (failed(attn::verifyNotOverwritten(path, "the input itself")))
    return nullptr;
  FailureOr<std::string> text = attn::readFile(path, kMaxInputMiB);
  if (failed(text))
    return nullptr;
  std::unique_ptr<MemoryBuffer> input =
      MemoryBuffer::getMemBufferCopy(*text, path == "-" ? "<stdin>" : path);
  return succeeded(verifyLimits(*input, marker)) ? std::move(input) : nullptr;
}

/// MLIR's own driver would read files of any length and depth.
static LogicalResult run(StringRef inputPath, StringRef outputPath,
                         DialectRegistry &registry) {
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return MlirOptMain(llvm::outs(), MemoryBuffer::getMemBuffer(""), registry,
                       config);
  for (StringRef read : {inputPath, config.getIrdlFile()})
    if (attn::wouldOverwrite(config.getReproducerFilename(), read))
      return attn::fail("--mlir-generate-reproducer names the input itself, '" +
                        read + "'");
  if (!config.getIrdlFile().empty() && !readInput(config.getIrdlFile()))
    return failure();
  std::unique_ptr<MemoryBuffer> input =
      readInput(inputPath, config.inputSplitMarker());
  if (!input)
    return failure();
  // An extension runs when the parser loads a dialect, which is after MLIR has
  // installed the handler that this one must precede.
  if (!config.shouldVerifyDiagnostics())
    registry.addExtension(&attn::limitErrors);
  std::string cause;
  std::unique_ptr<llvm::ToolOutputFile> output =
      openOutputFile(outputPath, &cause);
  if (!output)
    return attn::fail(cause);
  if (failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return failure();
  output->keep();
  return success();
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  if (failed(attn::prepareCommandLine("attn-opt", {argv, argv + argc})))
    return EXIT_FAILURE;
  DialectRegistry registry;
  attn::registerDialects(registry);
  attn::registerPasses();
  auto [input, output] =
      registerAndParseCLIOptions(argc, argv, "The attnc optimiser\n", registry);
  return asMainReturnCode(run(input, output, registry));
}
