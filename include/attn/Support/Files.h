//===- Files.h - Reading, writing and temporary files -----------*- C++ -*-===//

#ifndef ATTN_SUPPORT_FILES_H
#define ATTN_SUPPORT_FILES_H

#include "llvm/Support/Error.h"

namespace mlir::attn {

inline constexpr size_t kMaxTextMiB = 16;

/// Reads a file, or "-", as UTF-8 without a byte-order mark. One that is too
/// long is refused before it has all been read. An error has only the cause,
/// not the path.
llvm::Expected<std::string> readText(llvm::StringRef path,
                                     size_t maxMiB = kMaxTextMiB);

/// Whether `output` is the regular file that `input` is, under any name. Either
/// may be "-".
bool wouldOverwrite(llvm::StringRef output, llvm::StringRef input);

/// A regular file appears whole, or not at all. "-" is the standard output.
llvm::Error writeFile(llvm::StringRef path, llvm::StringRef contents);

/// A file that lasts as long as this object. Unlike LLVM's, it may lie under a
/// path that has a '%' in it.
class TemporaryFile {
public:
  TemporaryFile() = default;
  TemporaryFile(const TemporaryFile &) = delete;
  TemporaryFile &operator=(const TemporaryFile &) = delete;
  ~TemporaryFile();

  /// In the system's folder for such files.
  llvm::Error create(llvm::StringRef contents = "");
  /// Beside `neighbour`, so that it can be renamed to that.
  std::error_code createBeside(const llvm::Twine &neighbour,
                               llvm::StringRef contents);

  const std::string &getPath() const { return path; }
  /// Empty if the file cannot be read.
  std::string read() const;

private:
  std::string path;
};

} // namespace mlir::attn

#endif // ATTN_SUPPORT_FILES_H
