// RUN: attn-opt %s --attn-select-schedule=target=sm_89 --attn-tile \
// RUN:   --canonicalize 2>/dev/null | FileCheck %s

!starts = memref<?xi32>
!bytes = memref<?x1x32xf8E4M3FN>
!kv = !attn.kv<heads = 1, dim = 32, f8E4M3FN>
!scales = memref<?x1xf32>

// Queries that wait in shared memory are widened by a launch of their own.
// CHECK-LABEL: attn_tile.kernel @attn_in_shared
// CHECK: attn_tile.convert {{.*}} : tensor<32x32xf8E4M3FN> -> tensor<32x32xf16>
// CHECK-LABEL: func.func @in_shared
// CHECK: %[[WIDE:.*]] = memref.alloc({{.*}}) {attn.name = "arg0"} : memref<?x1x32xf16>
// CHECK: attn_tile.launch {{.*}} outs(%[[WIDE]] :
// CHECK: attn_tile.launch {{.*}} ins({{.*}}%[[WIDE]]
func.func @in_shared(%q: !bytes, %keys: !bytes, %values: !bytes, %starts: !starts, %scale: f32,
    %out: memref<?x1x32xbf16>) {
  %k = attn.ragged_kv %keys starts(%starts) : !bytes -> !kv
  %v = attn.ragged_kv %values starts(%starts) : !bytes -> !kv
  attn.decode %q, %k, %v scale(%scale) into %out {schedule = #attn.schedule<tile = [16, 16]>}
      : !bytes, !kv, !kv -> memref<?x1x32xbf16>
  return
}

// CHECK-LABEL: attn_tile.kernel @attn_in_registers
// CHECK: %[[Q:.*]] = attn_tile.convert {{.*}} : tensor<16x32xf8E4M3FN> -> tensor<16x32xf16>
// CHECK: attn_tile.dot %[[Q]], transposed
// CHECK-LABEL: func.func @in_registers
// CHECK-NOT: memref.alloc
func.func @in_registers(%q: !bytes, %keys: !bytes, %values: !bytes, %starts: !starts, %scale: f32,
    %out: memref<?x1x32xbf16>) {
  %k = attn.ragged_kv %keys starts(%starts) : !bytes -> !kv
  %v = attn.ragged_kv %values starts(%starts) : !bytes -> !kv
  attn.decode %q, %k, %v scale(%scale) into %out {schedule = #attn.schedule<tile = [16, 16], query = registers>}
      : !bytes, !kv, !kv -> memref<?x1x32xbf16>
  return
}

// CHECK-LABEL: attn_tile.kernel @attn_as_they_are
// CHECK: attn_tile.dot {{.*}} : tensor<16x32xf8E4M3FN>, tensor<16x32xf8E4M3FN> ->
// CHECK: attn_tile.dot {{.*}} : tensor<16x16xf16>, tensor<16x32xf16> ->
// CHECK-LABEL: func.func @as_they_are
// CHECK-NOT: memref.alloc
func.func @as_they_are(%q: !bytes, %keys: !bytes, %values: !bytes, %starts: !starts, %scale: f32,
    %out: memref<?x1x32xbf16>) {
  %k = attn.ragged_kv %keys starts(%starts) : !bytes -> !kv
  %v = attn.ragged_kv %values starts(%starts) : !bytes -> !kv
  attn.decode %q, %k, %v scale(%scale) into %out {schedule = #attn.schedule<tile = [16, 16], fp8_scores = true>}
      : !bytes, !kv, !kv -> memref<?x1x32xbf16>
  return
}

// Token scales are loaded like their tokens, and in f16 the loop carries a gain.
// CHECK-LABEL: attn_tile.kernel @attn_token_scales
// CHECK: scf.for {{.*}} -> ({{.*}}, tensor<1x1xf32>)
// CHECK: %[[COLUMN:.*]] = attn_tile.load {{.*}} : memref<?x1xf32> -> tensor<[[KEYS:[0-9]+]]x1xf32>
// CHECK: attn_tile.as_row %[[COLUMN]] : {{.*}} -> tensor<1x[[KEYS]]xf32>
func.func @token_scales(%q: memref<?x1x32xf16>, %keys: !bytes, %values: !bytes, %scales: !scales,
                        %starts: !starts, %scale: f32, %out: memref<?x1x32xf16>) {
  %k = attn.ragged_kv %keys starts(%starts) : !bytes -> !kv
  %v = attn.ragged_kv %values starts(%starts) token_scales(%scales : !scales) : !bytes -> !kv
  attn.decode %q, %k, %v scale(%scale) into %out
      : memref<?x1x32xf16>, !kv, !kv -> memref<?x1x32xf16>
  return
}
