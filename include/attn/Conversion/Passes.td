//===- Passes.td - Passes between the levels ---------------*- tablegen -*-===//

#ifndef ATTN_CONVERSION_PASSES_TD
#define ATTN_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def AttnToTile : Pass<"attn-tile", "ModuleOp"> {
  let summary = "Build the tile program of each attention op";
  let description = [{
    This is the only place where attention is built. Each op becomes a kernel,
    its launch, and the host's checks of the shapes. The kernel packs the query
    heads of a group into one tile, and visits only the tiles of keys that the
    mask's bounds allow. A remark names each conjunct of a mask that gives no
    bound.

    FP8 queries that wait in shared memory for a 16-bit product are first copied
    into workspace, in that type.
  }];
  let dependentDialects = ["arith::ArithDialect", "attn_tile::AttnTileDialect",
                           "math::MathDialect", "memref::MemRefDialect",
                           "scf::SCFDialect"];
}

def TileToCPU : Pass<"convert-attn-tile-to-cpu", "ModuleOp"> {
  let summary = "Turn kernels on tiles into vector code for one work item";
  let description = [{
    Each tile becomes a buffer in the item's scratch memory, and each op a loop
    over vectors of 8 elements. Each kernel becomes an `llvm.func` in a module
    of its own that takes the parameter block, the item and the scratch memory,
    whose size it records as `attn.smem_bytes`.

    16-bit floats are computed in `f32`. A tile that is narrowed only to be
    multiplied keeps its precision.
  }];
  let options = [
    Option<"keepVectors", "keep-vectors", "bool", "false",
           "Leave the bodies in scf, vector and arith, for reading">
  ];
  let dependentDialects = ["arith::ArithDialect", "cf::ControlFlowDialect",
                           "LLVM::LLVMDialect", "math::MathDialect",
                           "scf::SCFDialect", "ub::UBDialect",
                           "vector::VectorDialect"];
}

def GPUToNVVM : Pass<"convert-attn-gpu-to-nvvm", "ModuleOp"> {
  let summary = "Turn kernels on tiles into NVVM code for one thread";
  let description = [{
    Each tile becomes the registers that a thread holds of it, and each kernel
    an `llvm.func` in a `gpu.module` that takes one parameter block.
  }];
  let dependentDialects = ["arith::ArithDialect", "cf::ControlFlowDialect",
                           "gpu::GPUDialect", "LLVM::LLVMDialect",
                           "math::MathDialect", "memref::MemRefDialect",
                           "NVVM::NVVMDialect", "scf::SCFDialect"];
}

#endif // ATTN_CONVERSION_PASSES_TD
