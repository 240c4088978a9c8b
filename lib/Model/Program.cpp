//===- Program.cpp - The attn program that serves a model -----------------===//
//
// The Python package finds a function in a bundle by its name, and passes
// arguments by theirs. Those are the contract between this file and the
// package's `Variant` and cache programs; test_model.py holds both to it.
//
//===----------------------------------------------------------------------===//

#include "attn/Model/Program.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>
#include <set>

using namespace llvm;
using namespace mlir::attn;

static constexpr StringLiteral kIntList = "memref<?xi32>";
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
class Function {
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

enum class Layout : uint8_t { Paged, Ragged, Batched };

struct Call {
  Layout layout;
  bool isDecode = false;
  /// As the Python package names them.
  std::set<std::string> features = {};
};

/// Writes the functions of one kind of layer.
class LayerWriter {
public:
  LayerWriter(const Layer &layer, StringRef element, StringRef cached,
              int64_t page)
      : layer(layer), element(element.str()), page(page),
        cached(cached.empty() ? element : cached) {}

  std::string writeAttention(Call call) const {
    addFeatures(call);
    bool isPaged = call.layout == Layout::Paged;
    bool isLatent = isPaged && layer.latentSize != 0;
    int64_t kvHeads = isLatent ? 1 : layer.kvHeads;
    int64_t keySize =
        isLatent ? layer.latentSize + layer.ropeSize : layer.headSize;
    int64_t valueSize = isLatent ? layer.latentSize : layer.valueSize;
    StringRef op = call.isDecode ? "decode" : "prefill";
    StringRef unpaged = call.layout == Layout::Ragged ? "ragged" : "batched";

    Function f;
    f.words = {op.str(), element, text("h{0}_kv{1}", layer.heads, kvHeads),
               isPaged ? text("paged{0}", page) : unpaged.str()};
    std::string query =
        buffer(text("?x{0}x{1}", layer.heads, keySize), element);
    f.use("q", query);
    std::string keys = addView(f, call, "k", kvHeads, keySize), values;
    if (isLatent) {
      values = getViewType(call, kvHeads, valueSize);
      f.add(text("%v_view = attn.kv_slice %k_view : {0} -> {1}", keys, values));
      f.words.push_back(text("slice{0}", valueSize));
    } else {
      values = addView(f, call, "v", kvHeads, valueSize);
    }
    append_range(f.words, call.features);

    std::string operands = writeOperands(f, call);
    std::string regions = writeScore(f);
    regions += writeMask(f);
    std::string out =
        buffer(text("?x{0}x{1}", layer.heads, valueSize), element);
    std::string results = f.use("out", out);
    if (call.features.contains("lse"))
      results += text(
          " lse({0})",
          f.useTyped("lse", buffer(text("?x{0}", layer.heads), "f32", "?")));
    f.add(text("attn.{0} {1}\n      into {2} : {3}, {4}, {5} -> {6}{7}", op,
               operands, results, query, keys, values, out, regions));
    return f.finish();
  }

  std::string writeCacheWrite() const {
    Function f;
    f.add("%at = attn.listed_positions " +
          f.useTyped("slots", buffer("?", "i64", "?")));
    if (layer.latentSize != 0) {
      f.words = {"write_mla_h1_slotsi64"};
      addWrite(f, 1, {{"latent", layer.latentSize}, {"rope", layer.ropeSize}},
               "cache", "");
    } else {
      f.words = {text("write_h{0}_slotsi64", layer.kvHeads)};
      addWrite(f, layer.kvHeads, {{"key", layer.headSize}}, "key_cache", "k_");
      addWrite(f, layer.kvHeads, {{"value", layer.valueSize}}, "value_cache",
               "v_");
    }
    return f.finish();
  }

private:
  void addFeatures(Call &call) const {
    for (auto [isPresent, name] :
         {std::pair(layer.reach == Layer::Reach::Window, "window"),
          {layer.reach == Layer::Reach::Chunk, "chunk"},
          {layer.hasSoftcap, "softcap"},
          {layer.hasAlibi, "alibi_slopes"},
          {layer.hasSinks, "sinks"}})
      if (isPresent)
        call.features.insert(name);
  }

