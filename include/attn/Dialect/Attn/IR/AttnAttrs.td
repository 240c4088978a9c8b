//===- AttnAttrs.td - Schedules and targets ----------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_ATTNATTRS_TD
#define ATTN_DIALECT_ATTN_IR_ATTNATTRS_TD

include "attn/Dialect/Attn/IR/AttnRecords.td"
include "mlir/IR/EnumAttr.td"

class Attn_Enum<string name, string summary, list<I32EnumCase> cases>
    : I32Enum<name, summary, cases> {
  let cppNamespace = "::mlir::attn";
}

def Attn_MmaKind : Attn_Enum<"MmaKind", "matrix instruction", [
  I32EnumCase<"Sync", 0, "sync">,
  I32EnumCase<"Swapped", 1, "swapped">,
  I32EnumCase<"Wgmma", 2, "wgmma">
]>;

def Attn_Residence : Attn_Enum<"Residence", "place of an operand", [
  I32EnumCase<"Shared", 0, "shared">,
  I32EnumCase<"Registers", 1, "registers">
]>;

def Attn_Rescale : Attn_Enum<"Rescale", "rescaling policy", [
  I32EnumCase<"Always", 0, "always">,
  I32EnumCase<"Lazy", 1, "lazy">,
  I32EnumCase<"Speculative", 2, "speculative">
]>;

def Attn_LoadKind : Attn_Enum<"LoadKind", "way into shared memory", [
  I32EnumCase<"Async", 0, "async">,
  I32EnumCase<"Streaming", 1, "streaming">,
  I32EnumCase<"Tma", 2, "tma">,
  I32EnumCase<"Gather", 3, "gather">
]>;

def Attn_MergeKind : Attn_Enum<"MergeKind", "way of merging partitions", [
  I32EnumCase<"Auto", 0, "auto">,
  I32EnumCase<"Narrow", 1, "narrow">,
  I32EnumCase<"Wide", 2, "wide">
]>;

def Attn_Subset : I32EnumAttr<"Subset", "part of a batch", [
  I32EnumAttrCase<"Short", 0, "short">,
  I32EnumAttrCase<"Long", 1, "long">,
  I32EnumAttrCase<"Prefixes", 2, "prefixes">
]> {
  let cppNamespace = "::mlir::attn";
}

class Attn_EnumField<EnumInfo info, string default> : EnumParameter<info> {
  let defaultValue = info.cppType # "::" # default;
}

def Attn_TileField : AttrOrTypeParameter<"TileShape", "[rows, columns]">;

def Attn_SplitsField : DefaultValuedParameter<"int64_t", "1"> {
  let parser = "parseSplits($_parser)";
  let printer = "printSplits($_printer, $_self)";
}

