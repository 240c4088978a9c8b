//===- SelectSchedule.cpp - Choose schedules within the budget ------------===//

#include "Candidates.h"
#include "TuningTable.h"
#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/GPU/Transforms/SharedMemory.h"
#include "attn/Pipelines/Pipelines.h"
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
  attn_gpu::SharedMemoryUse memory;
};

struct SelectSchedule : attn::impl::SelectScheduleBase<SelectSchedule> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    registerDialects(registry);
  }

  void runOnOperation() override {
    if (failed(recordTarget()) || failed(readTables()) || failed(selectAll()))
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

  LogicalResult readTables() {
    tables = listed = {};
    if (tuning == "none")
      return success();
    if (!tuning.empty() && failed(tables.read(tuning, &getContext())))
      return failure();
    return tables.readBuiltIn(&getContext());
  }

  LogicalResult selectAll() {
    SmallVector<AttentionOpInterface> ops;
    getOperation().walk([&](AttentionOpInterface op) { ops.push_back(op); });

    // Only the largest need is reported, so that its budget serves all.
    Trial largest;
    Operation *neediest = nullptr;
    for (AttentionOpInterface op : ops) {
      FailureOr<Trial> choice = select(op);
      if (failed(choice))
        return failure();
      op.setScheduleAttr(choice->schedule);
      if (choice->memory.bytes > largest.memory.bytes)
        std::tie(largest, neediest) = std::pair(*choice, op.getOperation());
      if (choice->memory.bytes <= budget)
        report(op, *choice);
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

  void report(Operation *op, const Trial &choice) {
    InFlightDiagnostic remark = emitRemark(op->getLoc());
    remark << chip->name << ": " << choice.schedule;
    if (!chip->isCpu())
      remark << ", " << choice.memory.bytes << " of " << budget
             << " bytes of shared memory";
  }

  /// The best candidate that fits, or else the smallest.
  FailureOr<Trial> select(AttentionOpInterface op) {
    if (!op->getParentOfType<func::FuncOp>())
      return op.emitOpError("must be inside a func.func");
    if (chip->isCpu())
      return Trial{ScheduleAttr::get(&getContext(), getCpuSchedule(op)), {}};
    if (ScheduleAttr written = op.getScheduleAttr()) {
      if (failed(verifyGpuSchedule(op, *chip)))
        return failure();
      return tryOut(op, written);
    }

    Trial best;
    bool bestFits = false;
    SmallVector<ScheduleAttr> candidates = getCandidates(op).takeVector();
    std::ranges::stable_partition(candidates, [&](ScheduleAttr candidate) {
      return !isKnownToSpill(candidate);
    });
    for (ScheduleAttr candidate : candidates) {
      FailureOr<Trial> trial = tryOut(op, candidate);
      if (failed(trial))
        return failure();
      bool fits = trial->memory.bytes <= budget;
      if (fits && list)
        listed.add({TuningKey::of(op, *chip), candidate});
      if (!bestFits &&
          (fits || !best.schedule || trial->memory.bytes < best.memory.bytes))
        std::tie(best, bestFits) = std::pair(*trial, fits);
      if (fits && !list)
        break;
    }
    return best;
  }

  bool isKnownToSpill(ScheduleAttr candidate) {
    auto getNeeds = [](ScheduleAttr schedule) {
      return std::tuple(schedule.getTile(), schedule.getWarps(),
                        schedule.getMma(), schedule.getQuery(),
                        schedule.getEarly());
    };
    auto spilling = getOperation()->getAttrOfType<ArrayAttr>(kSpillingAttrName);
    return spilling && llvm::any_of(spilling, [&](Attribute other) {
             return isa<ScheduleAttr>(other) &&
                    getNeeds(cast<ScheduleAttr>(other)) == getNeeds(candidate);
           });
  }

  SetVector<ScheduleAttr> getCandidates(AttentionOpInterface op) {
    SetVector<ScheduleAttr> candidates;
    for (ScheduleAttr tuned : tables.lookup(TuningKey::of(op, *chip)))
      if (suits(op, tuned))
        candidates.insert(tuned);
    for (const Schedule &ranked : rankGpuCandidates(op, *chip))
      candidates.insert(ScheduleAttr::get(&getContext(), ranked));
    return candidates;
  }

  /// An entry's ranges may take in ops that its schedule cannot run.
  bool suits(AttentionOpInterface op, ScheduleAttr tuned) {
    std::string cause;
    {
      ScopedDiagnosticHandler keep(
          &getContext(), [&](Diagnostic &error) { cause = error.str(); });
      op.setScheduleAttr(tuned);
      LogicalResult verdict = verifyGpuSchedule(op, *chip);
      op.setScheduleAttr(nullptr);
      if (succeeded(verdict) && succeeded(tryOut(op, tuned)))
        return true;
    }
    emitRemark(op.getLoc())
        << "passing over the tuned " << tuned << ": " << cause;
    return false;
  }

  /// Lowers a clone of `op` as far as the allocator, and asks that.
  FailureOr<Trial> tryOut(AttentionOpInterface op, ScheduleAttr schedule) {
    OwningOpRef<ModuleOp> module = ModuleOp::create(op.getLoc());
    (*module)->setAttrs(getOperation()->getAttrs());
    IRMapping clones;
    module->push_back(op->getParentOfType<func::FuncOp>()->clone(clones));
    auto clone = cast<AttentionOpInterface>(clones.lookup(op.getOperation()));
    clone.setScheduleAttr(schedule);
    module->walk([&](Operation *other) {
      if (other != clone && isa<AttentionOpInterface, MergeOp>(other))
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

    Trial trial{schedule, {}};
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
