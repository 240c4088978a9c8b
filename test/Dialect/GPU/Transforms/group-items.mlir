// RUN: attn-opt %s --attn-group-items | FileCheck %s

gpu.module @pair {
  llvm.mlir.global external @smem() {addr_space = 3 : i32} : !llvm.array<0 x i8>

  // What pads the block's shared memory is shared out in whole KiB.
  // CHECK-LABEL: llvm.func @pair
  // CHECK: %[[PART:.*]] = nvvm.shfl.sync idx
  // CHECK: %[[TID:.*]] = nvvm.read.ptx.sreg.tid.x
  // CHECK: %[[THREADS:.*]] = arith.constant 128
  // CHECK: %[[THREAD:.*]] = arith.remui %[[TID]], %[[THREADS]]
  // CHECK: %[[CTA:.*]] = nvvm.read.ptx.sreg.ctaid.x
  // CHECK: %[[FIRST:.*]] = arith.muli %[[CTA]], %c2_i32
  // CHECK: %[[BLOCK:.*]] = arith.addi %[[FIRST]], %[[PART]]
  // CHECK: %[[OFFSET:.*]] = arith.muli %[[PART]], %c4096_i32
  // CHECK: %[[OWN:.*]] = llvm.getelementptr %{{.*}}[%[[OFFSET]]]
  // CHECK: nvvm.barrier id = %[[PART]] number_of_threads = %c128_i32
  // CHECK: llvm.store %[[THREAD]], %[[OWN]]
  // CHECK: llvm.store %[[BLOCK]], %[[OWN]]
  llvm.func @pair() attributes {attn.smem_bytes = 9000,
      attn.schedule = #attn.schedule<tile = [16, 16], kv_warps = 4, items = 2>} {
    %thread = nvvm.read.ptx.sreg.tid.x : i32
    %block = nvvm.read.ptx.sreg.ctaid.x : i32
    %shared = llvm.mlir.addressof @smem : !llvm.ptr<3>
    nvvm.barrier0
    llvm.store %thread, %shared : i32, !llvm.ptr<3>
    llvm.store %block, %shared : i32, !llvm.ptr<3>
    llvm.return
  }
}

gpu.module @single {
  // CHECK-LABEL: llvm.func @single
  // CHECK-NEXT: nvvm.barrier0
  llvm.func @single() attributes {attn.smem_bytes = 0,
      attn.schedule = #attn.schedule<tile = [16, 16], kv_warps = 4>} {
    nvvm.barrier0
    llvm.return
  }
}

// CHECK-LABEL: func @host
// CHECK: launch @pair::@pair blocks(%c4)
// CHECK: launch @single::@single blocks(%c7)
func.func @host() {
  %items = arith.constant 7 : index
  attn_tile.launch @pair::@pair blocks(%items)
  attn_tile.launch @single::@single blocks(%items)
  return
}
