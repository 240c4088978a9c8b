// RUN: attn-opt %s --attn-widen-queries --attn-select-schedule=target=sm_80 --attn-tile \
// RUN:   --canonicalize 2>/dev/null | FileCheck %s

!starts = memref<?xi32>
!bytes = memref<?x1x32xf8E4M3FN>
!kv = !attn.kv<heads = 1, dim = 32, f8E4M3FN>
!scales = memref<?x1xf32>

// CHECK-LABEL: attn_tile.kernel @attn_fp8_queries
// CHECK: attn_tile.convert {{.*}} : tensor<32x32xf8E4M3FN> -> tensor<32x32xbf16>

// Keys take the type of the widened queries; values take the cheaper f16.
// CHECK-LABEL: attn_tile.kernel @attn_fp8_queries
// CHECK: attn_tile.convert {{.*}}xf8E4M3FN> -> tensor<{{.*}}xbf16>
// CHECK: attn_tile.convert {{.*}}xf8E4M3FN> -> tensor<{{.*}}xf16>

// CHECK-LABEL: func.func @fp8_queries
// CHECK: %[[WIDE:.*]] = memref.alloc({{.*}}) {attn.name = "arg0"} : memref<?x1x32xbf16>
// CHECK: attn_tile.launch {{.*}} outs(%[[WIDE]] :
// CHECK: attn_tile.launch {{.*}} ins({{.*}}%[[WIDE]]
func.func @fp8_queries(%q: !bytes, %keys: !bytes, %values: !bytes, %starts: !starts, %scale: f32,
                       %out: memref<?x1x32xbf16>) {
  %k = attn.ragged_kv %keys starts(%starts) : !bytes -> !kv
  %v = attn.ragged_kv %values starts(%starts) : !bytes -> !kv
  attn.decode %q, %k, %v scale(%scale) into %out : !bytes, !kv, !kv -> memref<?x1x32xbf16>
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
