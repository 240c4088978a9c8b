//===- Functions.cpp - The functions that the package looks up ------------===//

#include "Functions.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace llvm;
using namespace mlir::attn;
using enum AttentionCall::Layout;

static constexpr StringLiteral kIntList = "memref<?xi32>";
static constexpr StringLiteral kPlan = "memref<?x16xi32>";
static constexpr StringLiteral kPlace =
    "%seq: i32, %head: i32, %qpos: i32, %kpos: i32";

template <typename... Args>
static std::string text(const char *pattern, Args &&...args) {
  return formatv(pattern, std::forward<Args>(args)...).str();
}

/// `shape` is like "?x8". Every stride is free, unless the last is `last`.
static std::string buffer(StringRef shape, StringRef element,
                          StringRef last = "1") {
  SmallVector<StringRef> strides(shape.count('x'), "?");
  strides.push_back(last);
  return text("memref<{0}x{1}, strided<[{2}]>>", shape, element,
              join(strides, ", "));
}

namespace {
/// An argument is declared by its first use.
class FunctionText {
public:
  std::string use(const std::string &name, StringRef type = kIntList) {
    arguments.insert({name, type.str()});
    return "%" + name;
  }
  std::string useTyped(const std::string &name, const std::string &type) {
    return use(name, type) + " : " + type;
  }
  void add(const std::string &lines) { body += "  " + lines + "\n"; }

  std::string finish() const {
    SmallVector<std::string> list;
    for (const auto &[argument, type] : arguments)
      list.push_back(text("\n    %{0}: {1}", argument, type));
    return text("func.func @{0}({1}) {{\n{2}  return\n}\n", join(words, "_"),
                join(list, ","), body);
  }

  /// Of its name.
  SmallVector<std::string> words;

private:
  MapVector<std::string, std::string, std::map<std::string, unsigned>>
      arguments;
  std::string body;
};
} // namespace

static bool isFp8(StringRef element) { return element.starts_with("f8"); }

