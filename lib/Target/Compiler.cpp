//===- Compiler.cpp - From a program to a bundle --------------------------===//

#include "attn/Target/Compiler.h"
#include "BundleFile.h"
#include "HostProgram.h"
#include "attn/Conversion/ParameterBlock.h"
#include "attn/Pipelines/Pipelines.h"
#include "attn/Support/Diagnostics.h"
#include "attn/Support/Nesting.h"
#include "attn/Target/KernelCode.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/AsmParser/AsmParserState.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace mlir::attn;

/// How many schedules to try before settling for one that spills.
static constexpr unsigned kMaxAttempts = 6;

/// Only the parser knows the names of values.
static void keepArgumentNames(func::FuncOp function,
                              const AsmParserState &state) {
  if (function.isExternal())
    return;
  StringRef key = AttnDialect::NameAttrHelper::getNameStr();
  // Each `setArgAttr` would copy the attributes of all arguments.
  SmallVector<DictionaryAttr> all;
  for (auto [number, argument] :
       llvm::enumerate(state.getBlockDef(&function.front())->arguments)) {
    const char *start = argument.loc.Start.getPointer();
    StringRef text(start, argument.loc.End.getPointer() - start);
    NamedAttrList attributes(function.getArgAttrDict(number));
    if (!attributes.get(key))
      attributes.set(key,
                     StringAttr::get(function.getContext(), text.ltrim('%')));
    all.push_back(attributes.getDictionary(function.getContext()));
  }
  function.setAllArgAttrs(all);
}

OwningOpRef<ModuleOp> mlir::attn::parseProgram(const llvm::SourceMgr &source,
                                               MLIRContext &context) {
  const llvm::MemoryBuffer &buffer =
      *source.getMemoryBuffer(source.getMainFileID());
  StringRef file = buffer.getBufferIdentifier();
  if (std::optional<NestingError> error =
          findNestingError(buffer.getBuffer())) {
    auto [line, column] = source.getLineAndColumn(error->place);
    emitError(FileLineColLoc::get(&context, file, line, column),
              error->message);
    return nullptr;
  }
  Block block;
  AsmParserState state;
  if (failed(
          parseAsmSourceFile(source, &block, ParserConfig(&context), &state)))
    return nullptr;
  block.walk(
      [&](func::FuncOp function) { keepArgumentNames(function, state); });
  return mlir::detail::constructContainerOpForParserIfNecessary<ModuleOp>(
      &block, &context, FileLineColLoc::get(&context, file, 0, 0));
}

LogicalResult mlir::attn::lowerProgram(ModuleOp module, StringRef target,
                                       const CompileOptions &options) {
  if (!lookupChip(module, target))
    return failure();
  SmallVector<Stage> stages =
      getStages({target.str(), options.smemBudget, options.tuning,
                 options.listSchedules});
  auto findStage = [&](StringRef name) {
    return llvm::find_if(
        stages, [&](const Stage &stage) { return stage.name == name; });
  };
  for (StringRef name : {options.startAfter.c_str(), options.stopAfter.c_str()})
    if (!name.empty() && findStage(name) == stages.end())
      return emitError(module.getLoc())
             << target << " has no stage '" << name << "'";
  if (!options.stopAfter.empty())
    stages.erase(findStage(options.stopAfter) + 1, stages.end());
  if (!options.startAfter.empty()) {
    Stage *start = findStage(options.startAfter);
    stages.erase(stages.begin(), start == stages.end() ? start : start + 1);
  }

  PassManager pm(module.getContext());
  for (const Stage &stage : stages) {
    if (!llvm::is_contained(options.skippedStages, stage.name))
      stage.addTo(pm);
    else if (!stage.isOptional)
      return emitError(module.getLoc())
             << "'" << stage.name << "' is not optional";
  }
  if (options.instrument && failed(options.instrument(pm)))
    return failure();
  return pm.run(module);
}

namespace {
/// One function, lowered for one target. The variant numbers its kernels from
/// 0.
struct Attempt {
  OwningOpRef<ModuleOp> module;
  std::unique_ptr<bundle::VariantT> variant;
  SetVector<Operation *> launched;

  // These come from assembling.
  std::vector<std::unique_ptr<bundle::KernelT>> kernels;
  /// The schedules that ptxas complains about, and its last complaint.
  SmallVector<Attribute> spilling;
  std::string complaint;

  func::FuncOp getFunction() { return *module->getOps<func::FuncOp>().begin(); }
};
} // namespace