def Attn_ScheduleAttr : AttrDef<Attn_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "Every performance decision about one kernel";
  let description = [{
    A schedule changes results only by rounding. `attn-select-schedule` chooses
    one for each op that has none. Beside it, these passes read a field:

    | Field | Meaning | Passes |
    |---|---|---|
    | `tile` | Query rows and keys of one step; a row is a (token, head) pair | `attn-partition`, `attn-tile` |
    | `row_warps` | Warps that divide the rows | `attn-assign-layouts`, `attn-share-scores` |
    | `kv_warps` | Warps that divide the keys, each with its own rings | `attn-partition`, `attn-tile` |
    | `col_warps` | Copies of the row warps, which compute the same scores and divide the output's columns | `attn-expand-softmax`, `attn-assign-layouts` |
    | `mma` | `sync`: 16 rows an instruction. `swapped`: operands exchanged, so 8. `wgmma`: 64, asynchronous, on sm_90a | `attn-expand-softmax`, `attn-assign-layouts`, `attn-stage-loads` |
    | `fp8_scores` | FP8 queries and keys are multiplied as they are, in [sums of fewer bits](../formats.md#fp8-products). Otherwise both are widened, as weights and values always are | `attn-tile` |
    | `query` | Whether the left operand waits in `shared` memory or in `registers` | `attn-stage-loads` |
    | `depth` | Tiles of K, and of V, in shared memory | `attn-stage-loads` |
    | `query_depth` | Tiles of Q in shared memory | `attn-stage-loads` |
    | `load` | `async`: `cp.async`. `streaming`: the same, first to leave the cache. `tma`: tensor copies by warps of their own. `gather`: the same for queries, but a warpgroup of its own copies keys row by row, and decodes records | `attn-partition`, `attn-tile`, `attn-stage-loads`, `attn-specialize-warps`, `attn-lower-sync`, `convert-attn-gpu-to-nvvm` |
    | `widen` | 8-bit or packed tiles of K, and of V, that wait for a warpgroup of its own to widen them for `wgmma`; 0 for no such warpgroup | `attn-stage-loads`, `convert-attn-gpu-to-nvvm` |
    | `rescale` | `always`. `lazy`: when a maximum grows by 2^8. `speculative`: no maximum is taken unless a sum passes 2^14 | `attn-tile`, `attn-expand-softmax` |
    | `backward` | The last tile of keys comes first. Where a bias favours near keys, the maximum then stops growing at once | `attn-tile` |
    | `overlap` | A step's softmax starts while the step before still multiplies by V | `attn-rotate-loop`, `attn-stage-loads` |
    | `early` | Keys whose exponentials do not wait for that product; each takes registers | `attn-expand-softmax`, `attn-lower-sync`, `convert-attn-gpu-to-nvvm` |
    | `ping_pong` | Warpgroups take turns on the tensor cores | `attn-take-turns` |
    | `share_scores` | Only the first of the `col_warps` computes the scores, and the others read its weights | `attn-share-scores` |
    | `persistent` | One block for each SM, which claims item after item | `attn-partition`, `attn-tile`, `attn-make-persistent` |
    | `section` | MiB of K and V that neighbouring items share; 0 for no limit | `attn-tile` |
    | `splits` | Partitions of the keys; `auto` fills the device, and gives long sequences more | `attn-partition` |
    | `merge` | `narrow`: a warp takes 16 columns of 32 partitions at once. `wide`: more columns and heads, the fewer partitions a sequence has. `auto`: narrow if that makes few work items | `attn-partition` |
    | `prefetch` | The most steps whose tiles a block brings into the L2 cache while the launch before it ends | `attn-prefetch` |
    | `ahead` | Steps by which gathered keys are brought into the L2 cache before their fill | `attn-look-ahead` |
    | `occupancy` | The most blocks on an SM, which spare shared memory enforces as far as the budget allows. Registers are shared out among as many. 0 for no limit | `attn-allocate-smem`, `convert-attn-gpu-to-nvvm` |
    | `items` | Neighbouring work items that run side by side in a block, each with its own warps and shared memory | `attn-partition`, `attn-allocate-smem`, `convert-attn-gpu-to-nvvm` |
    | `cluster` | Blocks that divide an item's keys, on sm_90a. They merge through one another's shared memory, each a share of the columns | `attn-tile`, `attn-stage-loads`, `convert-attn-gpu-to-nvvm` |

    The three fields of warps multiply to the size of a team, which every pass from
    `attn-assign-layouts` on may ask for.

    `wgmma` takes 4, 8 or 12 row warps of 16 rows each. `tma` and `gather` need `wgmma`.
    `overlap`, `ping_pong` and `persistent` need one of them, and `widen` needs `tma`.
    `share_scores` needs several `col_warps`.
    Several `items` take no `wgmma`, and at most 16 warps together.
    A `cluster` has up to 8 blocks, and needs several `kv_warps` and one item.
    The values' size must be a multiple of 16, and of 8 for each block.

    The CPU target honours `splits` alone.

    ```mlir
    #attn.schedule<tile = [128, 64], row_warps = 4, depth = 2>
    ```
  }];
  let parameters = (ins
    Attn_TileField:$tile,
    DefaultValuedParameter<"int64_t", "1">:$row_warps,
    DefaultValuedParameter<"int64_t", "1">:$kv_warps,
    DefaultValuedParameter<"int64_t", "1">:$col_warps,
    Attn_EnumField<Attn_MmaKind, "Sync">:$mma,
    DefaultValuedParameter<"bool", "false">:$fp8_scores,
    Attn_EnumField<Attn_Residence, "Shared">:$query,
    DefaultValuedParameter<"int64_t", "1">:$depth,
    DefaultValuedParameter<"int64_t", "1">:$query_depth,
    Attn_EnumField<Attn_LoadKind, "Async">:$load,
    DefaultValuedParameter<"int64_t", "0">:$widen,
    Attn_EnumField<Attn_Rescale, "Always">:$rescale,
    DefaultValuedParameter<"bool", "false">:$backward,
    DefaultValuedParameter<"bool", "false">:$overlap,
    DefaultValuedParameter<"int64_t", "0">:$early,
    DefaultValuedParameter<"bool", "false">:$ping_pong,
    DefaultValuedParameter<"bool", "false">:$share_scores,
    DefaultValuedParameter<"bool", "false">:$persistent,
    DefaultValuedParameter<"int64_t", "0">:$section,
    Attn_SplitsField:$splits,
    Attn_EnumField<Attn_MergeKind, "Auto">:$merge,
    DefaultValuedParameter<"int64_t", "0">:$prefetch,
    DefaultValuedParameter<"int64_t", "0">:$ahead,
    DefaultValuedParameter<"int64_t", "0">:$occupancy,
    DefaultValuedParameter<"int64_t", "1">:$items,
    DefaultValuedParameter<"int64_t", "1">:$cluster
  );
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let builders = [AttrBuilder<(ins "const Schedule &":$fields)>];
  let extraClassDeclaration = [{
    Schedule getFields() const;
    /// The warps that compute one item.
    int64_t getWarps() const { return getRowWarps() * getKvWarps() * getColWarps(); }
    /// The teams that divide its keys.
    int64_t getSlices() const { return getKvWarps() * getCluster(); }
    bool hasRoles() const { return getFields().hasRoles(); }
    /// Whether a whole warpgroup widens or gathers tiles.
    bool hasCrew() const { return getWiden() > 0 || getLoad() == LoadKind::Gather; }
    int64_t getHelperGroups() const { return hasRoles() + hasCrew(); }
    int64_t getThreads() const {
      return kWarpSize * (getItems() * getWarps() + kWarpgroup * getHelperGroups());
    }
  }];
}

def Attn_TargetAttr : AttrDef<Attn_Dialect, "Target"> {
  let mnemonic = "target";
  let summary = "The device that a module is compiled for";
  let description = [{
    `attn-select-schedule` records its options on the module, as `attn.target`,
    for the passes that follow.

    ```mlir
    #attn.target<"sm_90a", smem_budget = 49152>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$chip, "int64_t":$smemBudget);
  let assemblyFormat = "`<` $chip `,` `smem_budget` `=` $smemBudget `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The target of the module around `op`; reports an error if there is none.
    static FailureOr<TargetAttr> lookup(Operation *op);
    const Chip &getChipInfo() const { return *Chip::lookup(getChip()); }
  }];
}

#endif // ATTN_DIALECT_ATTN_IR_ATTNATTRS_TD
