//===- NVPTX.cpp - PTX, and cubins through ptxas --------------------------===//

#include "attn/Support/Files.h"
#include "attn/Target/Compiler.h"
#include "attn/Target/KernelCode.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/VersionTuple.h"

using namespace mlir;
using namespace mlir::attn;
namespace fs = llvm::sys::fs;

/// The passes have already unrolled, shared and hoisted what they want, so this
/// only tidies up. It leaves out what would lengthen live ranges.
static constexpr StringLiteral kPasses =
    "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,"
    "simplifycfg,early-cse,adce)";

/// A function has few large kernels, and a server may compile in many
/// processes.
static constexpr unsigned kMostAssemblers = 4;

/// The release of CUDA that brought PTX 8.4, for FP8 products.
static constexpr llvm::VersionTuple kOldestPtxas(12, 4);

/// The number before `unit` in ptxas's report.
static unsigned findFigure(StringRef report, StringRef unit) {
  SmallVector<StringRef> groups;
  unsigned figure = 0;
  if (llvm::Regex(("([0-9]+) " + unit).str()).match(report, &groups))
    groups[1].getAsInteger(10, figure);
  return figure;
}

static std::string findComplaint(StringRef report, unsigned spillBytes) {
  // ptxas reports lost asynchrony as information, and succeeds.
  if (size_t at = report.find("(C75"); at != StringRef::npos)
    return "ptxas says " + report.substr(at).split('\n').first.str();
  return spillBytes ? "it spills " + std::to_string(spillBytes) + " bytes" : "";
}

FailureOr<std::string> mlir::attn::emitPtx(LLVM::LLVMFuncOp kernel,
                                           const Chip &chip) {
  return emitMachineCode(kernel, chip, kPasses);
}

static Assembly assemble(StringRef ptxas, StringRef ptx, const Chip &chip) {
  if (ptxas.empty())
    return {};
  TemporaryFile source, cubin, log;
  for (TemporaryFile *file : {&source, &cubin, &log})
    if (llvm::Error error = file->create(file == &source ? ptx : ""))
      return {.error = llvm::toString(std::move(error))};

  std::string cause;
  int status = llvm::sys::ExecuteAndWait(
      ptxas,
      {ptxas, "-v", "-arch", chip.name, source.getPath(), "-o",
       cubin.getPath()},
      std::nullopt, {StringRef(), log.getPath(), log.getPath()}, 0, 0, &cause);
  std::string report = log.read(), binary = cubin.read();
  if (status != 0 && StringRef(report).contains("option 'gpu-name'"))
    return {
        .error =
            ("'" + ptxas + "' does not know " + chip.name +
             "; name a newer ptxas, or 'none' to leave the PTX to the driver")
                .str()};
  if (cause.empty())
    cause = status == 0 ? "it wrote no cubin"
                        : "exit status " + std::to_string(status);
  if (status != 0 || !binary.starts_with("\177ELF"))
    return {.error = ("'" + ptxas + "' failed: " + cause +
                      (report.empty() ? "" : "\n") + StringRef(report).rtrim())
                         .str()};
  unsigned spillBytes = findFigure(report, "bytes spill stores");
  return {binary, findFigure(report, "registers"), spillBytes,
          findComplaint(report, spillBytes)};
}

Assembler::Assembler(StringRef ptxas)
    : ptxas(ptxas), pool({.ThreadsRequested = kMostAssemblers, .Limit = true}) {
}

std::shared_future<Assembly> Assembler::start(StringRef ptx, const Chip &chip) {
  auto [entry, isNew] = started.try_emplace(ptx);
  if (isNew)
    entry->second = pool.async([this, text = entry->first(), &chip] {
      return assemble(ptxas, text, chip);
    });
  return entry->second;
}

/// Where NVIDIA's wheel puts its tools in the virtual environment `root`.
static void addWheelFolders(const Twine &root,
                            SmallVectorImpl<std::string> &folders) {
  std::error_code error;
  for (fs::directory_iterator python(root + "/lib", error), end;
       !error && python != end; python.increment(error))
    folders.push_back(python->path() + "/site-packages/nvidia/cu13/bin");
}

/// Whether `ptxas` runs, and knows `gpu` and the PTX that it asks for.
static bool isUsable(StringRef ptxas, StringRef gpu) {
  if (!fs::can_execute(ptxas))
    return false;
  TemporaryFile log;
  // Assembling needs such a file too, and will report why there is none.
  if (llvm::errorToBool(log.create()))
    return true;
  // It gives no version for a GPU that it does not know.
  llvm::sys::ExecuteAndWait(ptxas, {ptxas, "--version", "-arch", gpu},
                            std::nullopt,
                            {StringRef(), log.getPath(), StringRef()});
  std::string report = log.read();
  StringRef release = StringRef(report).split("release ").second;
  llvm::VersionTuple version;
  return !version.tryParse(release.take_until([](char c) {
    return c != '.' && !llvm::isDigit(c);
  })) && version >= kOldestPtxas;
}

std::string mlir::attn::findPtxas(ArrayRef<StringRef> gpus) {
  using llvm::sys::Process;
  if (std::optional<std::string> chosen = Process::GetEnv("ATTN_PTXAS"))
    return *chosen;
  SmallVector<std::string> folders;
  for (StringRef variable : {"CUDA_HOME", "CUDA_PATH"})
    if (std::optional<std::string> toolkit = Process::GetEnv(variable))
      folders.push_back(*toolkit + "/bin");
  std::string path = Process::GetEnv("PATH").value_or("");
  for (StringRef folder : llvm::split(path, ':'))
    if (!folder.empty())
      folders.emplace_back(folder);
  folders.emplace_back("/usr/local/cuda/bin");
  if (std::optional<std::string> environment = Process::GetEnv("VIRTUAL_ENV"))
    addWheelFolders(*environment, folders);
  std::string tool = fs::getMainExecutable("", nullptr);
  addWheelFolders(llvm::sys::path::parent_path(tool) + "/../../.venv", folders);

  for (const std::string &folder : folders) {
    std::string ptxas = folder + "/ptxas";
    if (llvm::all_of(gpus, [&](StringRef gpu) { return isUsable(ptxas, gpu); }))
      return ptxas;
  }
  return "";
}
