//===- attn-run.cpp - Inspects, checks and times a bundle -----------------===//

#include "../Tool.h"
#include "Call.h"
#include "Check/Tolerance.h"
#include "Flags.h"
#include "attn/Pipelines/Pipelines.h"
#include "attn/Support/Nesting.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;
using namespace mlir::attn::run;
using llvm::formatv;
using llvm::outs;

namespace {
enum ExitCode : uint8_t { kSuccess = 0, kMismatch = 1, kError = 2 };

/// One function, as the bundle, its source and the runtime see it.
struct Subject {
  const bundle::FunctionT &description;
  func::FuncOp source;
  ::attn::FunctionHandle function;
  InputOptions options;

  const attn_device_info &getDevice() const {
    return *attn_function_device(function.get());
  }
};
} // namespace

/// Without `--device`, takes the fastest for which the bundle has code.
static Expected<::attn::FunctionHandle>
load(const Flags &flags, const ::attn::BundleHandle &handle, const char *name) {
  SmallVector<const char *> devices;
  if (!flags.device.empty())
    devices.push_back(flags.device.c_str());
  else
    while (const attn_device_info *device = attn_device_at(devices.size()))
      devices.push_back(device->name);

  SmallVector<std::string> refusals;
  for (const char *device : devices) {
    attn_function *function = nullptr;
    attn_status status = attn_function_load(
        handle.get(), name, device,
        flags.target.empty() ? nullptr : flags.target.c_str(), &function);
    if (status == ATTN_OK)
      return ::attn::FunctionHandle(function);
    if (status != ATTN_NO_KERNEL)
      return llvm::createStringError(attn_last_error());
    if (!llvm::is_contained(refusals, attn_last_error()))
      refusals.emplace_back(attn_last_error());
  }
  return llvm::createStringError(devices.empty() ? "there is no device"
                                                 : llvm::join(refusals, "\n"));
}

static void printKernel(const bundle::KernelT &kernel) {
  outs() << "  " << kernel.name << ": " << kernel.schedule << "\n    ";
  if (kernel.target == "cpu") {
    outs() << kernel.smem_bytes << " bytes of scratch memory a thread\n";
    return;
  }
  outs() << formatv("{0} bytes of shared memory, {1} threads, ",
                    kernel.smem_bytes, kernel.threads);
  if (kernel.binary.empty())
    outs() << "PTX only\n";
  else
    outs() << formatv("{0} registers, {1} bytes of spills\n", kernel.registers,
                      kernel.spill_bytes);
}

static std::string describe(const Inputs &inputs) {
  std::string text = "lengths " + formatLengths(inputs.lengths);
  if (!inputs.queryLengths.empty())
    text += " and query lengths " + formatLengths(inputs.queryLengths);
  return text;
}

/// In the syntax of `--set`.
static void printScalars(Subject &subject, const Environment &arguments) {
  SmallVector<std::string> settings;
  for (auto [value, argument] : llvm::zip_equal(
           subject.source.getArguments(), subject.description.arguments)) {
    if (argument->is_buffer)
      continue;
    const Number &number = arguments.scalars.at(value);
    llvm::raw_string_ostream out(settings.emplace_back(argument->name + "="));
    if (isa<FloatType>(value.getType()))
      out << llvm::format("%g", number.real);
    else
      out << number.toArgument();
  }
  if (!settings.empty())
    outs() << "    with " << llvm::join(settings, ",") << '\n';
}

static Expected<ExitCode> check(Subject &subject) {
  Inputs inputs;
  RETURN_IF_ERROR(
      generateInputs(subject.source, Purpose::Check, subject.options)
          .moveInto(inputs));
  outs() << "  check with " << describe(inputs) << '\n';
  printScalars(subject, inputs.arguments);
  outs().flush();

  // The run goes first, since it refuses shapes that do not fit together. It
  // gets its own copy of the inputs, which a faulty kernel might overwrite.
  Environment actual = inputs.arguments;
  Call call(subject.function);
  RETURN_IF_ERROR(call.bind(subject.source.getArguments(), actual));
  RETURN_IF_ERROR(call.run());
  Reference exact, plain;
  for (auto [arithmetic, reference] : {std::pair(Arithmetic::Float64, &exact),
                                       std::pair(Arithmetic::Plain, &plain)})
    RETURN_IF_ERROR(evaluate(subject.source, inputs.arguments, arithmetic,
                             subject.getDevice().processors)
                        .moveInto(*reference));

  SmallVector<Finding> findings = compare(subject.source, actual, exact, plain);
  if (findings.empty())
    return makeError("there is nothing to check: with these scalars no op "
                     "writes a result; choose others with --set");
  ExitCode code = kSuccess;
  for (const Finding &finding : findings) {
    outs() << formatv("    {0}: {1} {2:e1}, bound {3:e0}: ",
                      subject.description.arguments[finding.argument]->name,
                      finding.measure, finding.error, finding.bound)
           << (finding.mismatch.empty() ? "ok"
                                        : "MISMATCH: " + finding.mismatch)
           << '\n';
    if (!finding.mismatch.empty())
      code = kMismatch;
  }
  return code;
}

