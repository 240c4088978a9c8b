//===- attn-compile.cpp - Compiles attn programs to bundles ---------------===//

#include "../Tool.h"
#include "attn/Model/Program.h"
#include "attn/Pipelines/Pipelines.h"
#include "attn/Support/Diagnostics.h"
#include "attn/Target/Compiler.h"
#include "attn/Target/Program.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Support/Timing.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Signals.h"

#include <list>

#include <sysexits.h>

using namespace mlir;
using namespace mlir::attn;
namespace cl = llvm::cl;

namespace {
struct Flags {
  cl::OptionCategory category{"attn-compile options"};
  cl::cat cat{category};

  cl::opt<std::string> input{cl::Positional, cl::desc("<program.mlir>"), cat};
  cl::opt<std::string> output{"o", cl::desc("The bundle to write"),
                              cl::value_desc("file"), cat};
  std::string targetHelp =
      llvm::join(
          llvm::map_range(Chip::all(), [](auto &chip) { return chip.name; }),
          ", ") +
      "; may be repeated";
  cl::list<std::string> targets{"target", cl::desc(targetHelp),
                                cl::CommaSeparated, cat};
  cl::opt<unsigned> smemBudget{
      "smem-budget",
      cl::desc("Shared memory for a block; by default the target's"),
      cl::value_desc("bytes"), cat};
  cl::opt<std::string> ptxas{"ptxas",
                             cl::desc("The assembler, or 'none' for PTX only"),
                             cl::value_desc("path"), cat};

  cl::opt<std::string> tuning{
      "tuning",
      cl::desc("A tuning table, or 'none' to ignore the built-in one"),
      cl::value_desc("file"), cat};
  cl::opt<bool> listSchedules{
      "list-schedules",
      cl::desc("Print the schedules that fit, as a tuning table"), cat};
  cl::opt<std::string> stopAfter{
      "stop-after", cl::desc("Write the IR after a pass instead of a bundle"),
      cl::value_desc("pass"), cat};

  cl::opt<std::string> model{
      "model", cl::desc("Compile all that a Hugging Face model needs"),
      cl::value_desc("config.json"), cat};
  cl::opt<std::string> dtype{
      "dtype", cl::desc("float16, bfloat16 or float32; by default the model's"),
      cl::value_desc("type"), cat};
  cl::opt<std::string> cacheDtype{
      "kv-cache-dtype",
      cl::desc("fp8_e4m3, fp8_e5m2, int8, nvfp4, mxfp4, mxfp8, fp8_ds_mla, "
               "nvfp4_ds_mla or none; by default as the model declares"),
      cl::value_desc("type"), cat};
  cl::opt<unsigned> pageSize{
      "page-size", cl::desc("Tokens in a page of the model's cache"), cat};
  cl::opt<unsigned> tensorParallel{
      "tensor-parallel", cl::desc("Devices that share the model's heads"),
      cl::init(1), cat};
  cl::opt<bool> printProgram{
      "print-program",
      cl::desc("Print the model's program instead of compiling it"), cat};

  cl::list<std::string> skipPass{"skip-pass",
                                 cl::desc("Internal: omit an optional pass"),
                                 cl::Hidden, cat};
  cl::opt<std::string> startAfter{
      "start-after", cl::desc("Internal: read the IR after a pass"), cl::Hidden,
      cat};
  cl::opt<bool> listPasses{"list-passes",
                           cl::desc("Internal: name the target's passes"),
                           cl::Hidden, cat};
};
} // namespace

static std::string choosePtxas(const Flags &flags) {
  SmallVector<StringRef> gpus;
  for (const Chip &chip : Chip::all())
    if (!chip.isCpu() && llvm::is_contained(flags.targets, chip.name))
      gpus.push_back(chip.name);
  if (gpus.empty())
    return "";
  std::string ptxas =
      flags.ptxas.empty() ? findPtxas(gpus) : flags.ptxas.getValue();
  if (ptxas.empty())
    llvm::WithColor::warning(llvm::errs(), "attn-compile")
        << "no ptxas was found for " << llvm::join(gpus, " and ")
        << ", so the bundle carries PTX only, which the driver compiles when "
           "it is loaded\n";
  if (ptxas.empty() || ptxas == "none")
    return "";
  llvm::ErrorOr<std::string> onPath = llvm::sys::findProgramByName(ptxas);
  return onPath ? *onPath : ptxas;
}

/// A bug in the compiler ends like any other failure, after LLVM's stack dump.
static void reportCrashesAt(StringRef input) {
  static const std::string message =
      input.str() + ": error: attnc failed internally\n";
  llvm::setBugReportMsg("");
  llvm::sys::AddSignalHandler(
      [](void *) {
        llvm::errs() << message;
        _Exit(EX_SOFTWARE);
      },
      nullptr);
}

