//===- Passes.td - Passes on the attn dialect --------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD
#define ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def Attn_TargetOption
    : Option<"target", "target", "std::string", "\"sm_90a\"", "As for `attn-select-schedule`">;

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

def SharePrefixes : Pass<"attn-share-prefixes", "ModuleOp"> {
  let summary = "Attend once to the keys that sequences share";
  let description = [{
    An op with `prefixes` gets an `attn.partial` before it, which takes the queries
    of each group together, and then starts from that op's results. The host leaves
    that out of calls that are too small to repay its launch.

    An op keeps to itself if the members of a group may differ in what they make of
    a key, as under a window, or if it is `invariant`.
  }];
  let options = [Attn_TargetOption];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect",
                           "scf::SCFDialect"];
}

def SeparateShort : Pass<"attn-separate-short", "ModuleOp"> {
  let summary = "Give the short sequences of a mixed batch an op of their own";
  let description = [{
    Applies to an `attn.prefill` on a cache that has no schedule yet. Each of the
    two ops then gets the schedule that suits it, and is launched only if the
    call's shapes leave it something to do.

    The target's families of schedules say which sequences are short. With
    `wgmma`, decodes of moderate length stay with the prompts if those occupy the
    device. On a GPU, a third op may take the whole batch if `longest` shows that
    all sequences have just a few queries, as when draft tokens are verified.
  }];
  let options = [Attn_TargetOption];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect",
                           "scf::SCFDialect"];
}

def WidenOnce : Pass<"attn-widen-once", "ModuleOp"> {
  let summary = "Give long prompts a copy of their quantised keys in 16 bits";
  let description = [{
    Each tile of queries would otherwise widen the keys again. Applies to an
    `attn.prefill` for long sequences whose keys have 8 bits or are block-scaled,
    unless a window or a mask region lets it skip some.

    An `attn.widen_kv` comes before the op, and its twin on the copy after it. The
    host leaves both out of small calls. Otherwise the device decides which runs.
  }];
  let options = [Attn_TargetOption];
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
    items as SMs. Where lengths may differ by enough to matter, an
    `attn.split` lets the device deal the partitions. Sequences that get one are
    written at once, and the merge is launched only if some may have more.
  }];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect",
                           "scf::SCFDialect"];
}

#endif // ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD
