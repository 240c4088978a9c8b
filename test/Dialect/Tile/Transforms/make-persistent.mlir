// RUN: attn-opt %s --attn-make-persistent | FileCheck %s

// CHECK-LABEL: attn_tile.kernel @claiming_clear(
// CHECK: attn_tile.store
// CHECK-LABEL: attn_tile.kernel @claiming(%arg0: i32, %arg1: memref<1xi32>)
// CHECK: attn_tile.for_work %{{.*}} in %arg0 counter(%arg1 : memref<1xi32>)
attn_tile.kernel @claiming(%items: i32)
    attributes {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma, load = tma,
                                          persistent = true>} {
  attn_tile.for_work %item in %items {}
}

// CHECK-LABEL: attn_tile.kernel @plain(%arg0: i32)
// CHECK-NOT: counter
attn_tile.kernel @plain(%items: i32) attributes {schedule = #attn.schedule<tile = [64, 64]>} {
  attn_tile.for_work %item in %items {}
}

// CHECK-LABEL: func.func @host
// CHECK: %[[COUNTER:.*]] = memref.alloc() : memref<1xi32>
// CHECK: %[[PROCESSORS:.*]] = attn.processors
// CHECK: attn_tile.launch @claiming_clear {{.*}} outs(%[[COUNTER]] :
// CHECK: %[[BLOCKS:.*]] = arith.minsi %arg0, %[[PROCESSORS]]
// CHECK: attn_tile.launch @claiming blocks(%[[BLOCKS]]) {{.*}} outs(%[[COUNTER]] :
// CHECK: attn_tile.launch @plain blocks(%arg0)
func.func @host(%blocks: index, %items: i32) {
  attn_tile.launch @claiming blocks(%blocks) ins(%items : i32)
  attn_tile.launch @plain blocks(%blocks) ins(%items : i32)
  return
}
