//===- Passes.td - Passes towards the GPU ------------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_GPU_TRANSFORMS_PASSES_TD
#define ATTN_DIALECT_GPU_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def TransposeLoads : Pass<"attn-transpose-loads", "attn_tile::KernelOp"> {
  let summary = "Load a right operand transposed if its rows are adjacent in memory";
  let description = [{
    Copies then move runs of rows instead of single elements. A dot takes its
    right operand either way round, at the same cost.
  }];
}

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
    a dot becomes `attn_gpu.mma`, or an `attn_gpu.mma_async` that is awaited as
    late as possible. The results of a fork's slices meet in scratch
    buffers. Nothing overlaps yet.
  }];
  let dependentDialects = ["AttnGPUDialect", "arith::ArithDialect"];
}

def Prefetch : Pass<"attn-prefetch", "attn_tile::KernelOp"> {
  let summary = "Prefetch a block's first tiles, if the schedule has `prefetch`";
  let description = [{
    A dependent launch starts before the one before it has ended, but must not
    rely on any buffer until it joins. In that time a block guesses its first
    work item from stale fetches, and brings the item's tiles into the L2 cache.
    After the join it reads everything again.
  }];
  let dependentDialects = ["AttnGPUDialect", "arith::ArithDialect",
                           "gpu::GPUDialect", "scf::SCFDialect"];
}

def TakeTurns : Pass<"attn-take-turns", "attn_tile::KernelOp"> {
  let summary = "Let warpgroups issue products in turn, if the schedule has `ping_pong`";
  let description = [{
    One warpgroup's softmax then runs while the tensor cores work for another.
  }];
}

def SpecializeWarps : Pass<"attn-specialize-warps", "attn_tile::KernelOp"> {
  let summary = "Move fills to warps of their own, if the schedule's `load` is `tma` or `gather`";
  let description = [{
    Each ring gets a warp that runs the kernel's loops with only its fills in
    them. One more warp finds the next work item, and sends the numbers that
    describe it to the other roles through a ring. With `gather`, a whole warpgroup
    does the fills in loops.
  }];
  let dependentDialects = ["AttnGPUDialect", "arith::ArithDialect",
                           "gpu::GPUDialect", "scf::SCFDialect"];
}

def LookAhead : Pass<"attn-look-ahead", "attn_tile::KernelOp"> {
  let summary = "Prefetch the tiles of later steps, if the schedule has `ahead`";
  let description = [{
    Records pass through registers, and a wide tile has few buffers. Either way
    too few bytes are in flight to cover the latency of memory, but enough to cover
    that of the L2 cache.
  }];
  let dependentDialects = ["arith::ArithDialect", "scf::SCFDialect"];
}

def Pipeline : Pass<"attn-pipeline", "attn_tile::KernelOp"> {
  let summary = "Fill rings ahead of their use";
  let description = [{
    Moves each fill in a loop as many iterations ahead as its ring is deep, and
    its gather indices one further, so that no copy waits for a page table.
  }];
  let dependentDialects = ["arith::ArithDialect"];
}

def ShareScores : Pass<"attn-share-scores", "attn_tile::KernelOp"> {
  let summary = "Compute once what column warps have copies of, if the schedule has `share_scores`";
  let description = [{
    In a loop with two products, the first set of warps does the first product and
    all that follows from it. The results reach the others through shared memory,
    from where the second product reads its left operand. A remark says so if no loop
    has that form.
  }];
  let dependentDialects = ["arith::ArithDialect", "gpu::GPUDialect",
                           "scf::SCFDialect"];
}

def AllocateSmem : Pass<"attn-allocate-smem", "attn_tile::KernelOp"> {
  let summary = "Place rings and scratch in shared memory, within the budget";
  let description = [{
    Buffers that are never live together share their bytes. The total is exactly
    what the launch asks for, unless the schedule limits the `occupancy`.
  }];
}

def LowerSync : Pass<"attn-lower-sync", "attn_tile::KernelOp"> {
  let summary = "Turn rings into buffers, `cp.async` groups and barriers";
  let description = [{
    Counts the groups that each wait may leave in flight, and places a barrier
    wherever one thread could otherwise overtake another on shared memory. A
    ring between roles gets two mbarriers a buffer instead, and their phases.
  }];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect",
                           "NVVM::NVVMDialect", "scf::SCFDialect"];
}

def DescribeTensors : Pass<"attn-describe-tensors", "ModuleOp"> {
  let summary = "Have the host make a tensor map for each kind of bulk copy";
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect"];
}

def RequireAlignment : Pass<"attn-require-alignment", "ModuleOp"> {
  let summary = "Have the host check what accesses of several elements assume";
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect"];
}

#endif // ATTN_DIALECT_GPU_TRANSFORMS_PASSES_TD