/// Declares the cache `name`, whose records have the shape `slots`. Returns the
/// clauses that describe it, and its type.
static std::pair<std::string, std::string>
addRecords(FunctionText &f, const std::string &name, const RecordFormat &record,
           StringRef slots) {
  f.words.push_back(text("record{0}", record.size));
  auto addRun = [&](const RecordFormat::Run &run) {
    f.words.push_back(text("{0}{1}at{2}", run.count, run.code, run.offset));
    return text("{0} of {1} at {2}", run.count, run.code, run.offset);
  };
  std::string fields = "<" + addRun(record.codes);
  fields += " times <" + addRun(record.scales) + ">>";
  if (record.rest.count != 0)
    fields += ", <" + addRun(record.rest) + ">";

  auto bytes = [&](int64_t count) {
    return buffer(text("{0}x{1}", slots, count), "i8");
  };
  std::string type = bytes(record.size - record.tail);
  f.use(name, type);
  std::string clauses = text(" record(#attn.record<{0}>)", fields);
  if (record.tail != 0) {
    f.words.push_back(text("tail{0}", record.tail));
    clauses +=
        text(" tail({0})", f.useTyped(name + "_tail", bytes(record.tail)));
  }
  return {clauses, type};
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

static StringRef getKeys(const AttentionCall &call) {
  return call.extra ? "%both_views" : "%k_view";
}

static std::string getViewType(const Storage &storage, int64_t heads,
                               int64_t size) {
  return text("!attn.kv<heads = {0}, dim = {1}, {2}{3}>", heads, size,
              storage.element,
              storage.page ? text(", page = {0}", storage.page) : "");
}

/// Declares the cache `name`, and returns an op that views all its keys.
static std::string writeView(FunctionText &f, const AttentionCall &call,
                             const std::string &name, const Storage &storage,
                             int64_t size) {
  std::string slots = storage.page            ? text("?x{0}", storage.page)
                      : call.layout == Ragged ? "?"
                                              : "?x?";
  slots += text("x{0}", call.kvHeads);
  f.words.push_back(
      text("{0}{1}{2}", name == "v" ? "v" : "k", size, storage.element));
  bool hasScale = isFp8(storage.element) ||
                  (storage.blocks && storage.blocks->hasCommonScale);
  if (hasScale)
    f.words.push_back("scale");
  std::string format,
      types = buffer(text("{0}x{1}", slots, size), storage.element);
  if (storage.record || storage.blocks)
    std::tie(format, types) = addRecords(
        f, name,
        storage.record ? *storage.record : storage.blocks->getRecord(size),
        slots);

  std::string memory = f.use(name, types), op;
  if (call.layout == Pooled) {
    op = "pooled_kv " + memory;
  } else if (call.layout == Ragged) {
    op = text("ragged_kv {0} starts({1})", memory, f.use("k_starts"));
  } else if (call.layout == Batched) {
    op = text("batched_kv {0} lengths({1})", memory, f.use("lengths"));
    if (call.features.contains("left_padding"))
      op += text(" left({0})", f.use("left_padding"));
  } else {
    types += ", " + buffer("?x?", "i32");
    op = text("paged_kv {0}[{1}]", memory,
              f.use("page_table", buffer("?x?", "i32")));
    op += text(" lengths({0})", f.use("lengths"));
  }

  if (storage.element == "i8") {
    f.words.push_back("token_scales");
    format = text(" token_scales({0})", f.useTyped(name + "_token_scales",
                                                   buffer(slots, "f32", "?")));
  } else if (hasScale) {
    format += text(" scales({0})",
                   f.useTyped(name + "_scale", buffer("?x?", "f32", "?")));
  }
  return text("attn.{0}{1}\n      : {2} -> {3}", op, format, types,
              getViewType(storage, call.kvHeads, size));
}

/// Of the arguments with the lists and their counts.
static std::pair<std::string, std::string>
getListNames(const AttentionCall &call, bool isExtra) {
  std::string prefix = isExtra ? "extra_" : "";
  return {prefix + (call.layout == Pooled ? "slots" : "indices"),
          prefix + "counts"};
}

static void nameList(FunctionText &f, const AttentionCall &call, bool isExtra) {
  auto [entries, counts] = getListNames(call, isExtra);
  f.words.push_back(text("{0}{1}", entries, call.list->granule));
  if (call.list->isPerHead)
    f.words.push_back("per_head");
  if (call.list->hasCounts)
    f.words.push_back(counts);
  if (call.list->skipsOutside)
    f.words.push_back("skipping");
}

/// Defines %`name`_view, and returns its type.
static std::string addView(FunctionText &f, const AttentionCall &call,
                           const std::string &name, const Storage &storage,
                           int64_t size) {
  std::string type = getViewType(storage, call.kvHeads, size);
  f.add(text("%{0}_{1} = {2}", name, call.list ? "all" : "view",
             writeView(f, call, name, storage, size)));
  if (!call.list)
    return type;
  auto [entries, counts] = getListNames(call, name == "extra_k");
  std::string lists = buffer(
      text("?x{0}x?", call.list->isPerHead ? call.kvHeads : 1), "i32", "?");
  std::string clauses = text("[{0}]", f.use(entries, lists));
  if (call.list->hasCounts)
    clauses += text(" counts({0})", f.use(counts));
  f.add(text("%{0}_view = attn.indexed_kv %{0}_all{1} granule({2}){3}\n"
             "      : {4}, {5}",
             name, clauses, call.list->granule,
             call.list->skipsOutside ? " skip_outside" : "", type, lists));
  return type;
}

/// Defines the keys and %v_view, and returns their types.
static std::string addViews(FunctionText &f, const AttentionCall &call) {
  std::string keys = addView(f, call, "k", call.storage, call.keySize);
  std::string values = getViewType(call.storage, call.kvHeads, call.valueSize);
  if (call.isSlice)
    f.words.push_back(text("slice{0}", call.valueSize));
  else
    addView(f, call, "v", call.storage, call.valueSize);
  if (call.list)
    nameList(f, call, /*isExtra=*/false);
  if (call.extra) {
    f.words.push_back(text("pooled{0}", call.extra->page));
    std::string second = addView(f, call, "extra_k", *call.extra, call.keySize);
    nameList(f, call, /*isExtra=*/true);
    f.add(text("{0} = attn.concat_kv %k_view, %extra_k_view\n      : {1}, {2}",
               getKeys(call), keys, second));
  }
  if (call.isSlice)
    f.add(text("%v_view = attn.kv_slice {0} : {1} -> {2}", getKeys(call), keys,
               values));
  return keys + ", " + values;
}

static std::string writeOperands(FunctionText &f, const AttentionCall &call) {
  std::string operands = call.features.contains("causal") ? "causal %q" : "%q";
  if (!call.isDecode) {
    operands += text(" starts({0})", f.use("q_starts"));
    operands += text(" longest({0})", f.use("max_queries", "i32"));
  }
  operands +=
      text(", {0}, %v_view scale({1})", getKeys(call), f.use("scale", "f32"));
  if (call.features.contains("window")) {
    operands += text(" window({0}", f.use("left", "i32"));
    operands += text(", {0})", f.use("right", "i32"));
  }
  if (call.features.contains("sinks"))
    operands += text(" sinks({0})", f.use("sinks", "memref<?xf32>"));
  if (call.features.contains("prefixes"))
    operands += text(" prefixes({0})", f.use("prefixes", kPlan));
  return operands;
}

static std::string writeScore(FunctionText &f, const AttentionCall &call) {
  std::string ops, score = "%s";
  if (call.features.contains("softcap")) {
    ops += text(R"(
    %ratio = arith.divf %s, {0} : f32
    %tanh = math.tanh %ratio : f32
    %capped = arith.mulf %tanh, {0} : f32)",
                f.use("softcap", "f32"));
    score = "%capped";
  }
  if (call.features.contains("alibi_slopes")) {
    std::string slopes = buffer("?x?", "f32", "?");
    ops += text(R"(
    %b = arith.index_cast %seq : i32 to index
    %h = arith.index_cast %head : i32 to index
    %slope = memref.load {0}[%b, %h] : {1}
    %offset = arith.subi %qpos, %kpos : i32
    %signed = arith.sitofp %offset : i32 to f32
    %distance = math.absf %signed : f32
    %penalty = arith.mulf %slope, %distance : f32
    %biased = arith.subf {2}, %penalty : f32)",
                f.use("alibi_slopes", slopes), slopes, score);
    score = "%biased";
  }
  if (ops.empty())
    return "";
  return text("\n  score(%s: f32, {0}) {{{1}\n    attn.yield {2} : f32\n  }",
              kPlace, ops, score);
}

