//===- Program.cpp - The attn program that serves a model -----------------===//
//
// Lists the calls that each kind of layer makes, in a server and under
// transformers. Those of sparse layers follow `attnc.vllm`, `attnc.flash_mla`
// and `attnc.deep_gemm`.
//
//===----------------------------------------------------------------------===//

#include "attn/Model/Program.h"
#include "Functions.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace mlir::attn;
using enum AttentionCall::Layout;
using Reach = Layer::Reach;

static constexpr bool kDecode = true, kPrefill = false;
static constexpr int64_t kDensePage = 16;

/// The records that an MLA cache of this layer may have.
static const RecordFormat *getLatentRecord(const Layer &layer) {
  if (layer.reach != Reach::Tokens || layer.latentSize != 512)
    return nullptr;
  if (layer.ropeSize == 0)
    return &kV32RecordWithoutRope;
  return layer.ropeSize == 64 ? &kV32Record : nullptr;
}

/// Null unless `format` is block-scaled.
static const BlockFormat *getBlocks(CacheFormat format) {
  switch (format) {
  case CacheFormat::Nvfp4:
    return &kNvfp4;
  case CacheFormat::Mxfp4:
    return &kMxfp4;
  case CacheFormat::Mxfp8:
    return &kMxfp8;
  default:
    return nullptr;
  }
}

/// The columns of each paged cache that a dense layer has.
static SmallVector<int64_t, 2> getCachedSizes(const Layer &layer) {
  if (layer.latentSize != 0)
    return {layer.latentSize + layer.ropeSize};
  return {layer.headSize, layer.valueSize};
}

namespace {
/// Layers that differ only in their attention share a cache write.
using Functions =
    SetVector<std::string, SmallVector<std::string>, std::set<std::string>>;

/// Adds the functions of one kind of layer, for one element type and cache.
class LayerWriter {
public:
  LayerWriter(Functions &functions, const Layer &layer, StringRef element,
              CacheFormat format, int64_t page)
      : functions(functions), layer(layer), element(element.str()),
        format(format), page(page) {}

  void write() {
    switch (layer.reach) {
    case Reach::Full:
    case Reach::Window:
    case Reach::Chunk:
      return writeDense();
    case Reach::Tokens:
      return writeTokens();
    case Reach::Compressed:
      return writeCompressed();
    case Reach::Blocks:
    case Reach::BlocksOfEachHead:
      return writeBlocks();
    }
  }

private:
  /// The elements of a paged cache that holds no records.
  std::string getStored() const {
    switch (format) {
    case CacheFormat::E4M3:
      return "f8E4M3FN";
    case CacheFormat::E5M2:
      return "f8E5M2";
    case CacheFormat::Int8:
      return "i8";
    default:
      return element;
    }
  }

  /// Outside a cache with pages, MLA has its heads expanded.
  AttentionCall describe(AttentionCall::Layout layout, bool isDecode,
                         std::set<std::string> features = {}) const {
    for (auto [isPresent, name] :
         {std::pair(layer.reach == Reach::Window, "window"),
          {layer.reach == Reach::Chunk, "chunk"},
          {layer.hasSoftcap, "softcap"},
          {layer.hasAlibi, "alibi_slopes"},
          {layer.hasSinks, "sinks"}})
      if (isPresent)
        features.insert(name);
    bool hasPages = layout == Paged || layout == Pooled;
    bool isLatent = hasPages && layer.latentSize != 0;
    return {.layout = layout,
            .isDecode = isDecode,
            .queryElement = element,
            .outElement = element,
            .heads = layer.heads,
            .kvHeads = isLatent ? 1 : layer.kvHeads,
            .keySize =
                isLatent ? layer.latentSize + layer.ropeSize : layer.headSize,
            .valueSize = isLatent ? layer.latentSize : layer.valueSize,
            .isSlice = isLatent || layout == Pooled,
            .storage = hasPages ? Storage{getStored(), page, nullptr,
                                          getBlocks(format)}
                                : Storage{element},
            .features = std::move(features)};
  }

  void add(const AttentionCall &call) {
    functions.insert(writeAttention(call));
  }

  void addListed(AttentionCall call, KeyList list) {
    call.list = list;
    add(call);
  }

