// RUN: attn-opt %s --verify-roundtrip | attn-opt | FileCheck %s

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16, strided<[?, ?, ?, 1]>>
!table = memref<?x?xi32>
!list = memref<?xi32>
!paged = !attn.kv<heads = 2, dim = 64, f16, page = 16>
!ragged = !attn.kv<heads = 2, dim = 64, f16>
!parts = memref<?x8x?x64xf32>
!stats = memref<?x8x?xf32>

// CHECK-LABEL: @decode
// CHECK: %[[KV:.*]] = attn.paged_kv %arg1[%arg2] lengths(%arg3)
// CHECK-SAME: -> !attn.kv<heads = 2, dim = 64, f16, page = 16>
// CHECK: attn.decode %arg0, %[[KV]], %[[KV]] scale(%arg4) into %arg5 :
// CHECK: attn.decode causal %arg0 tokens(4), %[[KV]], %[[KV]] scale(%arg4) window(%arg6, %arg6)
// CHECK-SAME: into %arg5 lse(%arg7 : memref<?x8xf32>)
func.func @decode(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list, %scale: f32,
                  %out: !tokens, %reach: i32, %lse: memref<?x8xf32>) {
  %kv = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !paged
  attn.decode %q, %kv, %kv scale(%scale) into %out : !tokens, !paged, !paged -> !tokens
  attn.decode causal %q tokens(4), %kv, %kv scale(%scale) window(%reach, %reach)
      into %out lse(%lse : memref<?x8xf32>) : !tokens, !paged, !paged -> !tokens
  return
}

// CHECK-LABEL: @prefill
// CHECK: attn.ragged_kv %arg1 starts(%arg2) : memref<?x2x64xf16> -> !attn.kv<heads = 2, dim = 64, f16>
// CHECK: attn.prefill %arg0 starts(%arg2)
// CHECK-NEXT: score(%[[S:.*]]: f32, %{{.*}}: i32, %{{.*}}: i32, %{{.*}}: i32, %{{.*}}: i32) {
// CHECK-NEXT: math.tanh %[[S]]
// CHECK: mask(%{{.*}}: i32, %{{.*}}: i32, %{{.*}}: i32, %{{.*}}: i32) {
// CHECK: attn.yield %{{.*}} : i1
func.func @prefill(%q: !tokens, %keys: memref<?x2x64xf16>, %starts: !list, %scale: f32,
                   %out: !tokens) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !ragged
  attn.prefill %q starts(%starts), %kv, %kv scale(%scale) into %out
      : !tokens, !ragged, !ragged -> !tokens
  score(%s: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %t = math.tanh %s : f32
    attn.yield %t : f32
  }
  mask(%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %visible = arith.cmpi ne, %qpos, %kpos : i32
    attn.yield %visible : i1
  }
  return
}

// CHECK-LABEL: @partitions
// CHECK: attn.partial {{.*}} partition_size(512) into %arg4 max(%arg5 : {{.*}}) sum(%arg6 : {{.*}})
// CHECK: attn.merge %arg4 max(%arg5 : {{.*}}) sum(%arg6 : {{.*}}) into %arg7 :
// CHECK: attn.partial %arg0 starts(%arg2), {{.*}} into %arg4 lse(%arg5 : {{.*}})
// CHECK: attn.merge %arg4 starts(%arg2) lse(%arg5 : {{.*}}) into %arg7 :
// CHECK: attn.processors
func.func @partitions(%q: !tokens, %keys: memref<?x2x64xf16>, %starts: !list, %scale: f32,
                      %parts: !parts, %max: !stats, %sum: !stats, %out: !tokens) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !ragged
  attn.partial %q, %kv, %kv scale(%scale) partition_size(512) into %parts
      max(%max : !stats) sum(%sum : !stats) : !tokens, !ragged, !ragged -> !parts
  attn.merge %parts max(%max : !stats) sum(%sum : !stats) into %out : !parts -> !tokens
  attn.partial %q starts(%starts), %kv, %kv scale(%scale) into %parts lse(%max : !stats)
      : !tokens, !ragged, !ragged -> !parts
  attn.merge %parts starts(%starts) lse(%max : !stats) into %out : !parts -> !tokens
  %processors = attn.processors
  return
}
