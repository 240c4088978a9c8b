// RUN: attn-opt %s --split-input-file --verify-diagnostics

func.func @f(%n: index) {
  // expected-error @below {{names no kernel: @missing}}
  attn_tile.launch @missing blocks(%n)
  return
}

// -----

attn_tile.kernel @k(%n: i32) attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  attn_tile.yield
}
func.func @f(%n: index) {
  // expected-error @below {{operands do not match the kernel's arguments}}
  attn_tile.launch @k blocks(%n) ins(%n : index)
  return
}

// -----

func.func @f(%n: i32) {
  // expected-error @below {{region must yield ()}}
  attn_tile.for_work %item in %n {
    attn_tile.yield %item : i32
  }
  return
}

// -----

func.func @f() {
  // expected-error @below {{region must take ('i32')}}
  attn_tile.fork 2 {
    attn_tile.yield
  }
  return
}

// -----

func.func @f() {
  attn_tile.fork 2 {
  ^bb0(%outer: i32):
    // expected-error @below {{cannot be nested}}
    attn_tile.fork 2 {
    ^bb0(%inner: i32):
      attn_tile.yield
    }
    attn_tile.yield
  }
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @below {{has a combine region exactly if it has results}}
  %y = attn_tile.fork 2 -> tensor<8x8xf32> {
  ^bb0(%slice: i32):
    attn_tile.yield %x : tensor<8x8xf32>
  }
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @below {{region must take ('tensor<8x8xf32>', 'tensor<8x8xf32>')}}
  %y = attn_tile.fork 2 -> tensor<8x8xf32> {
  ^bb0(%slice: i32):
    attn_tile.yield %x : tensor<8x8xf32>
  } combine {
  ^bb0(%a: tensor<8x8xf32>):
    attn_tile.yield %a : tensor<8x8xf32>
  }
  return
}

// -----

func.func @f(%a: memref<?x?xi32>, %i: i32) {
  // expected-error @below {{needs an index for each dimension}}
  %x = attn_tile.fetch %a[%i] : memref<?x?xi32>
  return
}

// -----

func.func @f(%a: memref<?x64xf16>, %i: i32) {
  // expected-error @below {{needs an index and a positive box extent for each dimension}}
  %x = attn_tile.load %a[%i] box [16, 64] rows %i to %i
      : memref<?x64xf16> -> tensor<16x64xf16>
  return
}

// -----

func.func @f(%a: memref<?x64xf16>, %i: i32) {
  // expected-error @below {{needs an index and a positive box extent for each dimension}}
  %x = attn_tile.load %a[%i, %i] box [0, 64] rows %i to %i
      : memref<?x64xf16> -> tensor<16x64xf16>
  return
}

// -----

func.func @f(%a: memref<?x64xf16>, %i: i32) {
  // expected-error @below {{tile and buffer must have one element type}}
  %x = attn_tile.load %a[%i, %i] box [16, 64] rows %i to %i
      : memref<?x64xf16> -> tensor<16x64xbf16>
  return
}

// -----

func.func @f(%a: memref<?x64xf16>, %i: i32) {
  // expected-error @below {{the boxes overflow the tile}}
  %x = attn_tile.load %a[%i, %i] box [32, 64] rows %i to %i
      : memref<?x64xf16> -> tensor<16x64xf16>
  return
}

// -----

func.func @f(%a: memref<?x64xf16>, %i: i32) {
  // expected-error @below {{a multiple of 8}}
  %x = attn_tile.load %a[%i, %i] box [16, 60] rows %i to %i
      : memref<?x64xf16> -> tensor<16x64xf16>
  return
}

// -----

func.func @f(%a: memref<?x64xf16>, %i: i32) {
  // expected-error @below {{column_dims must be from 1 to the buffer's rank}}
  %x = attn_tile.load %a[%i, %i] box [1, 64] column_dims 3 rows %i to %i
      : memref<?x64xf16> -> tensor<16x64xf16>
  return
}

// -----

func.func @f(%a: memref<?x24x64xf16>, %i: i32, %pages: tensor<2x1xi32>) {
  // expected-error @below {{divide its static extent}}
  %x = attn_tile.load %a[%i, %i, %i] gather(%pages : tensor<2x1xi32>) wrap box [1, 16, 64]
      rows %i to %i : memref<?x24x64xf16> -> tensor<32x64xf16>
  return
}

// -----

func.func @f(%a: memref<?x64xf16>, %i: i32, %pages: tensor<4x1xi32>) {
  // expected-error @below {{gathers by one column or two, of boxes whose extents there are 1}}
  %x = attn_tile.load %a[%i, %i] gather(%pages : tensor<4x1xi32>) box [4, 64] rows %i to %i
      : memref<?x64xf16> -> tensor<16x64xf16>
  return
}

// -----

func.func @f(%x: tensor<8x32xf32>) {
  // expected-error @below {{must take whole groups of 8 columns of its input}}
  %y = attn_tile.slice %x[4] : tensor<8x32xf32> -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8x32xf32>) {
  // expected-error @below {{must take whole groups of 8 columns of its input}}
  %y = attn_tile.slice %x[32] : tensor<8x32xf32> -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @below {{operands must make up the result}}
  %y = attn_tile.concat %x, %x : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x32xf32>
  return
}

