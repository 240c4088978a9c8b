//===- Files.cpp - Reading, writing and temporary files -------------------===//

#include "attn/Support/Files.h"
#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Signals.h"

using namespace mlir;
using namespace mlir::attn;
namespace fs = llvm::sys::fs;

/// PowerShell writes UTF-16, and other Windows programs mark their UTF-8.
static std::string toPlainUtf8(std::string text) {
  ArrayRef<char> bytes(text.data(), text.size());
  if (std::string utf8; llvm::hasUTF16ByteOrderMark(bytes) &&
                        bytes.size() % 2 == 0 &&
                        llvm::convertUTF16ToUTF8String(bytes, utf8))
    return utf8;
  if (StringRef mark = "\xEF\xBB\xBF"; text.starts_with(mark))
    text.erase(0, mark.size());
  return text;
}

llvm::Expected<std::string> attn::readText(StringRef path, size_t maxMiB) {
  llvm::Expected<fs::file_t> file =
      path == "-" ? fs::getStdinHandle() : fs::openNativeFileForRead(path);
  if (!file)
    return file.takeError();
  llvm::scope_exit close([&] { std::ignore = fs::closeFile(*file); });

  std::string contents;
  while (contents.size() <= maxMiB << 20) {
    char chunk[1 << 14];
    llvm::Expected<size_t> bytes = fs::readNativeFile(*file, chunk);
    if (!bytes)
      return bytes.takeError();
    if (*bytes == 0)
      return toPlainUtf8(std::move(contents));
    contents.append(chunk, *bytes);
  }
  return llvm::createStringError("it exceeds the limit of " + Twine(maxMiB) +
                                 " MiB");
}

bool attn::wouldOverwrite(StringRef output, StringRef input) {
  return output != "-" && fs::is_regular_file(output) &&
         fs::equivalent(output, input == "-" ? "/dev/stdin" : input);
}

static std::error_code writeAll(llvm::raw_fd_ostream &stream,
                                StringRef contents) {
  stream << contents;
  stream.flush();
  std::error_code error = stream.error();
  stream.clear_error();
  return error;
}

static std::error_code replace(StringRef path, StringRef contents) {
  // A device or a pipe is written to, and not replaced.
  if (fs::file_status status;
      path == "-" || (!fs::status(path, status) && fs::is_other(status))) {
    std::error_code error;
    llvm::raw_fd_ostream stream(path, error);
    return error ? error : writeAll(stream, contents);
  }
  TemporaryFile file;
  std::error_code error = file.createBeside(path, contents);
  return error ? error : fs::rename(file.getPath(), path);
}

llvm::Error attn::writeFile(StringRef path, StringRef contents) {
  if (std::error_code error = replace(path, contents))
    return llvm::createStringError("cannot write '" + path +
                                   "': " + error.message());
  return llvm::Error::success();
}

TemporaryFile::~TemporaryFile() {
  if (path.empty())
    return;
  std::ignore = fs::remove(path);
  llvm::sys::DontRemoveFileOnSignal(path);
}

std::error_code TemporaryFile::createBeside(const Twine &neighbour,
                                            StringRef contents) {
  std::string candidate;
  int descriptor = 0;
  std::error_code error;
  do {
    candidate =
        (neighbour + ".tmp" + Twine(llvm::sys::Process::GetRandomNumber()))
            .str();
    error = fs::openFileForWrite(candidate, descriptor, fs::CD_CreateNew);
  } while (error == std::errc::file_exists);
  if (error)
    return error;
  path = candidate;
  llvm::sys::RemoveFileOnSignal(path);
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  return writeAll(stream, contents);
}

llvm::Error TemporaryFile::create(StringRef contents) {
  SmallString<128> folder;
  llvm::sys::path::system_temp_directory(/*erasedOnReboot=*/true, folder);
  // lld would take each '%' for a placeholder too.
  if (folder.str().contains('%'))
    folder = "/tmp";
  if (std::error_code error = createBeside(folder + "/attnc", contents))
    return llvm::createStringError("cannot write a temporary file in '" +
                                   folder + "': " + error.message());
  return llvm::Error::success();
}

std::string TemporaryFile::read() const {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  return buffer ? (*buffer)->getBuffer().str() : "";
}
