// RUN: attn-compile %s --target=sm_80 --stop-after=attn-tile -o - 2>%t.remarks | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks

// REMARK: more kernels list the tiles that it leaves

!tokens = memref<?x4x64xf16>
!keys = memref<?x1x64xf16>
!kv = !attn.kv<heads = 1, dim = 64, f16>

// The lanes settle a tile each, and what is left is examined row by row.
// CHECK-LABEL: attn_tile.kernel @attn_striped_classify
// CHECK: attn_tile.scan
// CHECK: scf.while
// CHECK-LABEL: attn_tile.kernel @attn_striped_list
// CHECK-LABEL: attn_tile.kernel @attn_striped_sort
// CHECK-LABEL: attn_tile.kernel @attn_striped(
// CHECK-SAME: %[[TILES:[^:]*]]: memref<?x2x?xi32> {attn.name = "lists of tiles"}
// CHECK: scf.for %[[STEP:[^ ]*]] =
// CHECK: attn_tile.fetch %[[TILES]]
// CHECK: attn_tile.mask %{{.*}} at %[[STEP]] unless_in %c-2147483648_i32 to
func.func @striped(%q: !tokens, %keys: !keys, %starts: memref<?xi32>, %scale: f32, %out: !tokens) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  attn.prefill %q starts(%starts), %k, %k scale(%scale) into %out : !tokens, !kv, !kv -> !tokens
  mask(%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %c300 = arith.constant 300 : i32
    %rest = arith.remui %kpos, %c300 : i32
    %visible = arith.cmpi sle, %rest, %qpos : i32
    attn.yield %visible : i1
  }
  return
}

// CHECK-LABEL: attn_tile.kernel @attn_blocks_classify_blocks
// CHECK: attn_tile.store {{.*}} box [1, 1, 1, 15] {{.*}} -> memref<?x?x?x?xi8>
func.func @blocks(%n: i32, %states: memref<?x?x?x?xi8>) {
  attn.classify_blocks queries(%n) keys(%n) block(128, 128) into %states : memref<?x?x?x?xi8>
  mask(%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %visible = arith.cmpi sle, %kpos, %qpos : i32
    attn.yield %visible : i1
  }
  return
}
