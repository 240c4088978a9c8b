//===- Flags.h - The command line of attn-run -------------------*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_FLAGS_H
#define ATTN_TOOLS_RUN_FLAGS_H

#include "Check/Inputs.h"
#include "Inspect.h"
#include "llvm/Support/CommandLine.h"

namespace mlir::attn::run {

namespace cl = llvm::cl;

struct Flags {
  cl::OptionCategory category{"attn-run options"};
  cl::cat cat{category};

  cl::opt<std::string> path{cl::Positional, cl::desc("<bundle>"), cl::Required,
                            cat};
  cl::opt<bool> inspect{"inspect",
                        cl::desc("Print what the bundle holds, as JSON"), cat};
  cl::opt<bool> check{
      "check", cl::desc("Compare results with a float64 reference"), cat};
  cl::opt<bool> bench{"bench", cl::desc("Time a call"), cat};
  cl::opt<std::string> device{
      "device", cl::value_desc("name"),
      cl::desc("cpu, cuda[:N] or emulator; by default the best present"), cat};
  cl::opt<std::string> target{
      "target", cl::value_desc("name"),
      cl::desc("The code to run; by default the best for the device"), cat};
  cl::opt<std::string> function{"function", cl::value_desc("name"),
                                cl::desc("Run this function only"), cat};
  cl::opt<std::string> lengths{
      "lengths", cl::value_desc("list"),
      cl::desc("Keys of each sequence, such as 17,0,8x2048"), cat};
  cl::opt<std::string> queryLengths{
      "query-lengths", cl::value_desc("list"),
      cl::desc("Queries of each sequence in a prefill; by default its keys"),
      cat};
  cl::opt<unsigned> partitions{
      "partitions",
      cl::desc("The extent of partial results that the caller owns"), cat};
  cl::opt<uint64_t> seed{"seed", cl::desc("Seeds the inputs"), cat};
  cl::list<std::string> scalars{"set", cl::value_desc("name=value"),
                                cl::desc("Sets a scalar argument"),
                                cl::CommaSeparated, cat};
};

/// The functions to run. Fails if a flag names what none of them has.
Expected<SmallVector<const bundle::FunctionT *>>
selectFunctions(const Flags &flags, const bundle::BundleT &contents);

Expected<InputOptions> getInputOptions(const Flags &flags,
                                       const bundle::FunctionT &function,
                                       func::FuncOp source);

/// In the syntax of `--lengths`.
std::string formatLengths(ArrayRef<int64_t> lengths);

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_FLAGS_H
