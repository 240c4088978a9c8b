//===- Passes.td - Passes on tile programs -----------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_TILE_TRANSFORMS_PASSES_TD
#define ATTN_DIALECT_TILE_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def SpeculateTanh : Pass<"attn-speculate-tanh", "KernelOp"> {
  let summary = "Take a polynomial for the `tanh` of a tile of small scores";
  let description = [{
    It applies where the argument is the score times some numbers, as under a soft
    cap, and the products are in 16 bits. Each warp tests its own rows.
  }];
  let dependentDialects = ["arith::ArithDialect", "math::MathDialect", "scf::SCFDialect"];
}

def FoldScales : Pass<"attn-fold-scales", "KernelOp"> {
  let summary = "Move factors on the scores into the softmax's exponent";
  let description = [{
    There they cost nothing, since the exponent is a fused multiply-add. That
    takes a positive factor of ordinary size. One that is known only at run time
    gets a mask of its own, by which any other makes every tile an edge tile.
  }];
  let dependentDialects = ["arith::ArithDialect", "math::MathDialect"];
}

def RotateLoop : Pass<"attn-rotate-loop", "KernelOp"> {
  let summary = "Put off each step's last product, if the schedule has `overlap`";
  let description = [{
    The dot that ends an iteration moves, with the load of its right operand,
    into the next iteration. There it follows the first dot directly, and both
    can run while that iteration's other work starts.
  }];
  let dependentDialects = ["arith::ArithDialect", "scf::SCFDialect"];
}

def MakePersistent : Pass<"attn-make-persistent", "ModuleOp"> {
  let summary = "Launch one block for each SM, if the schedule is `persistent`";
  let description = [{
    The blocks claim items through a counter in the workspace, which a small
    kernel clears first. No result depends on which block takes an item.
  }];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect"];
}

def ExpandSoftmax : Pass<"attn-expand-softmax", "KernelOp"> {
  let summary = "Spell out `softmax_step`, as the schedule's `rescale` says";
  let description = [{
    Where it matters to speed, an exponent is one fused multiply-add. Its rounding
    grows with the base, so rows whose base is beyond 4096 take a branch that
    subtracts it first.
  }];
  let dependentDialects = ["arith::ArithDialect", "math::MathDialect",
                           "scf::SCFDialect"];
}

def SplitMaskedLoop : Pass<"attn-split-masked-loop", "KernelOp"> {
  let summary = "Give edge tiles and interior tiles loops of their own";
  let description = [{
    Applies to a loop of step 1 whose counter an `attn_tile.mask` tests. The
    interior loop loses its masks. The others lose the test, if there is only one.
  }];
  let dependentDialects = ["arith::ArithDialect"];
}

#endif // ATTN_DIALECT_TILE_TRANSFORMS_PASSES_TD
