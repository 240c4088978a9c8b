// RUN: attn-opt %s --convert-attn-tile-to-cpu | FileCheck %s

// A kernel ends up alone in its module and reads its arguments from the block.
// Its one tile, of 2 x 8 floats, is all its scratch memory.

// CHECK-NOT: attn_tile.kernel
// CHECK:      module @fill {
// CHECK-NEXT:   llvm.func @fill(%[[BLOCK:.*]]: !llvm.ptr, %[[ITEM:.*]]: i32, %{{.*}}: !llvm.ptr)
// CHECK-SAME:       attn.schedule = #attn.schedule<tile = [16, 16]>
// CHECK-SAME:       attn.smem_bytes = 64
// CHECK-DAG:      %[[AT_VALUE:.*]] = llvm.getelementptr %[[BLOCK]][4]
// CHECK-DAG:      llvm.load %[[AT_VALUE]] {{.*}} -> f32
// CHECK-DAG:      %[[AT_OUT:.*]] = llvm.getelementptr %[[BLOCK]][8]
// CHECK-DAG:      llvm.load %[[AT_OUT]] {{.*}} -> !llvm.ptr
// CHECK:          llvm.icmp "slt" %[[ITEM]]
// CHECK:          llvm.store {{.*}} : vector<8xf32>, !llvm.ptr
attn_tile.kernel @fill(%count: i32, %value: f32, %out: memref<?x8xf32>)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  %c0 = arith.constant 0 : i32
  %c2 = arith.constant 2 : i32
  attn_tile.for_work %item in %count {
    %row = arith.muli %item, %c2 : i32
    %tile = attn_tile.splat %value : tensor<2x8xf32>
    attn_tile.store %tile, %out[%row, %c0] box [2, 8] rows %c0 to %c2
        : tensor<2x8xf32> -> memref<?x8xf32>
  }
}

// CHECK: func.func @host
// CHECK:   attn_tile.launch @fill::@fill blocks
func.func @host(%count: i32, %value: f32, %out: memref<?x8xf32>) {
  %blocks = arith.index_cast %count : i32 to index
  attn_tile.launch @fill blocks(%blocks) ins(%count, %value : i32, f32)
      outs(%out : memref<?x8xf32>)
  return
}
