//===- Tool.h - What the tools share ----------------------------*- C++ -*-===//

#ifndef ATTN_TOOLS_TOOL_H
#define ATTN_TOOLS_TOOL_H

#include "attn/Support/Files.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/WithColor.h"

namespace mlir::attn {

/// Comes before the arguments are parsed. Returns false after an error.
inline bool prepareCommandLine(llvm::StringRef tool,
                               llvm::ArrayRef<const char *> arguments) {
  llvm::cl::SetVersionPrinter(
      [tool](llvm::raw_ostream &out) { out << tool << " " ATTN_VERSION "\n"; });
  // LLVM reads more arguments from an @file, however long it is.
  namespace fs = llvm::sys::fs;
  for (llvm::StringRef path : arguments)
    if (fs::file_status status; path.consume_front("@") &&
                                !fs::status(path, status) &&
                                (!fs::is_regular_file(status) ||
                                 status.getSize() > kMaxTextMiB << 20)) {
      llvm::WithColor::error(llvm::errs(), tool)
          << "'@" << path << "' must name a regular file of at most "
          << kMaxTextMiB << " MiB\n";
      return false;
    }
  return true;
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