// -----

!a = tensor<16x32xf16>
!b = tensor<32x64xbf16>
!c = tensor<16x64xf32>
func.func @f(%a: !a, %b: !b, %c: !c) {
  // expected-error @below {{operands must have one element type}}
  %d = attn_tile.dot %a, %b, %c : !a, !b -> !c
  return
}

// -----

!a = tensor<16x32xf16>
!b = tensor<64x32xf16>
!c = tensor<16x64xf32>
func.func @f(%a: !a, %b: !b, %c: !c) {
  // expected-error @below {{shapes do not form a matrix product}}
  %d = attn_tile.dot %a, %b, %c : !a, !b -> !c
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @below {{cannot broadcast}}
  %y = attn_tile.map %x : tensor<8x8xf32> -> tensor<8x16xf32> {
  ^bb0(%a: f32, %row: i32, %column: i32):
    attn_tile.yield %a : f32
  }
  return
}

// -----

func.func @f(%x: tensor<8x8xf32, #attn_gpu.layout<lanes>>) {
  // expected-error @below {{inputs and result must have one layout}}
  %y = attn_tile.map %x : tensor<8x8xf32, #attn_gpu.layout<lanes>> -> tensor<8x8xf32> {
  ^bb0(%a: f32, %row: i32, %column: i32):
    attn_tile.yield %a : f32
  }
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @below {{region must take ('f32', 'i32', 'i32')}}
  %y = attn_tile.map %x : tensor<8x8xf32> -> tensor<8x8xf32> {
  ^bb0(%a: f32):
    attn_tile.yield %a : f32
  }
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @below {{region must yield ('i32')}}
  %y = attn_tile.map %x : tensor<8x8xf32> -> tensor<8x8xi32> {
  ^bb0(%a: f32, %row: i32, %column: i32):
    attn_tile.yield %a : f32
  }
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>, %cell: memref<f32>) {
  %y = attn_tile.map %x : tensor<8x8xf32> -> tensor<8x8xf32> {
  ^bb0(%a: f32, %row: i32, %column: i32):
    // expected-error @below {{is not a pure scalar op}}
    memref.store %a, %cell[] : memref<f32>
    attn_tile.yield %a : f32
  }
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>, %i: i32) {
  // expected-error @below {{region must yield ('f32')}}
  %y = attn_tile.mask %x at %i unless_in %i to %i : tensor<8x8xf32> {
  ^bb0(%a: f32, %row: i32, %column: i32):
    attn_tile.yield %row : i32
  }
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @below {{the result's extents must divide the input's}}
  %y = attn_tile.reduce max %x : tensor<8x8xf32> -> tensor<8x3xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @below {{converts}}
  %y = attn_tile.convert %x : tensor<8x8xf32> -> tensor<8x8xf32>
  return
}

// -----

!s = tensor<8x32xf32>
!acc = tensor<16x64xf32>
!base = tensor<8x1xf32>
!sums = tensor<8x8xf32>
func.func @f(%s: !s, %c: f32, %acc: !acc, %base: !base, %sums: !sums) {
  // expected-error @below {{operands must have the same rows}}
  %r:4 = attn_tile.softmax_step %s scale(%c), %acc, %base, %sums : !s, !acc, !base, !sums
  return
}

// -----

!s = tensor<8x32xf32>
!acc = tensor<8x64xf32>
!base = tensor<8x8xf32>
!sums = tensor<8x8xf32>
func.func @f(%s: !s, %c: f32, %acc: !acc, %base: !base, %sums: !sums) {
  // expected-error @below {{base has one column}}
  %r:4 = attn_tile.softmax_step %s scale(%c), %acc, %base, %sums : !s, !acc, !base, !sums
  return
}

// -----

!s = tensor<8x32xf32>
!acc = tensor<8x64xf32>
!base = tensor<8x1xf32>
!sums = tensor<8x5xf32>
func.func @f(%s: !s, %c: f32, %acc: !acc, %base: !base, %sums: !sums) {
  // expected-error @below {{sums a divisor of the scores'}}
  %r:4 = attn_tile.softmax_step %s scale(%c), %acc, %base, %sums : !s, !acc, !base, !sums
  return
}

// -----

func.func @f(%n: i32) {
  // expected-error @below {{region must yield ('i32')}}
  %r:2 = attn_tile.scan %n {
  ^bb0(%i: i32):
    attn_tile.yield
  }
  return
}

// -----

// Only single rows have places in two dimensions.
func.func @f(%a: memref<?x?x64xf16>, %i: i32, %places: tensor<4x2xi32>) {
  // expected-error @below {{gathers by one column}}
  %x = attn_tile.load %a[%i, %i, %i] gather(%places : tensor<4x2xi32>) box [1, 2, 64] rows %i to %i
      : memref<?x?x64xf16> -> tensor<8x64xf16>
  return
}
