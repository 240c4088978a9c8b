// RUN: attn-compile %s --target=cpu --target=sm_80 -o %t.attn
// RUN: attn-run %t.attn --check --device=cpu | FileCheck %s
// RUN: attn-run %t.attn --check --device=emulator | FileCheck %s

// Each kind of op that a region may hold, on values that differ from key to key.

!tokens = memref<?x2x16xf16>
!keys = memref<?x1x16xf16>
!kv = !attn.kv<heads = 1, dim = 16, f16>
!lse = memref<?x2xf32>
#small = #attn.schedule<tile = [16, 16], row_warps = 1>

// CHECK-LABEL: {{^}}floats on
// CHECK: lse: {{.*}}: ok
func.func @floats(%q: !tokens, %keys: !keys, %starts: memref<?xi32>,
                  %scale: f32, %out: !tokens, %lse: !lse) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  attn.prefill %q starts(%starts), %k, %k scale(%scale) into %out
      lse(%lse : !lse) {schedule = #small} : !tokens, !kv, !kv -> !tokens
  score(%s: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %one = arith.constant 1.0 : f32
    %eighth = arith.constant 0.125 : f32
    %size = math.absf %s : f32
    %positive = arith.addf %size, %one : f32
    %log = math.log %positive : f32
    %log2 = math.log2 %positive : f32
    %root = math.sqrt %positive : f32
    %inverse = math.rsqrt %positive : f32
    %negative = arith.negf %size : f32
    %exp = math.exp %negative : f32
    %exp2 = math.exp2 %negative : f32
    %position = arith.uitofp %kpos : i32 to f32
    %step = arith.mulf %position, %eighth : f32
    %floor = math.floor %step : f32
    %ceil = math.ceil %step : f32
    %between = arith.subf %ceil, %floor : f32
    %signed = math.copysign %log, %s : f32
    %a = arith.maximumf %signed, %exp : f32
    %b = arith.minnumf %log2, %root : f32
    %c = math.fma %inverse, %exp2, %between : f32
    %ab = arith.subf %a, %b : f32
    %x = arith.addf %ab, %c : f32
    attn.yield %x : f32
  }
  return
}

// CHECK-LABEL: {{^}}narrow_floats on
// CHECK: lse: {{.*}}: ok
func.func @narrow_floats(%q: !tokens, %keys: !keys, %starts: memref<?xi32>,
                         %scale: f32, %bias: memref<?xbf16>,
                         %gain: memref<2xf16>, %out: !tokens, %lse: !lse) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  attn.prefill %q starts(%starts), %k, %k scale(%scale) into %out
      lse(%lse : !lse) {schedule = #small} : !tokens, !kv, !kv -> !tokens
  score(%s: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    // Without the rounding to bf16, the sum would be off by up to 0.125.
    %large = arith.constant 33.0 : bf16
    %key = arith.index_cast %kpos : i32 to index
    %b = memref.load %bias[%key] : memref<?xbf16>
    %sum = arith.addf %b, %large : bf16
    %bits = arith.bitcast %sum : bf16 to i16
    %sign = arith.constant -32768 : i16
    %flipped = arith.xori %bits, %sign : i16
    %negated = arith.bitcast %flipped : i16 to bf16
    %wide = arith.extf %negated : bf16 to f32
    %h = arith.index_cast %head : i32 to index
    %g = memref.load %gain[%h] : memref<2xf16>
    %position = arith.sitofp %kpos : i32 to f32
    %narrow = arith.truncf %position : f32 to f16
    %product = arith.mulf %g, %narrow : f16
    %slope = arith.extf %product : f16 to f32
    %biased = arith.addf %s, %wide : f32
    %x = arith.subf %biased, %slope : f32
    attn.yield %x : f32
  }
  return
}

// CHECK-LABEL: {{^}}integers on
// CHECK: lse: {{.*}}: ok
func.func @integers(%q: !tokens, %keys: !keys, %starts: memref<?xi32>,
                    %scale: f32, %kinds: memref<40xi8>, %wide: memref<?x?xi64>,
                    %out: !tokens, %lse: !lse) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  attn.prefill %q starts(%starts), %k, %k scale(%scale) into %out
      lse(%lse : !lse) {schedule = #small} : !tokens, !kv, !kv -> !tokens
  mask(%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c3 = arith.constant 3 : i32
    // Negative or beyond the buffer for most keys.
    %offset = arith.subi %kpos, %qpos : i32
    %at = arith.index_cast %offset : i32 to index
    %byte = memref.load %kinds[%at] : memref<40xi8>
    %kind = arith.extui %byte : i8 to i32
    %row = arith.index_cast %qpos : i32 to index
    %column = arith.index_cast %kpos : i32 to index
    %long = memref.load %wide[%row, %column] : memref<?x?xi64>
    %short = arith.trunci %long : i64 to i32
    %down = arith.floordivsi %offset, %c3 : i32
    %up = arith.ceildivsi %offset, %c3 : i32
    %size = math.absi %offset : i32
    %half = arith.shrsi %size, %c1 : i32
    %divisor = arith.maxsi %kind, %c1 : i32
    %quotient = arith.divsi %kpos, %divisor : i32
    %defined = arith.cmpi ne, %kind, %c0 : i32
    %share = arith.select %defined, %quotient, %short : i32
    %a = arith.muli %down, %up : i32
    %b = arith.xori %half, %share : i32
    %hash = arith.addi %a, %b : i32
    %rest = arith.remui %hash, %c3 : i32
    %visible = arith.cmpi ne, %rest, %c0 : i32
    attn.yield %visible : i1
  }
  return
}
