// RUN: attn-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// Fields at their defaults are not printed.
// CHECK: #attn.schedule<tile = [16, 32]>
module attributes {test.a = #attn.schedule<tile = [16, 32], depth = 1, load = async>} {}

// -----

// CHECK: <tile = [8, 16], kv_warps = 4, mma = swapped, query = registers, depth = 2, load = streaming, rescale = lazy, splits = auto>
module attributes {test.a = #attn.schedule<
    splits = auto, tile = [8, 16], kv_warps = 4, mma = swapped, query = registers, depth = 2,
    load = streaming, rescale = lazy>} {}

// -----

// CHECK: <tile = [128, 80], row_warps = 8, mma = wgmma, query_depth = 2, load = tma, rescale = speculative, overlap = true, early = 16, ping_pong = true, persistent = true, section = 16, splits = 3>
module attributes {test.a = #attn.schedule<
    tile = [128, 80], row_warps = 8, mma = wgmma, query_depth = 2, load = tma,
    rescale = speculative, overlap = true, early = 16, ping_pong = true, persistent = true,
    section = 16, splits = 3>} {}

// -----

// CHECK: #attn.target<"sm_86", smem_budget = 49152>
module attributes {attn.target = #attn.target<"sm_86", smem_budget = 49152>} {}

// -----

// expected-error @below {{tile rows must be from 1 to 512, not 0}}
#bad = #attn.schedule<tile = [0, 16]>

// -----

// expected-error @below {{tile columns must be from 1 to 256, not 512}}
#bad = #attn.schedule<tile = [16, 512]>

// -----

// expected-error @below {{row_warps must be from 1 to 16, not 17}}
#bad = #attn.schedule<tile = [16, 16], row_warps = 17>

// -----

// expected-error @below {{kv_warps must be from 1 to 16, not 0}}
#bad = #attn.schedule<tile = [16, 16], kv_warps = 0>

// -----

// expected-error @below {{depth must be from 1 to 8, not 9}}
#bad = #attn.schedule<tile = [16, 16], depth = 9>

// -----

// expected-error @below {{query_depth must be from 1 to 4, not 5}}
#bad = #attn.schedule<tile = [16, 16], query_depth = 5>

// -----

// expected-error @below {{section must be from 0 to 1024, not -1}}
#bad = #attn.schedule<tile = [16, 16], section = -1>

// -----

// expected-error @below {{splits must be from 0 to 4096, not 4097}}
#bad = #attn.schedule<tile = [16, 16], splits = 4097>

// -----

// expected-error @below {{row_warps and kv_warps cannot both exceed 1}}
#bad = #attn.schedule<tile = [32, 16], row_warps = 2, kv_warps = 2>

// -----

// expected-error @below {{mma = swapped needs row_warps = 1}}
#bad = #attn.schedule<tile = [32, 16], row_warps = 2, mma = swapped>

// -----

// expected-error @below {{mma = wgmma needs 4, 8 or 12 row_warps}}
#bad = #attn.schedule<tile = [32, 16], row_warps = 2, mma = wgmma>

// -----

// expected-error @below {{16 tile rows for each}}
#bad = #attn.schedule<tile = [128, 16], row_warps = 4, mma = wgmma>

// -----

// expected-error @below {{load = tma needs mma = wgmma}}
#bad = #attn.schedule<tile = [16, 16], load = tma>

// -----

// expected-error @below {{persistent need load = tma}}
#bad = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma, overlap = true>

// -----

// expected-error @below {{early needs overlap and rescale = speculative}}
#bad = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma, load = tma, early = 8>

// -----

// expected-error @below {{several items take no wgmma, and at most 16 warps}}
#bad = #attn.schedule<tile = [8, 16], kv_warps = 8, items = 3>

// -----

// expected-error @below {{ping_pong needs 8 or 12 warps}}
#bad = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma, load = tma, ping_pong = true>

// -----

// expected-error @below {{unknown target 'sm_70'; the targets are cpu, sm_80}}
#bad = #attn.target<"sm_70", smem_budget = 0>

// -----

// expected-error @below {{budget cannot be negative}}
#bad = #attn.target<"sm_80", smem_budget = -2>

// -----

// expected-error @below {{col_warps must be from 1 to 4, not 8}}
#bad = #attn.schedule<tile = [64, 16], row_warps = 4, col_warps = 8>

// -----

// expected-error @below {{col_warps and kv_warps cannot both exceed 1}}
#bad = #attn.schedule<tile = [16, 16], kv_warps = 2, col_warps = 2>

// -----

// expected-error @below {{mma = wgmma takes at most 12 warps}}
#bad = #attn.schedule<tile = [64, 16], row_warps = 4, col_warps = 4, mma = wgmma>