  void addCacheWrite() {
    if (const BlockFormat *blocks = getBlocks(format)) {
      for (int64_t size : getCachedSizes(layer))
        functions.insert(writeBlockWrite(
            element, *blocks, layer.latentSize != 0 ? 1 : layer.kvHeads, size));
      return;
    }
    std::string stored = getStored();
    if (layer.latentSize == 0) {
      functions.insert(writeCacheWrite(element, stored, layer.kvHeads,
                                       layer.headSize, layer.valueSize));
      return;
    }
    // vLLM leaves out a scale of 1.
    for (bool hasScale : {true, false})
      functions.insert(writeLatentWrite(element, stored, layer.latentSize,
                                        layer.ropeSize, hasScale));
  }

  /// MLA attends to a cached context in pieces, and merges the results.
  void addPromptsInPieces() {
    add(describe(Ragged, kPrefill, {"causal", "lse"}));
    add(describe(Ragged, kPrefill, {"lse"}));
  }

  /// Those of transformers, for a layer that lists no keys.
  void addUnpaged() {
    add(describe(Batched, kDecode));
    add(describe(Batched, kPrefill, {"causal"}));
    add(describe(Batched, kDecode, {"left_padding"}));
    add(describe(Batched, kPrefill, {"causal", "left_padding"}));
    // It leaves out a window or a chunk that hides no key yet.
    for (AttentionCall call : {describe(Batched, kDecode),
                               describe(Batched, kPrefill, {"causal"})}) {
      call.features.erase("window");
      call.features.erase("chunk");
      add(call);
    }
  }

  /// Those of transformers, whose lists have single tokens.
  void addUnpagedLists() {
    for (bool isDecode : {kDecode, kPrefill})
      addListed(describe(Batched, isDecode), {.hasCounts = true});
  }

  void writeDense() {
    add(describe(Paged, kDecode));
    add(describe(Paged, kPrefill, {"causal"}));
    add(describe(Ragged, kPrefill, {"causal"}));
    addUnpaged();
    if (layer.latentSize != 0) {
      addPromptsInPieces();
    } else if (layer.reach != Reach::Window && layer.reach != Reach::Chunk &&
               !layer.hasAlibi) {
      add(describe(Paged, kPrefill, {"causal", "prefixes"}));
      functions.insert(writePlanning(page));
    }
    addCacheWrite();
  }

  //===--------------------------------------------------------------------===//
  // Sparse layers
  //===--------------------------------------------------------------------===//

  /// For pages of `keys`.
  void addIndexer(int64_t keys) {
    const Indexer &indexer = layer.indexer;
    if (indexer.heads == 0)
      return;
    int64_t padded =
        indexer.isPadded ? alignTo(indexer.heads, 32) : indexer.heads;
    for (int64_t heads : {indexer.heads, padded}) {
      functions.insert(
          writeIndexerLogits(heads, indexer.headSize, 0, {"begins", "ends"}));
      functions.insert(writeIndexerLogits(heads, indexer.headSize, keys, {}));
      functions.insert(
          writeIndexerLogits(heads, indexer.headSize, keys, {"ends"}));
    }
    if (indexer.headSize != kIndexerRecord.codes.count)
      return;
    // Keys may come straight from a norm in f32.
    for (StringRef source : {StringRef(element), StringRef("f32")})
      functions.insert(
          writeRecordWrite(source, kIndexerRecord, indexer.headSize));
  }

  /// `flash_mla_sparse_fwd`, whose keys are never quantised.
  void addSparseForward(bool hasCounts) {
    AttentionCall call = describe(Pooled, kDecode, {"key_lse", "key_max"});
    call.storage = {element, 1};
    addListed(call, {.hasCounts = hasCounts, .skipsOutside = true});
  }

