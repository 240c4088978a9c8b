//===- attn-compile.cpp - Compiles attn programs to bundles ---------------===//

#include "attn/Pipelines/Pipelines.h"
#include "attn/Target/Compiler.h"
#include "attn/Target/KernelCode.h"
#include "mlir/Support/FileUtilities.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
namespace cl = llvm::cl;

namespace {
struct Flags {
  cl::OptionCategory category{"attn-compile options"};
  cl::opt<std::string> input{cl::Positional, cl::desc("<program.mlir>"),
                             cl::cat(category)};
  cl::opt<std::string> output{"o", cl::desc("The bundle to write"),
                              cl::value_desc("file"), cl::cat(category)};
  cl::list<std::string> targets{
      "target", cl::desc("cpu, sm_80, sm_86, sm_89 or sm_90a; may be repeated"),
      cl::CommaSeparated, cl::cat(category)};
  cl::opt<unsigned> smemBudget{
      "smem-budget",
      cl::desc("Shared memory for a block; by default the target's"),
      cl::value_desc("bytes"), cl::cat(category)};
  cl::opt<std::string> ptxas{"ptxas",
                             cl::desc("The assembler, or 'none' for PTX only"),
                             cl::value_desc("path"), cl::cat(category)};

  cl::list<std::string> skipPass{"skip-pass",
                                 cl::desc("Internal: omit an optional pass"),
                                 cl::Hidden, cl::cat(category)};
  cl::opt<std::string> startAfter{
      "start-after", cl::desc("Internal: read the IR after a pass"), cl::Hidden,
      cl::cat(category)};
  cl::opt<std::string> stopAfter{
      "stop-after", cl::desc("Internal: write the IR after a pass"), cl::Hidden,
      cl::cat(category)};
  cl::opt<bool> listPasses{"list-passes",
                           cl::desc("Internal: name the target's passes"),
                           cl::Hidden, cl::cat(category)};
};
} // namespace

static LogicalResult fail(const Twine &message) {
  llvm::WithColor::error(llvm::errs(), "attn-compile") << message << '\n';
  return failure();
}

static std::string choosePtxas(const Flags &flags) {
  std::string ptxas =
      flags.ptxas.empty() ? attn::findPtxas() : flags.ptxas.getValue();
  if (ptxas.empty() && llvm::any_of(flags.targets, [](StringRef target) {
        return target != "cpu";
      }))
    llvm::WithColor::warning(llvm::errs(), "attn-compile")
        << "no ptxas was found, so the bundle carries PTX only, which the "
           "driver "
           "compiles when it is loaded\n";
  return ptxas == "none" ? "" : ptxas;
}

/// The file appears whole, or not at all.
static LogicalResult write(StringRef path,
                           function_ref<void(raw_ostream &)> print) {
  llvm::Error error = llvm::writeToOutput(path, [&](raw_ostream &stream) {
    print(stream);
    return llvm::Error::success();
  });
  return error ? fail("cannot write " + llvm::toString(std::move(error)))
               : success();
}

static LogicalResult listPasses(const Flags &flags) {
  std::string target = flags.targets.empty() ? "sm_90a" : flags.targets.front();
  if (!attn::Chip::lookup(target))
    return fail("unknown target '" + target + "'");
  for (const attn::Stage &stage : attn::getStages({target}))
    llvm::outs() << stage.name << '\n';
  return success();
}

static LogicalResult compile(const Flags &flags) {
  if (flags.input.empty() || flags.output.empty() || flags.targets.empty())
    return fail("give a program, -o and at least one --target; see --help");
  llvm::SetVector<StringRef> targets(llvm::from_range, flags.targets);
  if (targets.size() > 1 &&
      !(flags.startAfter.empty() && flags.stopAfter.empty()))
    return fail("--start-after and --stop-after take one target");
  attn::CompileOptions options{{targets.begin(), targets.end()},
                               flags.smemBudget.getNumOccurrences() != 0
                                   ? int64_t(flags.smemBudget)
                                   : -1,
                               choosePtxas(flags),
                               {flags.skipPass.begin(), flags.skipPass.end()},
                               flags.startAfter,
                               flags.stopAfter};

  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(flags.input, &error);
  if (!file)
    return fail(error);
  // Editors on Windows may begin a file with a byte-order mark.
  StringRef text = file->getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(text, flags.input),
                            SMLoc());

  DialectRegistry registry;
  attn::registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  SourceMgrDiagnosticHandler diagnostics(source, &context);
  OwningOpRef<ModuleOp> module = attn::parseProgram(source, context);
  if (!module)
    return failure();

  if (!options.stopAfter.empty()) {
    if (failed(attn::lowerProgram(*module, targets.front(), options)))
      return failure();
    return write(flags.output,
                 [&](raw_ostream &stream) { module->print(stream); });
  }
  // Linking code for the CPU resets every flag.
  std::string output = flags.output;
  FailureOr<std::vector<uint8_t>> bundle =
      attn::compileBundle(*module, text, options);
  if (failed(bundle))
    return failure();
  return write(output, [&](raw_ostream &stream) {
    stream << llvm::toStringRef(*bundle);
  });
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  // LLVM's back end has options of these names, for its own passes.
  for (StringRef name : {"start-after", "stop-after"})
    if (cl::Option *taken = cl::getRegisteredOptions().lookup(name))
      taken->removeArgument();
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(argc, argv,
                              "Compiles an attn program to a bundle\n");
  return failed(flags.listPasses ? listPasses(flags) : compile(flags)) ? 1 : 0;
}
