//===- Flags.cpp - The command line of attn-run ---------------------------===//

#include "Flags.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

/// Reads "17,0,8x2048".
static Expected<SmallVector<int64_t>>
parseLengths(const cl::opt<std::string> &flag) {
  constexpr int64_t kMaxSequences = 1 << 20, kMaxTotal = 1 << 30;
  SmallVector<int64_t> lengths;
  if (flag.getNumOccurrences() == 0)
    return lengths;
  int64_t total = 0;
  for (StringRef entry : llvm::split(flag, ',')) {
    auto [countText, lengthText] = entry.contains('x')
                                       ? entry.split('x')
                                       : std::pair(StringRef("1"), entry);
    int32_t count = 0, length = 0;
    if (countText.getAsInteger(10, count) ||
        lengthText.getAsInteger(10, length) || count < 1 || length < 0)
      return makeError(
          "--{0}: expected a length or COUNTxLENGTH, but got '{1}'",
          flag.ArgStr, entry);
    total += int64_t{count} * length;
    if (std::ssize(lengths) + count > kMaxSequences || total > kMaxTotal)
      return makeError("--{0}: at most {1} sequences and {2} tokens in all",
                       flag.ArgStr, kMaxSequences, kMaxTotal);
    lengths.append(count, length);
  }
  return lengths;
}

std::string run::formatLengths(ArrayRef<int64_t> lengths) {
  SmallVector<std::string> entries;
  while (!lengths.empty()) {
    size_t count =
        lengths.take_while([&](int64_t x) { return x == lengths[0]; }).size();
    entries.push_back(count == 1
                          ? std::to_string(lengths[0])
                          : llvm::formatv("{0}x{1}", count, lengths[0]).str());
    lengths = lengths.drop_front(count);
  }
  return llvm::join(entries, ",");
}

static Expected<Number> parseScalar(Type type, StringRef name, StringRef text) {
  if (isa<FloatType>(type)) {
    double real = 0;
    if (!llvm::to_float(text, real))
      return makeError("--set: '{0}' takes a number, not '{1}'", name, text);
    return roundTo(type, real);
  }
  if (type.isInteger(1)) {
    if (text != "0" && text != "1")
      return makeError("--set: '{0}' takes 0 or 1, not '{1}'", name, text);
    return Number::get(type, text == "1");
  }
  int64_t integer = 0;
  if (text.getAsInteger(10, integer) || !llvm::isIntN(getWidth(type), integer))
    return makeError("--set: '{0}' takes an integer of {1} bits, not '{2}'",
                     name, getWidth(type), text);
  return Number::get(type, integer);
}

static std::optional<unsigned> findScalar(const bundle::FunctionT &function,
                                          StringRef name) {
  for (auto [position, argument] : llvm::enumerate(function.arguments))
    if (argument->name == name && !argument->is_buffer)
      return position;
  return std::nullopt;
}

Expected<InputOptions> run::getInputOptions(const Flags &flags,
                                            const bundle::FunctionT &function,
                                            func::FuncOp source) {
  constexpr unsigned kMaxPartitions = 1 << 16;
  if (flags.partitions.getNumOccurrences() != 0 &&
      (flags.partitions < 1 || flags.partitions > kMaxPartitions))
    return makeError("--partitions must be from 1 to {0}", kMaxPartitions);
  InputOptions options;
  options.partitions = flags.partitions;
  options.seed = flags.seed;
  RETURN_IF_ERROR(parseLengths(flags.lengths).moveInto(options.lengths));
  RETURN_IF_ERROR(
      parseLengths(flags.queryLengths).moveInto(options.queryLengths));
  for (StringRef setting : flags.scalars) {
    auto [name, text] = setting.split('=');
    if (std::optional<unsigned> position = findScalar(function, name))
      RETURN_IF_ERROR(
          parseScalar(source.getArgument(*position).getType(), name, text)
              .moveInto(options.scalars[*position]));
  }
  return options;
}

Expected<SmallVector<const bundle::FunctionT *>>
run::selectFunctions(const Flags &flags, const bundle::BundleT &contents) {
  SmallVector<const bundle::FunctionT *> selected;
  SmallVector<StringRef> names;
  for (const auto &function : contents.functions) {
    names.push_back(function->name);
    if (flags.function.empty() || function->name == flags.function)
      selected.push_back(function.get());
  }
  if (names.empty())
    return makeError("the bundle has no functions");
  if (selected.empty())
    return makeError("the bundle has no function '{0}'; it has: {1}",
                     flags.function.getValue(), llvm::join(names, ", "));
  for (StringRef setting : flags.scalars) {
    StringRef name = setting.split('=').first;
    if (llvm::none_of(selected, [&](const bundle::FunctionT *function) {
          return findScalar(*function, name).has_value();
        }))
      return makeError("--set: there is no scalar argument '{0}'", name);
  }
  return selected;
}