  const std::string &getStored(const Call &call) const {
    return call.layout == Layout::Paged ? cached : element;
  }

  std::string getViewType(const Call &call, int64_t heads, int64_t size) const {
    return text("!attn.kv<heads = {0}, dim = {1}, {2}{3}>", heads, size,
                getStored(call),
                call.layout == Layout::Paged ? text(", page = {0}", page) : "");
  }

  /// Defines %`name`_view, and returns its type.
  std::string addView(Function &f, const Call &call, const std::string &name,
                      int64_t heads, int64_t size) const {
    std::string slots = call.layout == Layout::Paged    ? text("?x{0}", page)
                        : call.layout == Layout::Ragged ? "?"
                                                        : "?x?";
    slots += text("x{0}", heads);
    const std::string &stored = getStored(call);
    std::string types = buffer(text("{0}x{1}", slots, size), stored);
    std::string memory = f.use(name, types), op;
    f.words.push_back(text("{0}{1}{2}", name, size, stored));
    if (call.layout == Layout::Ragged) {
      op = text("ragged_kv {0} starts({1})", memory, f.use("k_starts"));
    } else if (call.layout == Layout::Batched) {
      op = text("batched_kv {0} lengths({1})", memory, f.use("lengths"));
      if (call.features.contains("left_padding"))
        op += text(" left({0})", f.use("left_padding"));
    } else {
      types += ", " + buffer("?x?", "i32");
      op = text("paged_kv {0}[{1}]", memory,
                f.use("page_table", buffer("?x?", "i32")));
      op += text(" lengths({0})", f.use("lengths"));
    }
    if (stored == "i8") {
      f.words.push_back("token_scales");
      op += text(" token_scales({0})",
                 f.useTyped(name + "_token_scales", buffer(slots, "f32", "?")));
    } else if (stored != element) {
      f.words.push_back("scale");
      op += text(" scales({0})",
                 f.useTyped(name + "_scale", buffer("?x?", "f32", "?")));
    }
    std::string type = getViewType(call, heads, size);
    f.add(text("%{0}_view = attn.{1}\n      : {2} -> {3}", name, op, types,
               type));
    return type;
  }

  static std::string writeOperands(Function &f, const Call &call) {
    std::string operands =
        call.features.contains("causal") ? "causal %q" : "%q";
    if (!call.isDecode) {
      operands += text(" starts({0})", f.use("q_starts"));
      operands += text(" longest({0})", f.use("max_queries", "i32"));
    }
    operands += text(", %k_view, %v_view scale({0})", f.use("scale", "f32"));
    if (call.features.contains("window")) {
      operands += text(" window({0}", f.use("left", "i32"));
      operands += text(", {0})", f.use("right", "i32"));
    }
    if (call.features.contains("sinks"))
      operands += text(" sinks({0})", f.use("sinks", "memref<?xf32>"));
    return operands;
  }

