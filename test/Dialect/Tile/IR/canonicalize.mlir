// RUN: attn-opt %s --canonicalize | FileCheck %s

// CHECK-NOT: "always"
// CHECK: attn_tile.require %false, "never"
// CHECK: attn_tile.require %arg0, "perhaps"
func.func @requirements(%unknown: i1) {
  %true = arith.constant true
  %false = arith.constant false
  attn_tile.require %true, "always"
  attn_tile.require %false, "never"
  attn_tile.require %unknown, "perhaps"
  return
}
