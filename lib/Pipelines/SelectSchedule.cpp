//===- SelectSchedule.cpp - Choose schedules within the budget ------------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/GPU/Transforms/SharedMemory.h"
#include "attn/Pipelines/Pipelines.h"
#include "attn/Scheduling/Families.h"
#include "attn/Scheduling/TuningTable.h"
#include "attn/Support/Diagnostics.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn {
#define GEN_PASS_DEF_SELECTSCHEDULE
#include "attn/Pipelines/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

namespace {

/// A schedule, with what the allocator makes of it.
struct Trial {
  ScheduleAttr schedule;
  attn_gpu::SharedMemoryUse memory = {};
  Condition condition = nullptr;
};

/// What serves every call, and perhaps what serves some calls better.
struct Choice {
  Trial usual, special = {};
};

struct SelectSchedule : attn::impl::SelectScheduleBase<SelectSchedule> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    registerDialects(registry);
  }

  void runOnOperation() override {
    tables = listed = {};
    if (failed(recordTarget()) || failed(tables.read(tuning, &getContext())) ||
        failed(selectAll()))
      return signalPassFailure();
    if (list)
      listed.print(llvm::outs());
  }

private:
  LogicalResult recordTarget() {
    chip = Chip::lookup(target);
    int64_t limit = chip ? chip->smemLimit : 0;
    budget = smemBudget == -1 ? limit : std::min<int64_t>(smemBudget, limit);
    auto attribute = TargetAttr::getChecked(
        [&] { return emitError(getOperation().getLoc()); }, &getContext(),
        StringRef(target), budget);
    if (!attribute)
      return failure();
    getOperation()->setAttr(AttnDialect::TargetAttrHelper::getNameStr(),
                            attribute);
    return success();
  }

  LogicalResult selectAll() {
    SmallVector<AttentionOpInterface> ops;
    getOperation().walk([&](AttentionOpInterface op) { ops.push_back(op); });

    // Only the largest need is reported, so that its budget serves all.
    Trial largest;
    Operation *neediest = nullptr;
    for (AttentionOpInterface op : ops) {
      FailureOr<Choice> choice = select(op);
      if (failed(choice))
        return failure();
      auto &[usual, special] = *choice;
      if (usual.memory.bytes > largest.memory.bytes)
        std::tie(largest, neediest) = std::pair(usual, op.getOperation());
      if (usual.memory.bytes > budget)
        continue;
      if (special.schedule && special.schedule != usual.schedule)
        apply(special, branchOff(op, special.condition));
      apply(usual, op);
    }
    if (largest.memory.bytes <= budget)
      return success();
    InFlightDiagnostic error = largest.memory.emitOverBudget(
        neediest->getLoc(), largest.schedule, budget);
    if (largest.memory.bytes <= chip->smemLimit)
      error.attachNote() << "the smallest budget that fits is "
                         << largest.memory.bytes;
    else
      error.attachNote() << chip->name << " has " << chip->smemLimit
                         << " bytes";
    return error;
  }

  /// Gives a copy of `op`, which runs instead of it where `condition` holds.
  static AttentionOpInterface branchOff(AttentionOpInterface op,
                                        Condition condition) {
    ScalarBuilder b(op);
    auto branch =
        scf::IfOp::create(b, condition(b, op), /*withElseRegion=*/true);
    op->moveBefore(branch.elseYield());
    return cast<AttentionOpInterface>(branch.getThenBodyBuilder().clone(*op));
  }

  void apply(const Trial &trial, AttentionOpInterface op) {
    op.setScheduleAttr(trial.schedule);
    InFlightDiagnostic remark = emitRemark(op.getLoc());
    remark << chip->name << ": " << trial.schedule;
    if (!chip->isCpu())
      remark << ", " << trial.memory.bytes << " of " << budget
             << " bytes of shared memory";
  }

  /// The usual one is the best candidate that fits, or else the smallest.
  FailureOr<Choice> select(AttentionOpInterface op) {
    if (!op->getParentOfType<func::FuncOp>())
      return op.emitOpError("must be inside a func.func");
    if (chip->isCpu())
      return Choice{{ScheduleAttr::get(&getContext(), getCpuSchedule(op))}};

    Choice choice;
    bool isSettled = false;
    SmallVector<Trial> fitting;
    for (const Candidate &candidate : getCandidates(op)) {
      FailureOr<Trial> trial = tryOut(op, candidate);
      if (failed(trial))
        return failure();
      bool fits = trial->memory.bytes <= budget;
      if (fits && list && !op.getScheduleAttr())
        fitting.push_back(*trial);
      if (isSettled)
        continue;
      if (candidate.condition) {
        if (fits && !choice.special.schedule)
          choice.special = *trial;
        continue;
      }
      if (!choice.usual.schedule ||
          trial->memory.bytes < choice.usual.memory.bytes)
        choice.usual = *trial;
      isSettled = fits;
      if (isSettled && !list)
        break;
    }
    // The usual one is listed first.
    std::ranges::stable_partition(fitting,
                                  std::not_fn(std::mem_fn(&Trial::condition)));
    for (const Trial &trial : fitting)
      listed.add({TuningKey::of(Traits(op), *chip), trial.schedule});
    return choice;
  }

  Candidates getCandidates(AttentionOpInterface op) {
    if (ScheduleAttr written = op.getScheduleAttr())
      return {{.schedule = written.getFields()}};
    Traits traits(op);
    Candidates candidates;
    TuningKey key = TuningKey::of(traits, *chip);
    for (ScheduleAttr tuned : tables.lookup(key))
      if (suits(op, tuned))
        candidates.push_back({.schedule = tuned.getFields()});
    // The built-in table only replaces the schedule for the usual calls.
    Candidates ranked = rankGpuCandidates(traits, *chip);
    auto *usual =
        tables.isCoveredByFile(key)
            ? ranked.begin()
            : llvm::find_if_not(ranked, std::mem_fn(&Candidate::condition));
    candidates.insert(candidates.begin(), ranked.begin(), usual);
    candidates.append(usual, ranked.end());
    std::ranges::stable_partition(candidates, [&](const Candidate &candidate) {
      return !isKnownToSpill(candidate.schedule);
    });
    return candidates;
  }

  bool isKnownToSpill(const Schedule &candidate) {
    auto getNeeds = [](const Schedule &s) {
      return std::tuple(s.tile, s.rowWarps * s.kvWarps * s.colWarps, s.mma,
                        s.query, s.early);
    };
    auto spilling = getOperation()->getAttrOfType<ArrayAttr>(kSpillingAttrName);
    return spilling && llvm::any_of(spilling, [&](Attribute other) {
             return isa<ScheduleAttr>(other) &&
                    getNeeds(cast<ScheduleAttr>(other).getFields()) ==
                        getNeeds(candidate);
           });
  }

  /// An entry's ranges may take in ops that its schedule cannot run.
  bool suits(AttentionOpInterface op, ScheduleAttr tuned) {
    std::string cause;
    {
      ScopedDiagnosticHandler keep(
          &getContext(), [&](Diagnostic &error) { cause = error.str(); });
      if (succeeded(tryOut(op, {.schedule = tuned.getFields()})))
        return true;
    }
    emitRemark(op.getLoc())
        << "passing over the tuned " << tuned << ": " << cause;
    return false;
  }

  /// Lowers a clone of `op` as far as the allocator, and asks that.
  FailureOr<Trial> tryOut(AttentionOpInterface op, const Candidate &candidate) {
    if (std::string obstacle =
            findObstacle(Traits(op), *chip, candidate.schedule);
        !obstacle.empty())
      return op.emitOpError(obstacle);
    auto schedule = ScheduleAttr::get(&getContext(), candidate.schedule);
    OwningOpRef<ModuleOp> module = ModuleOp::create(op.getLoc());
    (*module)->setAttrs(getOperation()->getAttrs());
    IRMapping clones;
    module->push_back(op->getParentOfType<func::FuncOp>()->clone(clones));
    auto clone = cast<AttentionOpInterface>(clones.lookup(op.getOperation()));
    clone.setScheduleAttr(schedule);
    module->walk([&](Operation *other) {
      if (other != clone && isa<AttentionOpInterface, MergeOp, IndexerLogitsOp,
                                PlanPrefixesOp, WidenKVOp>(other))
        other->erase();
    });

    // The real run will make the same remarks.
    ScopedDiagnosticHandler quiet(&getContext(), dropRemarks);
    PassManager pm(&getContext());
    pm.enableVerifier(false);
    SmallVector<Stage> stages = getStages({target, budget});
    auto *own = llvm::find_if(stages, [&](const Stage &stage) {
      return stage.name == getArgument();
    });
    for (const Stage &stage : llvm::make_range(own + 1, stages.end())) {
      if (stage.name == "attn-allocate-smem")
        break;
      stage.addTo(pm);
    }
    if (failed(pm.run(*module)))
      return failure();

    Trial trial{schedule, {}, candidate.condition};
    for (auto kernel : module->getOps<attn_tile::KernelOp>())
      if (attn_gpu::SharedMemoryUse use =
              attn_gpu::allocateSharedMemory(kernel);
          use.bytes > trial.memory.bytes)
        trial.memory = use;
    return trial;
  }

  const Chip *chip = nullptr;
  int64_t budget = 0;
  TuningTable tables, listed;
};

} // namespace