static std::string writeMask(FunctionText &f, const AttentionCall &call) {
  if (!call.features.contains("chunk"))
    return "";
  return text(R"(
  mask({0}) {{
    %number = arith.divui %qpos, {1} : i32
    %start = arith.muli %number, {1} : i32
    %end = arith.addi %start, {1} : i32
    %after = arith.cmpi sge, %kpos, %start : i32
    %before = arith.cmpi slt, %kpos, %end : i32
    %visible = arith.andi %after, %before : i1
    attn.yield %visible : i1
  })",
              kPlace, f.use("chunk", "i32"));
}

static std::string nameLayout(const AttentionCall &call) {
  if (call.storage.page == 0)
    return call.layout == Ragged ? "ragged" : "batched";
  return text("{0}{1}", call.layout == Paged ? "paged" : "pooled",
              call.storage.page);
}

std::string mlir::attn::writeAttention(const AttentionCall &call) {
  StringRef op = call.isDecode ? "decode" : "prefill";
  FunctionText f;
  f.words = {op.str(), call.queryElement};
  if (call.outElement != call.queryElement)
    f.words.push_back("to_" + call.outElement);
  f.words.append(
      {text("h{0}_kv{1}", call.heads, call.kvHeads), nameLayout(call)});
  std::string query =
      buffer(text("?x{0}x{1}", call.heads, call.keySize), call.queryElement);
  f.use("q", query);
  std::string views = addViews(f, call);
  append_range(f.words, call.features);

  std::string operands = writeOperands(f, call);
  std::string regions = writeScore(f, call);
  regions += writeMask(f, call);
  std::string out =
      buffer(text("?x{0}x{1}", call.heads, call.valueSize), call.outElement);
  std::string results = f.use("out", out);
  for (const char *name : {"lse", "key_lse", "key_max"})
    if (call.features.contains(name))
      results +=
          text(" {0}({1})", name,
               f.useTyped(name, buffer(text("?x{0}", call.heads), "f32", "?")));
  f.add(text("attn.{0} {1}\n      into {2} : {3}, {4} -> {5}{6}", op, operands,
             results, query, views, out, regions));
  return f.finish();
}

