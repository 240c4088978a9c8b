//===- WorkDivision.h - How an op's queries form tiles ----------*- C++ -*-===//

#ifndef ATTN_ANALYSIS_WORKDIVISION_H
#define ATTN_ANALYSIS_WORKDIVISION_H

#include "attn/Dialect/Attn/IR/Attn.h"
#include "attn/Support/Scalar.h"

namespace mlir::attn {

/// The query heads of a group read the same keys, so a tile packs them: row `r`
/// is head `r % headsPerTile` of token `r / headsPerTile`. A group that exceeds
/// a tile is cut into chunks, with one token a tile. Each token that lists its
/// own keys has tiles of its own too.
class WorkDivision {
public:
  /// `op` must have a schedule.
  explicit WorkDivision(AttentionOpInterface op);

  bool isRagged;
  int64_t headsPerTile;
  int64_t tokensPerTile;
  int64_t chunksPerGroup;
  /// Tiles side by side on the same tokens.
  int64_t headTiles;
  /// Only if the op is not ragged.
  int64_t tilesPerSequence;

  /// Numbers a sequence's tiles of tokens from here on, whatever the hints say.
  /// That leaves enough for any length, and needs no prefix sum.
  Scalar getFirstTile(Scalar sequence, Scalar firstToken) const;

  // These build host arithmetic, on indices.
  Scalar countSequences(ScalarBuilder &b);
  /// Those of `getFirstTile`.
  Scalar countNumberedTiles(ScalarBuilder &b);
  /// The host does not know ragged lengths, so it allows each sequence a
  /// started tile, and some tiles stay empty.
  Scalar countTokenTiles(ScalarBuilder &b);
  /// The tiles of the longest sequence, if allowing each that many leaves no
  /// more empty; otherwise 0.
  Scalar getTilesForEach(ScalarBuilder &b);

private:
  AttentionOpInterface op;
};

/// The fewest rows of a tensor copy: one period of the swizzle.
constexpr int64_t kFinestBox = 8;

/// The partitions and columns that a GPU's warp merges in one step.
constexpr TileShape kNarrowMerge{32, 16}, kWideMerge{8, 128};

/// What the host expects of the most queries that a sequence has. With
/// `longest`, a sequence may still have more.
Scalar getMostQueries(ScalarBuilder &b, AttentionOpInterface op);

/// The same for the left side of the window; negative if there may be no bound.
Scalar getLeftBound(ScalarBuilder &b, AttentionOpInterface op);

/// The same for the keys that a sequence's queries see, given the window or
/// their lists.
Scalar getReach(ScalarBuilder &b, AttentionOpInterface op);

/// A GPU's SMs, or a CPU's threads.
Scalar countProcessors(ScalarBuilder &b);

/// The parts that a group of `members` sequences needs for `extra` partitions.
Scalar countParts(Scalar members, Scalar extra);

/// Of one head's key and value together.
int64_t getBytesPerKey(AttentionOpInterface op);

/// Whether records are unpacked on their way into shared memory.
bool hasRecords(AttentionOpInterface op);

/// Whether the score region reads a buffer at a place that depends on the key.
bool loadsKeyBias(AttentionOpInterface op);

/// Whether the keys have 8 bits, or scales for their blocks.
bool isQuantized(AttentionOpInterface op);

/// Whether weights times the values' token scales may leave the range of their
/// type, unless a common factor keeps them in it.
bool needsGain(AttentionOpInterface op);

/// Whether none of queries, keys and values is `attn.unaligned`.
bool hasAlignedInputs(AttentionOpInterface op);

/// Whether the op's buffers can be read by tensor copies.
bool suitsTensorCopies(AttentionOpInterface op);

/// Whether a query may see only some of its sequence's keys.
bool isMasked(AttentionOpInterface op);

} // namespace mlir::attn

#endif // ATTN_ANALYSIS_WORKDIVISION_H
