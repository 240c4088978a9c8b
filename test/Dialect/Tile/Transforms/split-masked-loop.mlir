// RUN: attn-opt %s --attn-split-masked-loop | FileCheck %s

#schedule = #attn.schedule<tile = [16, 16]>
!tile = tensor<16x16xf32>

// CHECK-LABEL: @both_edges
// CHECK: %[[LEFT:.*]] = scf.for %{{.*}} = %arg1 to %[[BEGIN:[^ ]*]] {{.*}} = %arg0)
// CHECK-NEXT: attn_tile.map
// CHECK: %[[INTERIOR:.*]] = scf.for %{{.*}} = %[[BEGIN]] to %[[END:[^ ]*]] {{.*}} = %[[LEFT]])
// CHECK-NEXT: scf.yield
// CHECK: scf.for %{{.*}} = %[[END]] to %arg2 {{.*}} = %[[INTERIOR]])
// CHECK-NEXT: attn_tile.map
attn_tile.kernel @both_edges(%init: !tile, %first: i32, %last: i32, %begin: i32, %end: i32,
                             %hidden: f32) attributes {schedule = #schedule} {
  %c1 = arith.constant 1 : i32
  %r = scf.for %j = %first to %last step %c1 iter_args(%s = %init) -> !tile : i32 {
    %masked = attn_tile.mask %s at %j unless_in %begin to %end : !tile {
    ^bb0(%x: f32, %row: i32, %column: i32):
      attn_tile.yield %hidden : f32
    }
    scf.yield %masked : !tile
  }
}

// CHECK-LABEL: @no_left_edge
// CHECK: scf.for
// CHECK-NEXT: scf.yield
// CHECK: scf.for
// CHECK-NEXT: attn_tile.map
// CHECK-NOT: scf.for
attn_tile.kernel @no_left_edge(%init: !tile, %first: i32, %last: i32, %end: i32, %hidden: f32)
    attributes {schedule = #schedule} {
  %c1 = arith.constant 1 : i32
  %r = scf.for %j = %first to %last step %c1 iter_args(%s = %init) -> !tile : i32 {
    %masked = attn_tile.mask %s at %j unless_in %first to %end : !tile {
    ^bb0(%x: f32, %row: i32, %column: i32):
      attn_tile.yield %hidden : f32
    }
    scf.yield %masked : !tile
  }
}

// The interior is what both masks spare, and an edge tile tests each.
// CHECK-LABEL: @two_masks
// CHECK: %[[ONE:.*]] = arith.minsi %arg2, %arg3
// CHECK: %[[BOTH:.*]] = arith.minsi %[[ONE]], %arg4
// CHECK: %[[END:.*]] = arith.maxsi %[[BOTH]], %arg1
// CHECK: scf.for %{{.*}} = %arg1 to %[[END]]
// CHECK-NEXT: scf.yield
// CHECK: scf.for %{{.*}} = %[[END]] to %arg2
// CHECK-COUNT-2: attn_tile.mask
attn_tile.kernel @two_masks(%init: !tile, %first: i32, %last: i32, %one: i32, %other: i32,
                            %hidden: f32) attributes {schedule = #schedule} {
  %c1 = arith.constant 1 : i32
  %lowest = arith.constant -2147483648 : i32
  %r = scf.for %j = %first to %last step %c1 iter_args(%s = %init) -> !tile : i32 {
    %negated = attn_tile.mask %s at %j unless_in %lowest to %one : !tile {
    ^bb0(%x: f32, %row: i32, %column: i32):
      %y = arith.negf %x : f32
      attn_tile.yield %y : f32
    }
    %masked = attn_tile.mask %negated at %j unless_in %first to %other : !tile {
    ^bb0(%x: f32, %row: i32, %column: i32):
      attn_tile.yield %hidden : f32
    }
    scf.yield %masked : !tile
  }
}

// CHECK-LABEL: @unknown_step
// CHECK: scf.for
// CHECK-NEXT: attn_tile.mask
// CHECK-NOT: scf.for
attn_tile.kernel @unknown_step(%init: !tile, %first: i32, %last: i32, %step: i32, %hidden: f32)
    attributes {schedule = #schedule} {
  %r = scf.for %j = %first to %last step %step iter_args(%s = %init) -> !tile : i32 {
    %masked = attn_tile.mask %s at %j unless_in %first to %last : !tile {
    ^bb0(%x: f32, %row: i32, %column: i32):
      attn_tile.yield %hidden : f32
    }
    scf.yield %masked : !tile
  }
}