std::string mlir::attn::writePlanning(int64_t page) {
  FunctionText f;
  f.words = {text("plan_prefixes_paged{0}", page)};
  std::string table = buffer("?x?", "i32"), op = f.use("page_table", table);
  op += text(" lengths({0}) page({1})", f.use("lengths"), page);
  op += text("\n      starts({0})", f.use("q_starts"));
  op += text(" longest({0})", f.use("max_queries", "i32"));
  f.add(text("attn.plan_prefixes {0} into {1} : {2}", op, f.use("out", kPlan),
             table));
  return f.finish();
}

//===----------------------------------------------------------------------===//
// Writes to a cache
//===----------------------------------------------------------------------===//

/// Arguments whose columns lie side by side in a cache, with their sizes.
using Sources = ArrayRef<std::pair<std::string, int64_t>>;

static FunctionText beginWrite(StringRef operation, int64_t heads) {
  FunctionText f;
  f.words = {text("{0}_h{1}_slotsi64", operation, heads)};
  f.add("%at = attn.listed_positions " +
        f.useTyped("slots", buffer("?", "i64", "?")));
  return f;
}

/// Declares those that have columns. Returns their names and their types.
static std::pair<std::string, std::string>
addSources(FunctionText &f, StringRef element, int64_t heads, Sources sources) {
  SmallVector<std::string> names, types;
  for (const auto &[name, size] : sources) {
    if (size == 0)
      continue;
    types.push_back(buffer(text("?x{0}x{1}", heads, size), element));
    names.push_back(f.use(name, types.back()));
    f.words.push_back(text("{0}{1}", size, element));
  }
  return {join(names, ", "), join(types, ", ")};
}

/// `prefix` starts the names of the scales.
static void addWrite(FunctionText &f, StringRef element, StringRef stored,
                     int64_t heads, Sources sources, const std::string &cache,
                     const std::string &prefix, bool hasScale = true) {
  auto [names, types] = addSources(f, element, heads, sources);
  int64_t width = sum_of(make_second_range(sources));
  std::string pool = buffer(text("?x?x{0}x{1}", heads, width), stored);
  std::string into = f.use(cache, pool) + "[%at]";
  f.words.push_back(stored.str());
  if (stored == "i8") {
    f.words.push_back("tokenscales");
    into += text(" token_scales({0})",
                 f.useTyped(prefix + "token_scales",
                            buffer(text("?x?x{0}", heads), "f32", "?")));
  } else if (isFp8(stored) && hasScale) {
    f.words.push_back("scale");
    into += text(" scales({0})",
                 f.useTyped(prefix + "scale", buffer("?", "f32", "?")));
  }
  f.add(text("attn.cache_write {0} into {1}\n      : {2} -> {3}", names, into,
             types, pool));
}