static Error bench(Subject &subject) {
  if (StringRef(subject.getDevice().name).starts_with("emulator"))
    return makeError("--bench needs a GPU, or a bundle with code for the CPU: "
                     "the emulator's times mean nothing");
  Inputs inputs;
  RETURN_IF_ERROR(
      generateInputs(subject.source, Purpose::Bench, subject.options)
          .moveInto(inputs));
  Call call(subject.function);
  RETURN_IF_ERROR(call.bind(subject.source.getArguments(), inputs.arguments));
  double seconds = 0;
  RETURN_IF_ERROR(call.time().moveInto(seconds));
  outs() << formatv("  time with {0}: {1:f1} us\n", describe(inputs),
                    seconds * 1e6);
  return Error::success();
}

static Expected<ExitCode> runFunction(const Flags &flags,
                                      const bundle::BundleT &contents,
                                      const ::attn::BundleHandle &handle,
                                      const bundle::FunctionT &description,
                                      ModuleOp module) {
  auto source = module.lookupSymbol<func::FuncOp>(description.name);
  if (!source || source.isExternal() ||
      source.getNumArguments() != description.arguments.size())
    return makeError("the bundle's source does not define it");
  Subject subject{description, source, nullptr, InputOptions()};
  RETURN_IF_ERROR(
      getInputOptions(flags, description, source).moveInto(subject.options));
  RETURN_IF_ERROR(
      load(flags, handle, description.name.c_str()).moveInto(subject.function));

  StringRef target = attn_function_target(subject.function.get());
  outs() << formatv("{0} on {1} ({2}), target {3}\n", description.name,
                    subject.getDevice().name, subject.getDevice().description,
                    target);
  for (const auto *kernel : getKernels(contents, description, target))
    printKernel(*kernel);
  if (isa<mlir::attn::PlanPrefixesOp>(source.front().front()) &&
      llvm::hasNItems(source.front(), 2)) {
    outs() << "  not run, as only attention gives a plan a meaning\n";
    return kSuccess;
  }
  ExitCode code = kSuccess;
  if (flags.check)
    RETURN_IF_ERROR(check(subject).moveInto(code));
  if (flags.bench && code == kSuccess)
    RETURN_IF_ERROR(bench(subject));
  return code;
}

/// Most of the runtime's messages name the function already.
static Error nameFunction(StringRef name, Error error) {
  std::string cause = llvm::toString(std::move(error));
  std::string prefix = (name + ": ").str();
  return llvm::createStringError(cause.starts_with(prefix) ? cause
                                                           : prefix + cause);
}

static Expected<ExitCode> runTool(const Flags &flags) {
  if (flags.inspect == (flags.check || flags.bench))
    return makeError("give either --inspect, or --check, --bench or both");
  std::error_code unreadable;
  std::string cause;
  std::unique_ptr<bundle::BundleT> contents =
      bundle::read(flags.path.c_str(), unreadable, cause);
  if (unreadable)
    return llvm::createFileError(flags.path, unreadable);
  if (!contents)
    return llvm::createFileError(flags.path, llvm::createStringError(cause));
  if (flags.inspect) {
    printAsJson(*contents, outs());
    return kSuccess;
  }

  SmallVector<const bundle::FunctionT *> functions;
  RETURN_IF_ERROR(selectFunctions(flags, *contents).moveInto(functions));
  // The file may be a pipe, which can be read only once.
  ::attn::BundleHandle handle =
      ::attn::openBundle(bundle::serialize(*contents));
  if (!handle)
    return llvm::createStringError(attn_last_error());
  DialectRegistry registry;
  mlir::attn::registerDialects(registry);
  MLIRContext context(registry);
  if (auto excess = mlir::attn::findNestingError(contents->source))
    return makeError("in the bundle's source, {0}", excess->message);
  OwningOpRef<ModuleOp> module =
      parseSourceString<ModuleOp>(contents->source, &context, "source");
  if (!module)
    return makeError("cannot read the bundle's source, which is from {0}",
                     contents->producer);

  ExitCode code = kSuccess;
  for (const bundle::FunctionT *function : functions) {
    Expected<ExitCode> outcome =
        runFunction(flags, *contents, handle, *function, *module);
    if (!outcome)
      return nameFunction(function->name, outcome.takeError());
    if (*outcome != kSuccess)
      code = kMismatch;
  }
  return code;
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  if (failed(mlir::attn::prepareCommandLine("attn-run", {argv, argv + argc})) ||
      !cl::ParseCommandLineOptions(
          argc, argv, "Inspects, checks and times a bundle\n", &llvm::errs()))
    return kError;
  Expected<ExitCode> code = runTool(flags);
  if (code)
    return *code;
  outs().flush();
  std::ignore = mlir::attn::fail(llvm::toString(code.takeError()));
  return kError;
}
