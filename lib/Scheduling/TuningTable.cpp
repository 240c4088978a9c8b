//===- TuningTable.cpp - Schedules that were measured ---------------------===//

#include "attn/Scheduling/TuningTable.h"
#include "attn/Support/Files.h"
#include "attn/Support/Json.h"
#include "attn/Support/Nesting.h"
#include "mlir/AsmParser/AsmParser.h"

using namespace mlir;
using namespace mlir::attn;
namespace json = llvm::json;

static constexpr int64_t kVersion = 1;
static constexpr StringLiteral kSchedulePrefix = "#attn.schedule<";

static constexpr StringLiteral kBuiltIn =
#include "BuiltInTuning.inc"
    ;

//===----------------------------------------------------------------------===//
// Keys
//===----------------------------------------------------------------------===//

namespace {
template <typename T>
struct Property {
  StringLiteral name;
  T Traits::*trait;
};
} // namespace

static constexpr Property<int64_t> kSizes[] = {
    {"rows", &Traits::rows},
    {"key_dim", &Traits::keyDim},
    {"value_dim", &Traits::valueDim},
    {"page", &Traits::page},
    {"query_bits", &Traits::queryBits},
    {"cache_bits", &Traits::cacheBits}};

static constexpr Property<bool> kFeatures[] = {
    {"ragged", &Traits::isRagged},
    {"partial", &Traits::isPartial},
    {"invariant", &Traits::isInvariant},
    {"score", &Traits::hasScoreRegion},
    {"mask", &Traits::hasMaskRegion},
    {"kv_heads", &Traits::hasHeadMap},
    {"kv_slice", &Traits::hasSlice},
    {"indexed", &Traits::isIndexed},
    {"records", &Traits::hasRecords},
    {"packed", &Traits::packsBlocks},
    {"fp8", &Traits::hasFp8Operands},
    {"legacy_layout", &Traits::hasLegacyLayout},
    {"token_scales", &Traits::hasTokenScales},
    {"unaligned", &Traits::hasUnaligned}};

TuningKey TuningKey::of(const Traits &op, const Chip &chip) {
  TuningKey key{chip.name, {}, {}};
  for (auto [name, size] : kSizes)
    key.sizes[name] = {op.*size, op.*size};
  for (auto [name, feature] : kFeatures)
    if (op.*feature)
      key.features.insert(name);
  return key;
}

bool TuningKey::covers(const TuningKey &other) const {
  return target == other.target && features == other.features &&
         llvm::all_of(sizes, [&](const auto &size) {
           auto inner = other.sizes.find(size.first);
           return inner != other.sizes.end() &&
                  size.second.low <= inner->second.low &&
                  inner->second.high <= size.second.high;
         });
}

void TuningTable::add(Entry entry) {
  if (!llvm::is_contained(lookup(entry.key), entry.schedule))
    entries.push_back(std::move(entry));
}

SmallVector<ScheduleAttr> TuningTable::lookup(const TuningKey &key) const {
  SmallVector<ScheduleAttr> schedules;
  for (const Entry &entry : entries)
    if (entry.key.covers(key))
      schedules.push_back(entry.schedule);
  return schedules;
}