  void writeTokens() {
    const RecordFormat *record =
        format == CacheFormat::Records ? getLatentRecord(layer) : nullptr;
    // vLLM sees its cache as rows, for prompts too.
    AttentionCall rows = describe(Pooled, kDecode);
    rows.storage = {getStored(), 1, record};
    addListed(rows, {.hasCounts = true});
    if (record)
      functions.insert(
          writeRecordWrite(element, *record, layer.latentSize, layer.ropeSize));
    else
      addCacheWrite();

    // FlashMLA has no scales beside a cache, and no record without rope.
    bool suitsFlashMla =
        record ? record == &kV32Record : getStored() == element;
    for (bool hasCounts : {false, true}) {
      AttentionCall pages = describe(Pooled, kDecode, {"key_lse"});
      pages.storage.record = record;
      if (suitsFlashMla)
        addListed(pages, {.hasCounts = hasCounts});
      addSparseForward(hasCounts);
    }

    // A prompt no longer than a list takes the dense path, which has no sinks.
    if (!layer.hasSinks) {
      add(describe(Ragged, kPrefill, {"causal"}));
      addPromptsInPieces();
    }
    addUnpagedLists();
    // vLLM gives pooled keys pages of their own.
    if (layer.granule > 1)
      addIndexer(32);
    addIndexer(layer.granule > 1 ? 64 : page);
  }

  void addTwoCaches(const RecordFormat &recent, const RecordFormat &older) {
    AttentionCall call = describe(Pooled, kDecode, {"key_lse"});
    call.storage = {element, layer.isV41 ? 32 : 64, &recent};
    functions.insert(writeRecordWrite(element, recent, layer.headSize));
    if (layer.granule != 0) {
      call.extra = Storage{element, page / layer.granule, &older};
      functions.insert(writeRecordWrite(element, older, layer.headSize));
      addIndexer(call.extra->page);
    }
    addListed(call, {.hasCounts = true});
    // vLLM pads the heads of its queries.
    call.heads = std::max<int64_t>(8, PowerOf2Ceil(call.heads));
    addListed(call, {.hasCounts = true});
  }

  void writeCompressed() {
    if (format == CacheFormat::Fp4Records) {
      addTwoCaches(kV41Record, kV41Fp4Record);
    } else {
      // Which of these V4.1 has depends on the GPU.
      addTwoCaches(kV4Record, kV4Record);
      if (layer.isV41)
        addTwoCaches(kV41Record, kV41Record);
    }
    addSparseForward(/*hasCounts=*/true);
    if (layer.isV41)
      return;
    if (layer.granule != 0)
      return addUnpagedLists();
    // A window alone is a dense layer too, for servers that keep no records.
    Layer sliding = layer;
    sliding.reach = Reach::Window;
    LayerWriter(functions, sliding, element, CacheFormat::Plain, kDensePage)
        .write();
  }

  void writeBlocks() {
    addCacheWrite();
    AttentionCall prefill = describe(Paged, kPrefill, {"causal"});
    if (layer.reach == Reach::BlocksOfEachHead) {
      KeyList list{.granule = layer.granule,
                   .isPerHead = layer.kvHeads > 1,
                   .skipsOutside = true};
      addListed(describe(Paged, kDecode), list);
      return addListed(prefill, list);
    }
    // Qwen4's layer has one call for all steps, and queries like its cache.
    if (format == CacheFormat::E4M3)
      prefill.queryElement = getStored();
    addListed(prefill, {.granule = layer.granule, .hasCounts = true});
    addUnpagedLists();
  }

  Functions &functions;
  const Layer &layer;
  std::string element;
  CacheFormat format;
  int64_t page;
};
} // namespace

//===----------------------------------------------------------------------===//
// The deployment
//===----------------------------------------------------------------------===//

/// One device's share of the heads. KV heads are copied if they are too few.
static Expected<Layer> divideHeads(Layer layer, int64_t devices) {
  if (devices < 1 || layer.heads % devices != 0 ||
      (layer.kvHeads % devices != 0 && devices % layer.kvHeads != 0))
    return createStringError(formatv(
        "{0} heads and {1} KV heads cannot be divided among {2} devices",
        layer.heads, layer.kvHeads, devices));
  layer.heads /= devices;
  layer.kvHeads = std::max<int64_t>(1, layer.kvHeads / devices);
  return layer;
}