  std::string writeScore(Function &f) const {
    std::string ops, score = "%s";
    if (layer.hasSoftcap) {
      ops += text(R"(
    %ratio = arith.divf %s, {0} : f32
    %tanh = math.tanh %ratio : f32
    %capped = arith.mulf %tanh, {0} : f32)",
                  f.use("softcap", "f32"));
      score = "%capped";
    }
    if (layer.hasAlibi) {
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

  std::string writeMask(Function &f) const {
    if (layer.reach != Layer::Reach::Chunk)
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

  /// Concatenates `sources`, each a name and a head size, into `cache`.
  void addWrite(Function &f, int64_t heads,
                ArrayRef<std::pair<std::string, int64_t>> sources,
                const std::string &cache, const std::string &prefix) const {
    SmallVector<std::string> names, types;
    int64_t width = 0;
    for (const auto &[name, size] : sources) {
      types.push_back(buffer(text("?x{0}x{1}", heads, size), element));
      names.push_back(f.use(name, types.back()));
      f.words.push_back(text("{0}{1}", size, element));
      width += size;
    }
    std::string pool = buffer(text("?x?x{0}x{1}", heads, width), cached);
    std::string into = f.use(cache, pool) + "[%at]";
    f.words.push_back(cached);
    if (cached == "i8") {
      f.words.push_back("tokenscales");
      into += text(" token_scales({0})",
                   f.useTyped(prefix + "token_scales",
                              buffer(text("?x?x{0}", heads), "f32", "?")));
    } else if (cached != element) {
      f.words.push_back("scale");
      into += text(" scales({0})",
                   f.useTyped(prefix + "scale", buffer("?", "f32", "?")));
    }
    f.add(text("attn.cache_write {0} into {1}\n      : {2} -> {3}",
               join(names, ", "), into, join(types, ", "), pool));
  }

  Layer layer;
  std::string element;
  int64_t page;
  std::string cached;
};
} // namespace

/// Those of a server with a paged cache, then those of transformers' generate.
static SmallVector<Call> listCalls(const Layer &layer) {
  using enum Layout;
  SmallVector<Call> calls = {{Paged, true},
                             {Paged, false, {"causal"}},
                             {Ragged, false, {"causal"}},
                             {Batched, true},
                             {Batched, false, {"causal"}},
                             {Batched, true, {"left_padding"}},
                             {Batched, false, {"causal", "left_padding"}}};
  // MLA attends to a cached context in pieces, and merges the results.
  if (layer.latentSize != 0)
    calls.append(
        {{Ragged, false, {"causal", "lse"}}, {Ragged, false, {"lse"}}});
  return calls;
}

static SmallVector<std::string> writeFunctions(Layer layer, StringRef element,
                                               StringRef cached, int64_t page) {
  SmallVector<std::string> functions;
  LayerWriter writer(layer, element, cached, page);
  for (const Call &call : listCalls(layer))
    functions.push_back(writer.writeAttention(call));
  functions.push_back(writer.writeCacheWrite());
  // transformers leaves out a window or a chunk that hides no key yet.
  layer.reach = Layer::Reach::Full;
  for (const Call &call : listCalls(layer))
    if (call.layout == Layout::Batched &&
        !call.features.contains("left_padding"))
      functions.push_back(
          LayerWriter(layer, element, cached, page).writeAttention(call));
  return functions;
}

/// One device's share of the heads. KV heads are copied if they are too few.
static Expected<Layer> divideHeads(Layer layer, int64_t devices) {
  if (devices < 1 || layer.heads % devices != 0 ||
      (layer.kvHeads % devices != 0 && devices % layer.kvHeads != 0))
    return createStringError(
        text("{0} heads and {1} KV heads cannot be divided among {2} devices",
             layer.heads, layer.kvHeads, devices));
  layer.heads /= devices;
  layer.kvHeads = std::max<int64_t>(1, layer.kvHeads / devices);
  return layer;
}

Expected<std::string> mlir::attn::writeProgram(const Model &model,
                                               const Deployment &deployment) {
  if (deployment.pageSize < 1)
    return createStringError("a page must hold at least one token");
  // Layers that differ only in their attention share a cache write.
  SetVector<std::string, SmallVector<std::string>, std::set<std::string>>
      functions;
  for (const Layer &whole : model.layers) {
    Expected<Layer> layer = divideHeads(whole, deployment.tensorParallel);
    if (!layer)
      return layer.takeError();
    for (StringRef element : model.elements)
      for (StringRef cached : deployment.cacheElements)
        functions.insert_range(
            writeFunctions(*layer, element, cached, deployment.pageSize));
  }
  return join(functions, "\n");
}
