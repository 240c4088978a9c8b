// RUN: attn-opt %s --convert-attn-gpu-to-nvvm --canonicalize | FileCheck %s

module attributes {attn.target = #attn.target<"sm_90a", smem_budget = 49152>} {

// Each item has its own barrier, number and shared memory. What pads the block's
// shared memory is divided in whole KiB.
// CHECK-LABEL: llvm.func @pair
// CHECK: %[[PART:.*]] = nvvm.shfl.sync idx
// CHECK: %[[OFFSET:.*]] = arith.muli %[[PART]], %c4096_i32
// CHECK: llvm.getelementptr %{{.*}}[%[[OFFSET]]]
// CHECK: arith.remui %{{.*}}, %c128_i32
// CHECK: %[[BLOCK:.*]] = nvvm.read.ptx.sreg.ctaid.x
// CHECK: %[[FIRST:.*]] = arith.muli %[[BLOCK]], %c2_i32
// CHECK: arith.addi %[[FIRST]], %[[PART]]
// CHECK: nvvm.barrier id = %[[PART]] number_of_threads = %c128_i32
attn_tile.kernel @pair(%items: i32)
    attributes {schedule = #attn.schedule<tile = [16, 16], kv_warps = 4, items = 2>,
                smem_bytes = 9000} {
  %c0 = arith.constant 0 : i32
  %stack = attn_gpu.scratch "a" at 0 : <1 of <1x1xi32>>
  %buffer = attn_gpu.pick %stack[%c0] : <1 of <1x1xi32>>
  attn_tile.for_work %item in %items {
    attn_gpu.barrier
    attn_gpu.put %item, %buffer[0] : <1x1xi32>
  }
}

// Turns and names never get the same number.
// CHECK-LABEL: llvm.func @single
// CHECK: nvvm.barrier0
// CHECK: %[[TURN:.*]] = arith.addi %{{.*}}, %c1_i32
// CHECK: nvvm.barrier id = %[[TURN]]
// CHECK: nvvm.barrier id = %c3_i32 number_of_threads = %c256_i32
// CHECK: nvvm.barrier id = %c4_i32
// CHECK: nvvm.barrier id = %c3_i32
attn_tile.kernel @single()
    attributes {schedule = #attn.schedule<tile = [128, 16], row_warps = 8>, smem_bytes = 0} {
  attn_gpu.barrier
  attn_gpu.take_turn among 2
  attn_gpu.barrier "first"
  attn_gpu.barrier "second"
  attn_gpu.barrier "first"
}

// CHECK-LABEL: func @host
// CHECK: launch @pair::@pair blocks(%c4)
// CHECK: launch @single::@single blocks(%c7)
func.func @host(%count: i32) {
  %items = arith.constant 7 : index
  attn_tile.launch @pair blocks(%items) ins(%count : i32)
  attn_tile.launch @single blocks(%items)
  return
}

}