bool TuningTable::isCoveredByFile(const TuningKey &key) const {
  return llvm::any_of(
      ArrayRef(entries).take_front(entriesOfFile),
      [&](const Entry &entry) { return entry.key.covers(key); });
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

/// The element of `known` that has the name, or null.
template <typename Named>
static auto *findNamed(const Named &known, std::optional<StringRef> name) {
  auto *found =
      llvm::find_if(known, [&](const auto &one) { return name == one.name; });
  return found == std::end(known) ? nullptr : found;
}

template <typename Named>
static std::string listNames(const Named &known) {
  return llvm::join(
      llvm::map_range(known, [](const auto &one) { return one.name; }), ", ");
}

namespace {
class EntryReader {
public:
  EntryReader(Location file, size_t number) : file(file), number(number) {}

  FailureOr<TuningTable::Entry> read(const json::Value &value) {
    const json::Object *fields = value.getAsObject();
    if (!fields || !fields->get("target") || !fields->get("schedule"))
      return fail() << "expected an object with 'target' and 'schedule'";
    for (const auto &[name, field] : *fields)
      if (failed(readField(name, field)))
        return failure();
    return entry;
  }

private:
  InFlightDiagnostic fail() {
    return emitError(file) << "tuning entry " << number << ": ";
  }

  LogicalResult expected(StringRef name, const Twine &what,
                         const json::Value &got) {
    return fail() << "'" << name << "' takes " << what << ", not "
                  << llvm::formatv("{0}", got).str();
  }

  LogicalResult readField(StringRef name, const json::Value &value) {
    if (name == "note")
      return success();
    if (name == "schedule")
      return readSchedule(value);
    if (name == "features")
      return readFeatures(value);
    if (const auto *size = findNamed(kSizes, name))
      return readRange(size->name, value);
    if (name != "target")
      return fail() << "unknown field '" << name
                    << "'; the fields are target, schedule, features, note, "
                    << listNames(kSizes);
    const Chip *chip = findNamed(Chip::all(), value.getAsString());
    if (!chip || chip->isCpu())
      return expected(name, "a GPU target such as \"sm_90a\"", value);
    entry.key.target = chip->name;
    return success();
  }

  LogicalResult readRange(StringRef name, const json::Value &value) {
    const json::Array *pair = value.getAsArray();
    bool isPair = pair && pair->size() == 2;
    std::optional<int64_t> low =
        (isPair ? pair->front() : value).getAsInteger();
    std::optional<int64_t> high =
        (isPair ? pair->back() : value).getAsInteger();
    if (!low || !high || *low < 0 || *low > *high)
      return expected(name, "a whole number or [lowest, highest]", value);
    entry.key.sizes[name] = {*low, *high};
    return success();
  }

  LogicalResult readFeatures(const json::Value &value) {
    std::string what = "a list out of " + listNames(kFeatures);
    if (!value.getAsArray())
      return expected("features", what, value);
    for (const json::Value &name : *value.getAsArray()) {
      const auto *feature = findNamed(kFeatures, name.getAsString());
      if (!feature)
        return expected("features", what, name);
      entry.key.features.insert(feature->name);
    }
    return success();
  }

  LogicalResult readSchedule(const json::Value &value) {
    std::optional<StringRef> fields = value.getAsString();
    if (!fields)
      return expected("schedule", "a string", value);
    std::string text = (kSchedulePrefix + *fields + ">").str(), cause;
    if (std::optional<NestingError> error = findNestingError(text))
      return fail() << "in 'schedule', " << error->message;
    {
      ScopedDiagnosticHandler keep(file.getContext(), [&](Diagnostic &error) {
        cause = cause.empty() ? error.str() : cause;
      });
      entry.schedule = dyn_cast_if_present<ScheduleAttr>(
          parseAttribute(text, file.getContext()));
    }
    if (!entry.schedule)
      return fail() << "'" << *fields << "' is no schedule: " << cause;
    return success();
  }

  Location file;
  size_t number;
  TuningTable::Entry entry;
};
} // namespace

LogicalResult TuningTable::parse(StringRef text, StringRef name,
                                 MLIRContext *context) {
  Location file = FileLineColLoc::get(context, name, 0, 0);
  llvm::Expected<json::Value> root = parseJsonObject(text);
  if (!root)
    return emitError(file, "cannot read the tuning table: ")
           << llvm::toString(root.takeError());
  const json::Object *table = root->getAsObject();
  std::optional<int64_t> version = table->getInteger("version");
  if (version && version != kVersion)
    return emitError(file, "the tuning table has version ")
           << *version << ", but this compiler reads version " << kVersion;
  if (!version || !table->getArray("entries"))
    return emitError(file, "a tuning table is an object with a number "
                           "'version' and a list 'entries'");
  for (auto [index, value] : llvm::enumerate(*table->getArray("entries"))) {
    FailureOr<Entry> entry = EntryReader(file, index + 1).read(value);
    if (failed(entry))
      return failure();
    entries.push_back(*entry);
  }
  return success();
}

LogicalResult TuningTable::read(StringRef path, MLIRContext *context) {
  if (path == "none")
    return success();
  if (!path.empty()) {
    llvm::Expected<std::string> text = readText(path);
    if (!text)
      return emitError(FileLineColLoc::get(context, path, 0, 0),
                       "cannot read the tuning table: ")
             << llvm::toString(text.takeError());
    if (failed(parse(*text, path, context)))
      return failure();
  }
  entriesOfFile = entries.size();
  return parse(kBuiltIn, "built-in tuning", context);
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

static json::Value describe(const TuningTable::Entry &entry) {
  std::string schedule;
  llvm::raw_string_ostream(schedule) << entry.schedule;
  json::Object fields{{"target", entry.key.target},
                      {"features", json::Array(entry.key.features)},
                      {"schedule", StringRef(schedule)
                                       .drop_front(kSchedulePrefix.size())
                                       .drop_back()
                                       .str()}};
  for (auto [name, range] : entry.key.sizes)
    fields[name] = json::Array{range.low, range.high};
  return fields;
}

void TuningTable::print(raw_ostream &out) const {
  out << R"({"version": )" << kVersion << R"(, "entries": [)";
  llvm::ListSeparator comma(",");
  for (const Entry &entry : entries)
    out << comma << "\n " << describe(entry);
  out << "\n]}\n";
}
