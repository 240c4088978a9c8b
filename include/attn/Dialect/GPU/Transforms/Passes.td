//===- Passes.td - Passes towards the GPU ------------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_GPU_TRANSFORMS_PASSES_TD
#define ATTN_DIALECT_GPU_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def AssignLayouts : Pass<"attn-assign-layouts", "attn_tile::KernelOp"> {
  let summary = "Decide which thread holds which element";
  let description = [{
    Dots fix the layout of their accumulator and left operand, and gathers that
    of their indices. Every other op passes its layout on, and tiles that none
    reaches are laid out for coalesced access. A conflict is an error: there is
    no general conversion between layouts.
  }];
  let dependentDialects = ["AttnGPUDialect"];
}

def StageLoads : Pass<"attn-stage-loads", "attn_tile::KernelOp"> {
  let summary = "Route the operands of dots through rings in shared memory";
  let description = [{
    A load becomes a fill and an acquire, with a release after the last use, and
    a dot becomes `attn_gpu.mma`. The results of a fork's slices meet in scratch
    buffers. Nothing overlaps yet.
  }];
  let dependentDialects = ["AttnGPUDialect", "arith::ArithDialect"];
}

def Pipeline : Pass<"attn-pipeline", "attn_tile::KernelOp"> {
  let summary = "Fill rings ahead of their use";
  let description = [{
    Moves each fill in a loop as many iterations ahead as its ring is deep, and
    its gather indices one further, so that no copy waits for a page table.
  }];
  let dependentDialects = ["arith::ArithDialect"];
}

def AllocateSmem : Pass<"attn-allocate-smem", "attn_tile::KernelOp"> {
  let summary = "Place rings and scratch in shared memory, within the budget";
  let description = [{
    Buffers that are never live together share their bytes. The total is exactly
    what the launch asks for.
  }];
}

def LowerSync : Pass<"attn-lower-sync", "attn_tile::KernelOp"> {
  let summary = "Turn rings into slots, `cp.async` groups and barriers";
  let description = [{
    Counts the groups that each wait may leave in flight, and places a barrier
    wherever one thread could otherwise overtake another on shared memory.
  }];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect",
                           "NVVM::NVVMDialect", "scf::SCFDialect"];
}

def RequireAlignment : Pass<"attn-require-alignment", "ModuleOp"> {
  let summary = "Have the host check what 16-byte accesses assume";
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect"];
}

#endif // ATTN_DIALECT_GPU_TRANSFORMS_PASSES_TD