/// The one that was chosen, or else those that vLLM takes for such a model.
static Expected<SmallVector<int64_t>> listPages(const Model &model,
                                                std::optional<int64_t> chosen) {
  if (chosen && *chosen < 1)
    return createStringError("a page must hold at least one token");
  // vLLM chooses 64.
  SmallVector<int64_t> pages = {kDensePage, 64};
  for (const Layer &layer : model.layers) {
    if (layer.reach == Reach::Tokens)
      pages = {64};
    if (layer.reach == Reach::BlocksOfEachHead)
      pages = {128};
    if (layer.reach != Reach::Compressed)
      continue;
    pages =
        layer.isV41 ? SmallVector<int64_t>{64, 128} : SmallVector<int64_t>{256};
    if (chosen && layer.granule != 0 && *chosen % layer.granule != 0)
      return createStringError(
          formatv("a page of {0} tokens holds no whole number of entries of "
                  "{1} tokens ('compress_ratios')",
                  *chosen, layer.granule));
  }
  return chosen ? SmallVector<int64_t>{*chosen} : pages;
}

static Error requireBlocksFit(const Model &model) {
  if (is_contained(model.elements, "f32"))
    return createStringError("a block-scaled cache needs a model in float16 or "
                             "bfloat16; choose one with --dtype");
  for (const Layer &layer : model.layers) {
    if (!is_contained({Reach::Full, Reach::Window, Reach::Chunk}, layer.reach))
      return createStringError("the backends of sparse models take no cache in "
                               "nvfp4, mxfp4 or mxfp8");
    for (int64_t size : getCachedSizes(layer))
      if (size % 64 != 0)
        return createStringError(formatv("a block-scaled cache needs heads of "
                                         "a multiple of 64 columns, not {0}",
                                         size));
  }
  return Error::success();
}

/// Those that `chosen` stands for in this model.
static Expected<SmallVector<CacheFormat>> listFormats(const Model &model,
                                                      CacheFormat chosen) {
  using enum CacheFormat;
  using Formats = SmallVector<CacheFormat>;
  const Layer &first = model.layers.front();
  if (chosen == Fp4Records && !first.isV41)
    return createStringError(
        "only DeepSeek V4.1 takes a cache in nvfp4_ds_mla");
  if (first.reach == Reach::Compressed) {
    if (!is_contained({Usual, E4M3, Records, Fp4Records}, chosen))
      return createStringError("the caches of DeepSeek V4 hold records, so "
                               "--kv-cache-dtype must be fp8_ds_mla");
    return Formats{chosen == Fp4Records ? Fp4Records : Records};
  }
  if (getBlocks(chosen))
    if (Error error = requireBlocksFit(model))
      return error;
  bool hasRecords = any_of(model.layers, getLatentRecord);
  if (chosen == Records && !hasRecords)
    return createStringError(
        "a cache in fp8_ds_mla needs sparse MLA with a 'kv_lora_rank' of 512, "
        "and a 'qk_rope_head_dim' of 64 or 0");
  if (chosen != Usual)
    return Formats{chosen};
  return hasRecords ? Formats{Plain, Records} : Formats{Plain};
}

Expected<std::string> mlir::attn::writeProgram(const Model &model,
                                               const Deployment &deployment) {
  if (is_contained(model.elements, "f32") &&
      any_of(model.layers, [](const Layer &layer) {
        return layer.latentSize != 0 || layer.reach == Reach::Compressed;
      }))
    return createStringError("a latent cache needs a model in float16 or "
                             "bfloat16; choose one with --dtype");
  Expected<SmallVector<int64_t>> pages = listPages(model, deployment.pageSize);
  if (!pages)
    return pages.takeError();
  SmallVector<CacheFormat> formats;
  for (CacheFormat chosen : deployment.cacheFormats) {
    Expected<SmallVector<CacheFormat>> meant = listFormats(model, chosen);
    if (!meant)
      return meant.takeError();
    formats.append(*meant);
  }

  Functions functions;
  for (const Layer &whole : model.layers) {
    Expected<Layer> layer = divideHeads(whole, deployment.tensorParallel);
    if (!layer)
      return layer.takeError();
    for (StringRef element : model.elements)
      for (CacheFormat format : formats)
        for (int64_t page : *pages)
          LayerWriter(functions, *layer, element, format, page).write();
  }
  return join(functions, "\n");
}