static LogicalResult write(StringRef path, StringRef contents) {
  if (llvm::Error error = writeFile(path, contents))
    return fail(llvm::toString(std::move(error)));
  return success();
}

static LogicalResult listPasses(const Flags &flags) {
  std::string target = flags.targets.empty() ? "sm_90a" : flags.targets.front();
  if (!Chip::lookup(target))
    return fail("unknown target '" + target + "'");
  for (const Stage &stage : getStages({target}))
    llvm::outs() << stage.name << '\n';
  return success();
}

/// The model's config.json, and the file beside it in which ModelOpt declares
/// its quantisation, if there is one.
static SmallVector<std::string> findModelFiles(StringRef model) {
  llvm::SmallString<128> path(model);
  if (llvm::sys::fs::is_directory(path))
    llvm::sys::path::append(path, "config.json");
  SmallVector<std::string> files = {path.str().str()};
  if (llvm::sys::path::filename(path) != "config.json")
    return files;
  llvm::sys::path::remove_filename(path);
  llvm::sys::path::append(path, "hf_quant_config.json");
  if (llvm::sys::fs::exists(path))
    files.push_back(path.str().str());
  return files;
}

static FailureOr<std::string> writeModelProgram(const Flags &flags) {
  std::optional<CacheFormat> format =
      llvm::StringSwitch<std::optional<CacheFormat>>(flags.cacheDtype)
          .Cases({"", "auto"}, CacheFormat::Usual)
          .Case("none", CacheFormat::Plain)
          .Cases({"fp8", "fp8_e4m3"}, CacheFormat::E4M3)
          .Case("fp8_e5m2", CacheFormat::E5M2)
          .Case("int8", CacheFormat::Int8)
          .Case("nvfp4", CacheFormat::Nvfp4)
          .Case("mxfp4", CacheFormat::Mxfp4)
          .Case("mxfp8", CacheFormat::Mxfp8)
          .Case("fp8_ds_mla", CacheFormat::Records)
          .Case("nvfp4_ds_mla", CacheFormat::Fp4Records)
          .Default(std::nullopt);
  if (!format)
    return fail("unknown --kv-cache-dtype '" + flags.cacheDtype + "'");
  StringRef element = getElementName(flags.dtype);
  if (!flags.dtype.empty() && element.empty())
    return fail("unknown --dtype '" + flags.dtype + "'");

  Deployment deployment{std::nullopt, flags.tensorParallel, {*format}};
  if (flags.pageSize.getNumOccurrences() != 0)
    deployment.pageSize = flags.pageSize;
  std::optional<Model> model;
  for (const std::string &path : findModelFiles(flags.model)) {
    auto refuse = [&](llvm::Error error) {
      return fail(path + ": " + llvm::toString(std::move(error)));
    };
    FailureOr<std::string> json = readFile(path);
    if (failed(json))
      return failure();
    if (!model)
      if (llvm::Error error = readModel(*json, element).moveInto(model))
        return refuse(std::move(error));
    if (format != CacheFormat::Usual)
      break;
    // Not every server follows the declaration, so the plain cache stays.
    llvm::Expected<bool> isFp8 = declaresFp8Cache(*json);
    if (!isFp8)
      return refuse(isFp8.takeError());
    if (*isFp8)
      deployment.cacheFormats.push_back(CacheFormat::E4M3);
  }
  llvm::Expected<std::string> program = writeProgram(*model, deployment);
  if (!program)
    return fail(llvm::toString(program.takeError()));
  return std::move(*program);
}

/// Refuses flags that are missing, do not go together, or would destroy an
/// input.
static LogicalResult verifyFlags(const Flags &flags) {
  bool isModel = !flags.model.empty();
  bool lacksFlag =
      (flags.output.empty() && !flags.listSchedules) || flags.targets.empty();
  if (flags.input.empty() != isModel || (lacksFlag && !flags.printProgram))
    return fail("give either a program or --model, -o and at least one "
                "--target; see --help");
  for (const cl::Option *flag : std::initializer_list<const cl::Option *>{
           &flags.dtype, &flags.cacheDtype, &flags.pageSize,
           &flags.tensorParallel, &flags.printProgram})
    if (!isModel && flag->getNumOccurrences() != 0)
      return fail("--" + flag->ArgStr + " needs --model");
  if (!llvm::all_equal(flags.targets) &&
      (!flags.startAfter.empty() || !flags.stopAfter.empty() ||
       flags.listSchedules))
    return fail(
        "--list-schedules, --start-after and --stop-after take one target");
  if (failed(verifyNotOverwritten(flags.input, "the program itself")))
    return failure();
  SmallVector<std::string> inputs = findModelFiles(flags.model);
  inputs.append({flags.tuning, flags.ptxas});
  return success(llvm::all_of(inputs, [](StringRef input) {
    return input == "none" ||
           succeeded(verifyNotOverwritten(input, "an input"));
  }));
}