/// The selector takes a schedule among `spilling` only if no other fits.
static FailureOr<Attempt> lower(func::FuncOp source, StringRef target,
                                ArrayRef<Attribute> spilling,
                                const CompileOptions &options) {
  Attempt attempt;
  attempt.module = source->getParentOfType<ModuleOp>().clone();
  ModuleOp module = *attempt.module;
  for (auto other : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (other.getName() != source.getName())
      other.erase();
  module->setAttr(kSpillingAttrName,
                  ArrayAttr::get(module.getContext(), spilling));
  if (failed(lowerProgram(module, target, options)))
    return failure();
  attempt.variant =
      translateHostProgram(attempt.getFunction(), attempt.launched);
  if (!attempt.variant)
    return failure();
  attempt.variant->target = target;
  return attempt;
}

static LogicalResult assemble(Attempt &attempt, Assembler &assembler) {
  SmallVector<std::shared_future<Assembly>> assemblies;
  const Chip &chip = *Chip::lookup(attempt.variant->target);
  for (Operation *op : attempt.launched) {
    auto function = dyn_cast<LLVM::LLVMFuncOp>(op);
    auto schedule = op->getAttrOfType<ScheduleAttr>(kScheduleAttrName);
    auto smemBytes = op->getAttrOfType<IntegerAttr>(kSmemBytesAttrName);
    if (!function || !schedule || !smemBytes)
      return emitError(op->getLoc(),
                       "this is launched, but is no lowered kernel");
    auto &kernel =
        *attempt.kernels.emplace_back(std::make_unique<bundle::KernelT>());
    kernel.name = function.getName();
    kernel.target = chip.name;
    llvm::raw_string_ostream(kernel.schedule) << schedule;
    kernel.threads = chip.isCpu() ? 1 : schedule.getThreads();
    kernel.smem_bytes = smemBytes.getInt();
    kernel.dependent_launch = chip.hasDependentLaunch();
    if (chip.isCpu()) {
      if (failed(compileForCpu(function, chip, kernel)))
        return failure();
      continue;
    }
    FailureOr<std::string> ptx = emitPtx(function, chip);
    if (failed(ptx))
      return failure();
    kernel.ptx = std::move(*ptx);
    assemblies.push_back(assembler.start(kernel.ptx, chip));
  }
  for (auto [op, kernel, pending] :
       llvm::zip(attempt.launched, attempt.kernels, assemblies)) {
    const Assembly &assembly = pending.get();
    if (!assembly.error.empty())
      return emitError(op->getLoc(), assembly.error);
    kernel->binary.assign(assembly.cubin.begin(), assembly.cubin.end());
    kernel->registers = assembly.registers;
    kernel->spill_bytes = assembly.spillBytes;
    if (!assembly.complaint.empty()) {
      attempt.complaint = assembly.complaint;
      attempt.spilling.push_back(op->getAttr(kScheduleAttrName));
    }
  }
  return success();
}

static bool hasChoice(func::FuncOp function) {
  bool found = false;
  function.walk(
      [&](AttentionOpInterface op) { found |= !op.getScheduleAttr(); });
  return found;
}

/// Registers can only be estimated, so ptxas has the last word on a schedule.
static FailureOr<Attempt> compileBest(func::FuncOp function, StringRef target,
                                      const CompileOptions &options) {
  Assembler assembler(options.ptxas);
  std::optional<Attempt> first;
  SetVector<Attribute> spilling;
  std::vector<SmallVector<Attribute>> tried;
  while (true) {
    FailureOr<Attempt> attempt =
        lower(function, target, spilling.getArrayRef(), options);
    if (failed(attempt))
      return failure();
    // With no other candidate the selector repeats itself, and so would ptxas.
    SmallVector<Attribute> schedules =
        llvm::map_to_vector(attempt->launched, [](Operation *kernel) {
          return kernel->getAttr(kScheduleAttrName);
        });
    if (llvm::is_contained(tried, schedules))
      break;
    tried.push_back(schedules);
    if (failed(assemble(*attempt, assembler)))
      return failure();
    std::string complaint = attempt->complaint;
    if (complaint.empty())
      return attempt;
    bool isNews = spilling.set_union(attempt->spilling);
    if (!first)
      first = std::move(*attempt);
    if (!isNews || tried.size() == kMaxAttempts || !hasChoice(function))
      break;
    emitRemark(function.getLoc())
        << "trying another schedule, since " << complaint;
  }
  emitWarning(function.getLoc())
      << target << ": keeping " << first->spilling.back() << ", although "
      << first->complaint;
  return std::move(*first);
}

static LogicalResult addFunction(func::FuncOp function,
                                 const CompileOptions &options,
                                 bundle::BundleT &contents) {
  if (failed(verifyEntryPoint(function)))
    return failure();
  std::unique_ptr<bundle::FunctionT> &entry = contents.functions.emplace_back();
  for (const std::string &target : options.targets) {
    FailureOr<Attempt> best = compileBest(function, target, options);
    if (failed(best))
      return failure();
    if (!entry)
      entry = describeFunction(best->getFunction());
    for (auto &launch : best->variant->launches)
      launch->kernel += contents.kernels.size();
    llvm::move(best->kernels, std::back_inserter(contents.kernels));
    entry->variants.push_back(std::move(best->variant));
  }
  return success();
}

/// Functions are compiled one by one, but a budget that is too small should be
/// answered with one that serves them all.
static LogicalResult checkBudget(ModuleOp module, CompileOptions options) {
  ScopedDiagnosticHandler quiet(module.getContext(), dropRemarks);
  options.stopAfter = "attn-select-schedule";
  options.instrument = nullptr;
  return success(llvm::all_of(options.targets, [&](StringRef target) {
    return succeeded(
        lowerProgram(*OwningOpRef<ModuleOp>(module.clone()), target, options));
  }));
}

FailureOr<std::vector<uint8_t>>
mlir::attn::compileBundle(ModuleOp module, StringRef source,
                          const CompileOptions &options) {
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  if (functions.empty())
    return emitError(module.getLoc(), "the program has no func.func");
  if (functions.size() > 1 && options.startAfter.empty() &&
      failed(checkBudget(module, options)))
    return failure();
  bundle::BundleT contents;
  for (auto [done, function] : llvm::enumerate(functions)) {
    if (options.progress)
      options.progress(function.getName(), done, functions.size());
    if (failed(addFunction(function, options, contents)))
      return failure();
  }
  contents.producer = "attnc " ATTN_VERSION;
  contents.source = source;
  if (std::string error; !bundle::validate(contents, error))
    return emitError(module.getLoc(), "the program does not fit a bundle: ")
           << error;
  return bundle::serialize(contents);
}
