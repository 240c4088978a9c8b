//===- Passes.td - Passes that run other passes ------------*- tablegen -*-===//

#ifndef ATTN_PIPELINES_PASSES_TD
#define ATTN_PIPELINES_PASSES_TD

include "mlir/Pass/PassBase.td"

def SelectSchedule : Pass<"attn-select-schedule", "ModuleOp"> {
  let summary = "Choose each op's schedule within the shared-memory budget";
  let description = [{
    Keeps a schedule that the user wrote, and otherwise takes the first candidate
    that fits: those of the tuning tables, then the ranked ones. To know what
    fits, it runs the real passes on a clone and reads the allocator's total. A
    remark reports the choice; if nothing fits, the error names the smallest
    budget that would do.

    A candidate may suit only some calls, such as large batches of prompts. If
    it fits, ranks before the usual choice and differs from it, a copy of the op
    takes it, under an `scf.if` on the call's shapes.

    Schedules in the module's `attn.spilling` are passed over, with those that
    need the same registers, as long as another fits.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"sm_90a\"",
           "`cpu`, or a GPU such as `sm_80`">,
    Option<"smemBudget", "smem-budget", "int64_t", "-1",
           "Bytes of shared memory for a block; at most, and by default, all that the target has">,
    Option<"tuning", "tuning", "std::string", "\"\"",
           "A tuning table that goes before the built-in one, or 'none' for neither">,
    Option<"list", "list", "bool", "false",
           "Print every candidate that fits, as a tuning table">
  ];
}

#endif // ATTN_PIPELINES_PASSES_TD
