//===- CacheOps.h - What the cache operations' programs share ---*- C++ -*-===//
//
// These programs have no loop and no product: each work item loads a few tiles
// into registers, changes them and stores them. Bandwidth comes from many small
// items, each with all its loads in flight at once.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_CACHE_CACHEOPS_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_CACHE_CACHEOPS_H

#include "../Common/KernelBuilder.h"

namespace mlir::attn {

/// The elements of one buffer that a work item aims to move.
constexpr int64_t kItemElements = 2048;

/// Gives `tile` enough warps that each thread holds little of it.
ScheduleAttr getCacheSchedule(MLIRContext *context, TileShape tile,
                              const Chip &chip);

/// A kernel whose work item is some heads of one token. They are the rows of
/// its tiles.
class TokenKernel : public KernelBuilder {
public:
  /// `model` is a `[tokens, heads, dim]` buffer; no tile is wider than `width`.
  /// With several `pieces`, so many items share the same heads.
  TokenKernel(Operation *op, Value model, int64_t width, const Chip &chip,
              int64_t pieces = 1);

  Scalar token, firstHead, piece;

  /// The number of tokens, on the host.
  Scalar countTokens() { return host.dim(model, 0); }
  /// Refuses calls in which `buffer`, if there is one, has other tokens.
  void requireTokens(Value buffer);

  /// The item's heads in a buffer that has the dimensions `outer` before them.
  /// A buffer with more after them gives the tile's columns.
  Access accessHeads(Value buffer, ValueRange outer);
  Value load(Value buffer);
  void store(Value tile, Value buffer);

  /// A column with an element for each head.
  Value generate(attn_tile::ElementFn body);

  attn_tile::LaunchOp launch();

private:
  TokenKernel(Operation *op, Value model, TileShape tile, const Chip &chip,
              int64_t pieces);

  Value model;
  int64_t rows, itemsPerToken;
  Scalar rowCount;
};

/// Where a token goes in a cache.
struct CachePlace {
  Scalar page, offset;
  /// If not, the others must not be used.
  Scalar isInside;
};

/// Divides `slot`, an i64, by the page size of `cache`. It is inside if the
/// page is below `pages`, an index of the host's.
CachePlace locateSlot(KernelBuilder &kernel, Scalar slot, Value cache,
                      Scalar pages);

/// The position of a kernel's token.
class TokenPosition {
public:
  TokenPosition(TokenKernel &kernel, Value positions);

  /// An i64; negative if the token has none.
  Scalar position;
  /// With attn.next_positions, the token's sequence and the host's count.
  Scalar sequence, sequences;
  /// There, false for padding, which lies outside every sequence.
  Scalar isOwned;

  CachePlace locateIn(Value cache);

private:
  void follow(NextPositionsOp op);
  Scalar findSequence(Value starts);

  TokenKernel &kernel;
  TileBuilder &b;
  NextPositionsOp next;
};

/// The last extent of a cache of five dimensions, and 1 for any other.
int64_t getColumnGroup(Value cache);

/// The given scale of a head. Only scales for each sequence need `sequence`.
Scalar fetchScale(KernelBuilder &kernel, CacheWriteOp op, Value sequence,
                  Value head);

/// A product with the reciprocal, corrected by its remainder. That rounds as a
/// division does, so ties stay ties, but has no branch and shares the
/// reciprocal along a row.
Scalar divideByReciprocal(Scalar x, Scalar divisor);

/// Replaces the cache operations in `module` by kernels and their launches.
LogicalResult tileCacheOps(ModuleOp module, const Chip &chip);

/// Builds one kernel for all of `ops`, in place of the last.
void tileCacheWrites(ArrayRef<CacheWriteOp> ops, const Chip &chip);
/// The same, with tokens as the rows of its tiles, where `shouldScatter`.
void tileScatter(ArrayRef<CacheWriteOp> ops, const Chip &chip);
bool shouldScatter(ArrayRef<CacheWriteOp> ops, const Chip &chip);

void tileWriteRecords(WriteRecordsOp op, const Chip &chip);
void tileReadRecords(ReadRecordsOp op, const Chip &chip);
void tileRotate(RotateOp op, const Chip &chip);
void tileCopyBlocks(CopyBlocksOp op, const Chip &chip);
void tileMergeStates(MergeStatesOp op, const Chip &chip);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_CACHE_CACHEOPS_H
