//===- Functions.h - The functions that the package looks up ----*- C++ -*-===//
//
// The Python package finds a function in a bundle by its name, and passes
// arguments by theirs. Those are the contract between these writers and the
// package's programs; test_model.py and test_model_sparse.py hold both to it.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_MODEL_FUNCTIONS_H
#define ATTN_LIB_MODEL_FUNCTIONS_H

#include "Records.h"
#include "llvm/ADT/ArrayRef.h"

#include <optional>
#include <set>

namespace mlir::attn {

/// How the tokens of a cache are stored.
struct Storage {
  /// For records, the type that they are read as.
  std::string element;
  /// 0 if it has no pages.
  int64_t page = 0;
  const RecordFormat *record = nullptr;
  /// In place of a `record`, for heads of any size.
  const BlockFormat *blocks = nullptr;
};

/// How each query lists its keys.
struct KeyList {
  int64_t granule = 1;
  bool isPerHead = false;
  bool hasCounts = false;
  bool skipsOutside = false;
};

/// The package's `Variant`.
struct AttentionCall {
  /// A pooled cache takes lists of slots, and the others lists of positions.
  enum class Layout : uint8_t { Paged, Ragged, Batched, Pooled };

  Layout layout;
  bool isDecode;
  std::string queryElement;
  std::string outElement;
  int64_t heads;
  int64_t kvHeads;
  int64_t keySize;
  int64_t valueSize;
  /// The values are the leading columns of the keys.
  bool isSlice;
  Storage storage;
  /// As the package names them.
  std::set<std::string> features;
  std::optional<KeyList> list = {};
  /// A second pool, which is listed like the first.
  std::optional<Storage> extra = {};
};

std::string writeAttention(const AttentionCall &call);

/// `attnc.plan_prefixes`.
std::string writePlanning(int64_t page);

/// `attnc.cache.write`, from tokens of type `element`.
std::string writeCacheWrite(llvm::StringRef element, llvm::StringRef stored,
                            int64_t heads, int64_t keySize, int64_t valueSize);

/// `attnc.cache.write_mla`. An FP8 cache may be written without its scale.
std::string writeLatentWrite(llvm::StringRef element, llvm::StringRef stored,
                             int64_t latentSize, int64_t ropeSize,
                             bool hasScale = true);

/// `attnc.cache.write_records`, with `restSize` columns in a second argument.
std::string writeRecordWrite(llvm::StringRef element,
                             const RecordFormat &record, int64_t keySize,
                             int64_t restSize = 0);

/// The same for a block-scaled cache.
std::string writeBlockWrite(llvm::StringRef element, const BlockFormat &format,
                            int64_t heads, int64_t size);

/// `attnc.deep_gemm`'s logits, on ragged keys if `page` is 0. `ranges` names
/// the arguments that bound each query's keys.
std::string writeIndexerLogits(int64_t heads, int64_t headSize, int64_t page,
                               llvm::ArrayRef<llvm::StringRef> ranges);

} // namespace mlir::attn

#endif // ATTN_LIB_MODEL_FUNCTIONS_H
