// RUN: attn-opt %s --attn-select-schedule='target=sm_86 smem-budget=49152' --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s

!q = memref<?x8x64xf16>
!keys = memref<?x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>

// CHECK: attn.target = #attn.target<"sm_86", smem_budget = 49152>

// CHECK-LABEL: @chosen
// CHECK: attn.decode {{.*}} {schedule = #attn.schedule<
func.func @chosen(%q: !q, %keys: !keys, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  // expected-remark-re @below {{sm_86: #attn.schedule<{{.*}}>, {{[0-9]+}} of 49152 bytes of shared memory}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}

// Q takes 64 x 64 x 2 bytes, and K and V each 3 x 32 x 64 x 2.
// CHECK-LABEL: @written
// CHECK: {schedule = #attn.schedule<tile = [64, 32], row_warps = 4, depth = 3>}
func.func @written(%q: !q, %keys: !keys, %values: !keys, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  %v = attn.ragged_kv %values starts(%starts) : !keys -> !kv
  // expected-remark @below {{32768 of 49152 bytes}}
  attn.prefill %q starts(%starts), %k, %v scale(%s) into %out
      {schedule = #attn.schedule<tile = [64, 32], row_warps = 4, depth = 3>} : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!keys = memref<?x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: !keys, %values: !keys, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  %v = attn.ragged_kv %values starts(%starts) : !keys -> !kv
  // expected-error @below {{needs 57344 bytes of shared memory, but the budget is 49152}}
  // expected-note @below {{3 x 8192 at}}
  // expected-note @below {{the smallest budget that fits is 57344}}
  attn.decode %q, %k, %v scale(%s) into %out
      {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, depth = 3>} : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!keys = memref<?x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: !keys, %values: !keys, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  %v = attn.ragged_kv %values starts(%starts) : !keys -> !kv
  // expected-error @below {{needs 139264 bytes of shared memory}}
  // expected-note @below {{8 x 8192 at}}
  // expected-note @below {{sm_86 has 101376 bytes}}
  attn.decode %q, %k, %v scale(%s) into %out
      {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, depth = 8>} : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!keys = memref<?x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: !keys, %values: !keys, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  %v = attn.ragged_kv %values starts(%starts) : !keys -> !kv
  // expected-error @below {{sm_86 has no wgmma}}
  attn.decode %q, %k, %v scale(%s) into %out
      {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma>} : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!keys = memref<?x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: !keys, %values: !keys, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  %v = attn.ragged_kv %values starts(%starts) : !keys -> !kv
  // expected-error @below {{a tile's keys must be a multiple of 16}}
  attn.decode %q, %k, %v scale(%s) into %out
      {schedule = #attn.schedule<tile = [16, 24]>} : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!keys = memref<?x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: !keys, %values: !keys, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  %v = attn.ragged_kv %values starts(%starts) : !keys -> !kv
  // expected-error @below {{tile rows must be a multiple of 32}}
  attn.decode %q, %k, %v scale(%s) into %out
      {schedule = #attn.schedule<tile = [48, 16], row_warps = 2>} : !q, !kv, !kv -> !q
  return
}
