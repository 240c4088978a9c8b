//===- Passes.td - Passes on the attn dialect --------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD
#define ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def ExpandMasks : Pass<"attn-expand-masks", "ModuleOp"> {
  let summary = "Turn `causal` and `window` into mask regions";
  let description = [{
    Each becomes a conjunct of the op's `mask` region, so that later passes know
    of one kind of mask only.
  }];
  let dependentDialects = ["arith::ArithDialect"];
}

def Partition : Pass<"attn-partition", "ModuleOp"> {
  let summary = "Split the keys, as the schedule's `splits` says";
  let description = [{
    Replaces `attn.decode` or `attn.prefill` by `attn.partial` into workspace,
    and `attn.merge`. With `splits = auto` the host takes as many partitions as
    give each processor one work item, from the shapes of the call alone, and
    runs the unsplit op if that is one.
  }];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect",
                           "scf::SCFDialect"];
}

#endif // ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD
