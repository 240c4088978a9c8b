// RUN: attn-opt %s --convert-attn-tile-to-cpu | FileCheck %s

// Each tile here takes 256 bytes, so the scratch memory counts the buffers.

!tile = tensor<8x8xf32>
!out = memref<8x8xf32>
#schedule = #attn.schedule<tile = [16, 16]>

// A value that is carried, masked and mapped never moves.
// CHECK: llvm.func @in_place({{.*}} attn.smem_bytes = 256 :
attn_tile.kernel @in_place(%n: i32, %x: f32, %out: !out) attributes {schedule = #schedule} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %init = attn_tile.splat %x : !tile
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%acc = %init) -> !tile : i32 {
    %masked = attn_tile.mask %acc at %i unless_in %c1 to %n : !tile {
    ^bb0(%a: f32, %row: i32, %column: i32):
      attn_tile.yield %x : f32
    }
    %next = attn_tile.map %masked : !tile -> !tile {
    ^bb0(%a: f32, %row: i32, %column: i32):
      %sum = arith.addf %a, %x : f32
      attn_tile.yield %sum : f32
    }
    scf.yield %next : !tile
  }
  attn_tile.store %result, %out[%c0, %c0] box [8, 8] rows %c0 to %n : !tile -> !out
}

// The next iteration reads the input again, so the map may not overwrite it.
// CHECK: llvm.func @invariant_input({{.*}} attn.smem_bytes = 512 :
attn_tile.kernel @invariant_input(%n: i32, %x: f32, %out: !out) attributes {schedule = #schedule} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %input = attn_tile.splat %x : !tile
  scf.for %i = %c0 to %n step %c1 : i32 {
    %negated = attn_tile.map %input : !tile -> !tile {
    ^bb0(%a: f32, %row: i32, %column: i32):
      %b = arith.negf %a : f32
      attn_tile.yield %b : f32
    }
    attn_tile.store %negated, %out[%c0, %c0] box [8, 8] rows %c0 to %i : !tile -> !out
  }
}
