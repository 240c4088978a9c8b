//===- Passes.td - Passes on the attn dialect --------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD
#define ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def ExpandMath : Pass<"attn-expand-math", "ModuleOp"> {
  let summary = "Build the rarer functions of regions from plain arithmetic";
  let description = [{
    `acos`, `asin`, `atan`, `erf`, `erfc`, `expm1`, `log1p` and `ipowi` become
    ops that every target has. So do `log` and `log2`, for which a GPU's
    instruction loses all relative accuracy near 1.
  }];
  let dependentDialects = ["arith::ArithDialect", "math::MathDialect"];
}

def NarrowIntegers : Pass<"attn-narrow-integers", "ModuleOp"> {
  let summary = "Compute a region's 64-bit integers in 32 bits where they fit";
  let description = [{
    The ranges start from the number of heads and the greatest length. A
    comparison that they decide becomes a constant.
  }];
  let dependentDialects = ["arith::ArithDialect"];
}

def PackHeads : Pass<"attn-pack-heads", "ModuleOp"> {
  let summary = "Run an op with `kv_heads` as if the mapping were the usual one";
  let description = [{
    The heads of a group can then share their keys. The op itself follows with
    `if_irregular`, and redoes the work if the device finds another mapping.
  }];
}

def SeparateShort : Pass<"attn-separate-short", "ModuleOp"> {
  let summary = "Give the short sequences of a mixed batch an op of their own";
  let description = [{
    Applies to an `attn.prefill` on a cache that has no schedule yet. Each of the
    two ops then gets the schedule that suits it, and is launched only if the
    call's shapes leave it something to do.

    With `overlap`, decodes of moderate length stay with the prompts if those
    fill the device. `attn-tile` spreads them among the prompts, so that some
    processors wait for memory while others multiply.

    With `drafts`, a third op takes the whole batch if `longest` shows that all
    sequences have just a few queries, as when draft tokens are verified.
  }];
  let options = [
    Option<"overlap", "overlap", "bool", "false",
           "The kernel for prompts can stream keys as fast as that for decodes">,
    Option<"drafts", "drafts", "bool", "false",
           "A warp can stream keys for 16 rows of a head size up to 128">
  ];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect",
                           "scf::SCFDialect"];
}

def SeparateLarge : Pass<"attn-separate-large", "ModuleOp"> {
  let summary = "Give large batches of prompts an op of their own";
  let description = [{
    Applies to an `attn.prefill` that has no schedule yet. A copy, marked by the
    internal `attn.large`, takes calls that have many tiles for each processor and
    each sequence. Its schedule would make a small call slower:

    | Op | The copy gets |
    |---|---|
    | Ragged 16-bit keys, head sizes above 64 and up to 128, and either no mask or groups of at least 4 heads | Taller tiles |
    | An 8-bit cache of head size 128, with no pages above 16 tokens, token scales or regions | A second tile of queries, in place of a second tile of bytes |
  }];
  let options = [
    Option<"warpgroups", "warpgroups", "bool", "false", "The target has `wgmma`">
  ];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect",
                           "scf::SCFDialect"];
}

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
    and `attn.merge`. With `splits = auto` there are about as many work
    items as processors. Where lengths may differ by enough to matter, an
    `attn.split` lets the device deal the partitions. Sequences that get one are
    written at once, and the merge is launched only if some may have more.
  }];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect",
                           "scf::SCFDialect"];
}

#endif // ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD
