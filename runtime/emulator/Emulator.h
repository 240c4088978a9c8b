//===- Emulator.h - Run a PTX kernel on the host ----------------*- C++ -*-===//
//
// A test instrument: it executes the PTX that attnc emits, 32 lanes at a time,
// and stops at the first thing that a GPU would get wrong, or right by luck.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_EMULATOR_EMULATOR_H
#define ATTN_EMULATOR_EMULATOR_H

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace attn::emulator {

/// PTX that the emulator refuses, or a mistake that it saw a kernel make.
class Fault : public std::runtime_error {
public:
  using runtime_error::runtime_error;
};

template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts &...parts) {
  throw Fault(concat(parts...));
}

/// Host memory that a kernel may address as global memory.
struct Buffer {
  std::string name;
  uint64_t address = 0;
  uint64_t bytes = 0;
  bool writable = false;
};

/// What launches did, for tests that guard speed without timing anything.
struct Counters {
  struct Line {
    std::string opcode;
    /// By a warp, or by a divergent part of one.
    uint64_t executions = 0;
    /// Passes through the banks beyond the fewest that the access size allows.
    uint64_t bankConflicts = 0;
  };
  struct Traffic {
    uint64_t bytesRead = 0;
    /// The part of `bytesRead` that had been read before.
    uint64_t bytesReread = 0;
    /// For each 64-byte line that was read, a bit for each byte.
    std::unordered_map<uint64_t, uint64_t> seen;
  };

  /// By kernel name, then by PTX line.
  std::map<std::string, std::map<unsigned, Line>> lines;
  /// By buffer name.
  std::map<std::string, Traffic> traffic;
};

struct Launch {
  uint32_t blocks = 1;
  uint32_t threads = 32;
  uint32_t sharedBytes = 0;
  std::span<const std::byte> parameters;
  std::span<const Buffer> buffers;
  /// The launch may begin while its predecessor still runs, so it must not
  /// touch global memory before `griddepcontrol.wait`.
  bool dependent = false;
  /// The launch before is of the same call, so read-only buffers are ready.
  bool follows = false;
  /// Decides the order of blocks and warps, and when bulk copies complete.
  uint64_t seed = 0;
  /// A block that executes more instructions is taken never to end.
  uint64_t instructionLimit = uint64_t{1} << 30;
  /// Added to, if given.
  Counters *counters = nullptr;
};

struct Program;

/// A decoded kernel. Several threads may run it at once.
class Kernel {
public:
  /// Decodes the one `.entry` in `ptx`. Throws a Fault that names the first
  /// directive or instruction that is not supported.
  explicit Kernel(std::string_view ptx);

  /// Runs to completion, or throws a Fault that gives PTX line and thread.
  void run(const Launch &launch) const;

private:
  std::shared_ptr<const Program> program;
};

} // namespace attn::emulator

#endif // ATTN_EMULATOR_EMULATOR_H