static CompileOptions getOptions(const Flags &flags) {
  CompileOptions options;
  for (const std::string &target : flags.targets)
    if (!llvm::is_contained(options.targets, target))
      options.targets.push_back(target);
  if (flags.smemBudget.getNumOccurrences() != 0)
    options.smemBudget = flags.smemBudget;
  options.ptxas = choosePtxas(flags);
  options.tuning = flags.tuning;
  options.listSchedules = flags.listSchedules;
  llvm::append_range(options.skippedStages, flags.skipPass);
  options.startAfter = flags.startAfter;
  options.stopAfter = flags.stopAfter;
  return options;
}

static LogicalResult compile(const Flags &flags) {
  if (failed(verifyFlags(flags)))
    return failure();
  // Linking code for the CPU resets every option that is still registered.
  for (auto [name, option] : llvm::to_vector(cl::getRegisteredOptions()))
    if (name.starts_with("mlir-") || option == &flags.output)
      option->removeArgument();
  CompileOptions options = getOptions(flags);
  bool isModel = !flags.model.empty();
  FailureOr<std::string> text =
      isModel ? writeModelProgram(flags) : readFile(flags.input);
  if (failed(text))
    return failure();
  StringRef name = isModel ? "<model>" : flags.input.c_str();
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(*text, name),
                            SMLoc());
  reportCrashesAt(name);

  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  SourceMgrDiagnosticHandler diagnostics(source, &context);
  limitErrors(&context);
  ScopedDiagnosticHandler quiet(&context, [&](Diagnostic &diagnostic) {
    // A model's progress would be lost among the remarks on its functions.
    return isModel ? dropRemarks(diagnostic) : failure();
  });
  if (isModel)
    options.progress = [](StringRef name, size_t done, size_t total) {
      llvm::errs() << '[' << done + 1 << '/' << total << "] " << name << '\n';
    };
  OwningOpRef<ModuleOp> module = parseProgram(source, context);
  if (!module || (options.startAfter.empty() && failed(verifyProgram(*module))))
    return isModel ? fail(flags.model +
                          ": no kernel fits the sizes that follow from its "
                          "'num_attention_heads', 'head_dim', 'v_head_dim' or "
                          "'kv_lora_rank', and from the flags")
                   : failure();

  if (flags.printProgram)
    return write(flags.output.empty() ? "-" : flags.output.c_str(), *text);
  DefaultTimingManager timer;
  applyDefaultTimingManagerCLOptions(timer);
  TimingScope timing = timer.getRootScope();
  // MLIR tells passes apart by their addresses, which later runs use again. So
  // each run has a timer of its own, which ends with it.
  struct Run : PassInstrumentation {
    TimingScope timing;
  };
  std::list<int> runs;
  options.instrument = [&](PassManager &pm) {
    auto run = std::make_unique<Run>();
    run->timing = timing.nest(&runs.emplace_back(), [&] {
      return "Run " + std::to_string(runs.size());
    });
    pm.enableTiming(run->timing);
    pm.addInstrumentation(std::move(run));
    return applyPassManagerCLOptions(pm);
  };
  if (options.listSchedules) {
    options.stopAfter = "attn-select-schedule";
    return lowerProgram(*module, options.targets.front(), options);
  }
  if (!options.stopAfter.empty()) {
    if (failed(lowerProgram(*module, options.targets.front(), options)))
      return failure();
    std::string printed;
    llvm::raw_string_ostream(printed) << *module;
    return write(flags.output, printed);
  }
  FailureOr<std::vector<uint8_t>> bundle =
      compileBundle(*module, *text, options);
  if (failed(bundle))
    return failure();
  return write(flags.output, llvm::toStringRef(*bundle));
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  if (failed(prepareCommandLine("attn-compile", {argv, argv + argc})))
    return 1;
  // LLVM's back end has options of these names, for its own passes.
  for (StringRef name : {"start-after", "stop-after"})
    if (cl::Option *taken = cl::getRegisteredOptions().lookup(name))
      taken->removeArgument();
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  registerPasses();
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  cl::ParseCommandLineOptions(argc, argv,
                              "Compiles an attn program to a bundle\n");
  return failed(flags.listPasses ? listPasses(flags) : compile(flags)) ? 1 : 0;
}