std::string mlir::attn::writeCacheWrite(StringRef element, StringRef stored,
                                        int64_t heads, int64_t keySize,
                                        int64_t valueSize) {
  FunctionText f = beginWrite("write", heads);
  addWrite(f, element, stored, heads, {{"key", keySize}}, "key_cache", "k_");
  addWrite(f, element, stored, heads, {{"value", valueSize}}, "value_cache",
           "v_");
  return f.finish();
}

std::string mlir::attn::writeLatentWrite(StringRef element, StringRef stored,
                                         int64_t latentSize, int64_t ropeSize,
                                         bool hasScale) {
  FunctionText f = beginWrite("write_mla", 1);
  addWrite(f, element, stored, 1, {{"latent", latentSize}, {"rope", ropeSize}},
           "cache", "", hasScale);
  return f.finish();
}

static std::string writeRecords(StringRef element, const RecordFormat &record,
                                int64_t heads, Sources sources, bool hasScale) {
  FunctionText f = beginWrite("write_records", heads);
  auto [clauses, cache] =
      addRecords(f, "cache", record, text("?x?x{0}", heads));
  if (hasScale) {
    f.words.push_back("scale");
    clauses +=
        text(" scales({0})", f.useTyped("scale", buffer("?", "f32", "?")));
  }
  auto [names, types] = addSources(f, element, heads, sources);
  f.add(text("attn.write_records {0} into %cache[%at]{1}\n      : {2} -> {3}",
             names, clauses, types, cache));
  return f.finish();
}

std::string mlir::attn::writeRecordWrite(StringRef element,
                                         const RecordFormat &record,
                                         int64_t keySize, int64_t restSize) {
  return writeRecords(element, record, 1,
                      {{"key", keySize}, {"rest", restSize}},
                      /*hasScale=*/false);
}

std::string mlir::attn::writeBlockWrite(StringRef element,
                                        const BlockFormat &format,
                                        int64_t heads, int64_t size) {
  return writeRecords(element, format.getRecord(size), heads, {{"key", size}},
                      format.hasCommonScale);
}

//===----------------------------------------------------------------------===//
// The indexer
//===----------------------------------------------------------------------===//

std::string mlir::attn::writeIndexerLogits(int64_t heads, int64_t headSize,
                                           int64_t page,
                                           ArrayRef<StringRef> ranges) {
  Storage storage{"f8E4M3FN", page};
  FunctionText f;
  f.words = {text("indexer_{0}_h{1}_k{2}{0}", storage.element, heads, headSize),
             page ? text("paged{0}", page) : "ragged"};
  std::string query =
      buffer(text("?x{0}x{1}", heads, headSize), storage.element);
  f.use("q", query);

  std::string slots = page ? text("?x{0}x1", page) : "?x1";
  std::string types = buffer(text("{0}x{1}", slots, headSize), storage.element);
  std::string op = f.use("k", types);
  if (page) {
    std::string table = buffer("?x?", "i32");
    types += ", " + table;
    op = text("paged_kv {0}[{1}]", op, f.use("page_table", table));
    op += text(" lengths({0})", f.use("lengths"));
  } else {
    op = text("ragged_kv {0} starts({1})", op, f.use("k_starts"));
  }
  std::string keys = getViewType(storage, 1, headSize);
  f.add(text("%keys = attn.{0} token_scales({1})\n      : {2} -> {3}", op,
             f.useTyped("k_scales", buffer(slots, "f32", "?")), types, keys));

  std::string clauses =
      text(" weights({0})",
           f.useTyped("weights", buffer(text("?x{0}", heads), "f32", "?")));
  for (StringRef name : ranges) {
    f.words.push_back(name.str());
    clauses += text(" {0}({1})", name, f.use(name.str()));
  }
  std::string out = buffer("?x?", "f32");
  f.add(text("attn.indexer_logits packed %q, %keys{0}\n"
             "      into {1} : {2}, {3} -> {4}",
             clauses, f.use("out", out), query, keys, out));
  return f.finish();
}
