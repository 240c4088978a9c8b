//===- Tool.h - What the tools share ----------------------------*- C++ -*-===//

#ifndef ATTN_TOOLS_TOOL_H
#define ATTN_TOOLS_TOOL_H

#include "attn/Support/Files.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/WithColor.h"

namespace mlir::attn {

/// Set by `prepareCommandLine`.
inline StringRef toolName;

inline LogicalResult fail(const Twine &message) {
  llvm::WithColor::error(llvm::errs(), toolName) << message << '\n';
  return failure();
}

/// Comes before the arguments are parsed.
inline LogicalResult prepareCommandLine(StringRef tool,
                                        ArrayRef<const char *> arguments) {
  toolName = tool;
  llvm::cl::SetVersionPrinter(
      [tool](llvm::raw_ostream &out) { out << tool << " " ATTN_VERSION "\n"; });
  // LLVM reads more arguments from an @file, however long it is.
  namespace fs = llvm::sys::fs;
  for (llvm::StringRef path : arguments)
    if (fs::file_status status;
        path.consume_front("@") && !fs::status(path, status) &&
        (!fs::is_regular_file(status) || status.getSize() > kMaxTextMiB << 20))
      return fail("'@" + path + "' must name a regular file of at most " +
                  Twine(kMaxTextMiB) + " MiB");
  return success();
}

inline FailureOr<std::string> readFile(StringRef path,
                                       size_t maxMiB = kMaxTextMiB) {
  llvm::Expected<std::string> text = readText(path, maxMiB);
  if (!text)
    return fail("cannot read '" + path +
                "': " + llvm::toString(text.takeError()));
  return std::move(*text);
}

/// Refuses flags that would write over `input`, which the message calls `role`.
inline LogicalResult verifyNotOverwritten(StringRef input, StringRef role) {
  for (StringRef flag : {"-o", "--mlir-pass-pipeline-crash-reproducer"}) {
    auto *output = static_cast<llvm::cl::opt<std::string> *>(
        llvm::cl::getRegisteredOptions().lookup(flag.ltrim('-')));
    if (wouldOverwrite(*output, input))
      return fail(flag + " names " + role + ", '" + input + "'");
  }
  return success();
}

/// Drops all errors but the first few. The parser reports each undefined name,
/// and every report quotes a line, which may be the whole file.
inline void limitErrors(MLIRContext *context) {
  constexpr size_t kMaxErrors = 20;
  context->getDiagEngine().registerHandler(
      [errors = size_t{0}](Diagnostic &diagnostic) mutable {
        return success(diagnostic.getSeverity() == DiagnosticSeverity::Error &&
                       ++errors > kMaxErrors);
      });
}

} // namespace mlir::attn

#endif // ATTN_TOOLS_TOOL_H
