//===- AttnAttrs.td - Schedules and targets ----------------*- tablegen -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_ATTNATTRS_TD
#define ATTN_DIALECT_ATTN_IR_ATTNATTRS_TD

include "attn/Dialect/Attn/IR/AttnBase.td"
include "mlir/IR/EnumAttr.td"

class Attn_Enum<string name, string summary, list<I32EnumCase> cases>
    : I32Enum<name, summary, cases> {
  let cppNamespace = "::mlir::attn";
}

def Attn_MmaKind : Attn_Enum<"MmaKind", "matrix instruction", [
  I32EnumCase<"Sync", 0, "sync">,
  I32EnumCase<"Swapped", 1, "swapped">
]>;

def Attn_Residence : Attn_Enum<"Residence", "place of an operand", [
  I32EnumCase<"Shared", 0, "shared">,
  I32EnumCase<"Registers", 1, "registers">
]>;

def Attn_Rescale : Attn_Enum<"Rescale", "rescaling policy", [
  I32EnumCase<"Always", 0, "always">,
  I32EnumCase<"Lazy", 1, "lazy">
]>;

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
    A schedule never changes what is computed. `attn-select-schedule` chooses
    one for each op that has none. One pass applies each field:

    | Field | Meaning | Pass |
    |---|---|---|
    | `tile` | Query rows and keys of one step; a row is a (token, head) pair | `attn-tile` |
    | `row_warps` | Warps that divide the rows | `attn-assign-layouts` |
    | `kv_warps` | Warps that divide the keys, each with its own rings | `attn-tile` |
    | `mma` | `sync`: 16 rows an instruction. `swapped`: operands exchanged, so 8 | `attn-assign-layouts` |
    | `query` | Whether the left operand waits in `shared` memory or in `registers` | `attn-stage-loads` |
    | `depth` | Tiles of K, and of V, in shared memory | `attn-stage-loads` |
    | `rescale` | `always`, or `lazy`: only when a maximum grows by 2^8 | `attn-expand-softmax` |
    | `splits` | Partitions of the keys; `auto` fills the device | `attn-partition` |

    The CPU target honours `splits` alone.

    ```mlir
    #attn.schedule<tile = [128, 64], row_warps = 4, depth = 2>
    ```
  }];
  let parameters = (ins
    Attn_TileField:$tile,
    DefaultValuedParameter<"int64_t", "1">:$row_warps,
    DefaultValuedParameter<"int64_t", "1">:$kv_warps,
    Attn_EnumField<Attn_MmaKind, "Sync">:$mma,
    Attn_EnumField<Attn_Residence, "Shared">:$query,
    DefaultValuedParameter<"int64_t", "1">:$depth,
    Attn_EnumField<Attn_Rescale, "Always">:$rescale,
    Attn_SplitsField:$splits
  );
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let builders = [AttrBuilder<(ins "const Schedule &":$fields)>];
  let extraClassDeclaration = [{
    Schedule getFields() const;
    int64_t getWarps() const { return getRowWarps() * getKvWarps(); }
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
