//===- Records.h - The cache formats of published models --------*- C++ -*-===//
//
// The package has the same in `attnc.records`.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_MODEL_RECORDS_H
#define ATTN_LIB_MODEL_RECORDS_H

#include "llvm/ADT/StringRef.h"

namespace mlir::attn {

struct RecordFormat {
  /// `count` codes from the byte `offset` on, or nothing if there are none.
  struct Run {
    int64_t count = 0;
    llvm::StringRef code = "";
    int64_t offset = 0;
  };

  int64_t size;
  /// So many of its last bytes lie at the end of the page.
  int64_t tail;
  Run codes;
  Run scales;
  /// Further columns, without scales.
  Run rest = {};
};

inline constexpr RecordFormat kV32Record = {
    656, 0, {512, "f8E4M3FN", 0}, {4, "f32", 512}, {64, "bf16", 528}};
/// A model without rotary columns leaves their bytes unused.
inline constexpr RecordFormat kV32RecordWithoutRope = {656, 0, kV32Record.codes,
                                                       kV32Record.scales};
inline constexpr RecordFormat kV4Record = {
    584, 8, {448, "f8E4M3FN", 0}, {7, "f8E8M0FNU", 576}, {64, "bf16", 448}};
inline constexpr RecordFormat kV41Record = {
    528, 0, {512, "f8E4M3FN", 0}, {16, "f8E8M0FNU", 512}};
inline constexpr RecordFormat kV41Fp4Record = {
    288, 0, {512, "f4E2M1FN", 0}, {32, "f8E4M3FN", 256}};
inline constexpr RecordFormat kIndexerRecord = {
    132, 4, {128, "f8E4M3FN", 0}, {1, "f32", 128}};

/// A format that a head of any multiple of 64 columns can have.
struct BlockFormat {
  llvm::StringRef code;
  int64_t bits;
  /// Each `block` of columns has one `scale`.
  llvm::StringRef scale;
  int64_t block;
  /// Whether each cache has one more scale, as an FP8 cache does.
  bool hasCommonScale = false;

  RecordFormat getRecord(int64_t columns) const {
    int64_t body = columns * bits / 8, blocks = columns / block;
    return {body + blocks, blocks, {columns, code, 0}, {blocks, scale, body}};
  }
};

inline constexpr BlockFormat kNvfp4 = {"f4E2M1FN", 4, "f8E4M3FN", 16, true};
inline constexpr BlockFormat kMxfp4 = {"f4E2M1FN", 4, "f8E8M0FNU", 32};
inline constexpr BlockFormat kMxfp8 = {"f8E4M3FN", 8, "f8E8M0FNU", 32};

} // namespace mlir::attn

#endif // ATTN_LIB_MODEL_RECORDS_H
