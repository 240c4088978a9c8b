//===- PromptTiles.h - The tiles of queries in a ragged batch ---*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_PROMPTTILES_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_PROMPTTILES_H

#include "../Common/KernelBuilder.h"
#include "attn/Analysis/WorkDivision.h"

namespace mlir::attn {

/// Orders the tiles that WorkDivision numbers.
class PromptTiles {
public:
  PromptTiles(KernelBuilder &kernel, AttentionOpInterface op);

  struct Choice {
    Scalar tile, sequence;
    /// Whether decodes are spread among the prompts.
    Scalar isMixed;
  };

  /// The tile that is taken after `rank` others, of `count`. Whatever the
  /// lengths and offsets hold, each is taken once.
  Choice choose(Scalar rank, Scalar count);

  Scalar getFirstTile(Scalar sequence);
  Scalar findSequence(Scalar tile);

private:
  /// Adjacent sequences, and their tiles.
  struct Run {
    Span sequences, tiles;
  };

  /// The tiles of prompts, and how many of the others alternate with them.
  struct Plan {
    Span prompts;
    Scalar spread;
  };

  /// The decodes at one end of the batch, and the other sequences.
  std::pair<Run, Run> findRuns(Scalar count);
  Scalar estimateSteps(Span sequences);
  Scalar countSpread(const Run &decodes, const Run &prompts);
  Plan makePlan(Scalar count);

  KernelBuilder &kernel;
  TileBuilder &b;
  AttentionOpInterface op;
  WorkDivision work;
  Scalar sequences;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_PROMPTTILES_H
