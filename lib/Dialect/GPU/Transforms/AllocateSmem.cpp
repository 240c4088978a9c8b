//===- AllocateSmem.cpp - The shared-memory allocator ---------------------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/GPU/Transforms/Preconditions.h"
#include "attn/Dialect/GPU/Transforms/SharedMemory.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_ALLOCATESMEM
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;

/// The period of the widest swizzle.
static constexpr int64_t kItemAlignment = 1024;

static bool isSharedMemory(Value value) {
  return isa<RingType, StackType, BufferType>(value.getType());
}

static std::pair<int64_t, BufferType> getContents(Operation *allocation) {
  if (auto ring = dyn_cast<RingOp>(allocation))
    return {getTeamCount(ring) * ring.getType().getSize(),
            ring.getType().getBuffer()};
  StackType stack = cast<ScratchOp>(allocation).getType();
  return {stack.getSize(), stack.getBuffer()};
}

int64_t attn_gpu::getAllocationBytes(Operation *allocation) {
  auto [size, buffer] = getContents(allocation);
  return size * buffer.getBytes();
}

int64_t attn_gpu::getBytesPerItem(int64_t bytes, int64_t items) {
  return bytes / items / kItemAlignment * kItemAlignment;
}

Operation *attn_gpu::getAllocation(Value memory) {
  Operation *op = memory.getDefiningOp();
  return isa_and_present<AcquireOp, ReserveOp, PickOp>(op)
             ? op->getOperand(0).getDefiningOp()
             : op;
}

namespace {
/// From one position in the kernel's text to another, both included.
struct Lifetime {
  int64_t first = INT64_MAX, last = 0;

  void include(Lifetime other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
  }
  bool overlaps(Lifetime other) const {
    return first <= other.last && other.first <= last;
  }
};

struct Placement {
  int64_t offset, bytes;
  Lifetime lifetime;
};
} // namespace

/// A buffer lives from its first use to its last, and throughout any loop that
/// uses it. Roles keep no order among themselves, so they count as a loop.
static llvm::MapVector<Operation *, Lifetime>
findLifetimes(attn_tile::KernelOp kernel) {
  DenseMap<Operation *, Lifetime> spans;
  int64_t position = 0;
  kernel->walk([&](Operation *op, const WalkStage &) {
    ++position;
    spans[op].include({position, position});
  });

  llvm::MapVector<Operation *, Lifetime> lifetimes;
  kernel.walk([&](Operation *op) {
    if (isa<RingOp, ScratchOp>(op))
      lifetimes.try_emplace(op);
    for (Value memory :
         llvm::make_filter_range(op->getOperands(), isSharedMemory)) {
      Lifetime &lifetime = lifetimes[getAllocation(memory)];
      for (Operation *scope = op; scope != kernel; scope = scope->getParentOp())
        if (scope == op || isa<LoopLikeOpInterface, RolesOp>(scope))
          lifetime.include(spans[scope]);
      // Barriers serve their ring to the end, and other blocks send at any
      // time.
      if (isa<RingOp, SendOp>(op))
        lifetime.include(spans[kernel]);
    }
  });
  return lifetimes;
}

/// The lowest offset at which the buffer meets none that is live with it.
static int64_t findRoom(ArrayRef<Placement> placed, Placement buffer,
                        int64_t alignment) {
  for (const Placement &other : placed)
    if (other.lifetime.overlaps(buffer.lifetime) &&
        other.offset < buffer.offset + buffer.bytes &&
        buffer.offset < other.offset + other.bytes)
      buffer.offset =
          llvm::divideCeilSigned(other.offset + other.bytes, alignment) *
          alignment;
  return buffer.offset;
}

SharedMemoryUse attn_gpu::allocateSharedMemory(attn_tile::KernelOp kernel) {
  auto buffers = findLifetimes(kernel).takeVector();
  auto getAlignment = [](Operation *op) {
    return getContents(op).second.getAlignment();
  };
  // Falling alignments leave no gaps.
  llvm::stable_sort(buffers, [&](const auto &a, const auto &b) {
    return getAlignment(a.first) > getAlignment(b.first);
  });

  SharedMemoryUse use;
  Builder builder(kernel);
  llvm::raw_string_ostream items(use.items);
  llvm::ListSeparator comma;
  SmallVector<Placement> placed;
  for (auto [op, lifetime] : buffers) {
    Placement buffer{0, getAllocationBytes(op), lifetime};
    buffer.offset = findRoom(placed, buffer, getAlignment(op));
    placed.insert(llvm::upper_bound(placed, buffer.offset,
                                    [](int64_t offset, const Placement &other) {
                                      return offset < other.offset;
                                    }),
                  buffer);
    op->setAttr("offset", builder.getI64IntegerAttr(buffer.offset));
    use.bytes = std::max(use.bytes, buffer.offset + buffer.bytes);

    auto [size, type] = getContents(op);
    items << comma << op->getAttrOfType<StringAttr>("name").getValue() << ' '
          << size << " x " << type.getBytes() << " at " << buffer.offset;
  }
  if (int64_t copies = kernel.getSchedule().getItems(); copies > 1) {
    use.bytes = copies * llvm::divideCeilSigned(use.bytes, kItemAlignment) *
                kItemAlignment;
    items << ", for each of " << copies << " items";
  }
  kernel.setSmemBytes(use.bytes);
  return use;
}

InFlightDiagnostic SharedMemoryUse::emitOverBudget(Location location,
                                                   attn::ScheduleAttr schedule,
                                                   int64_t budget) const {
  InFlightDiagnostic error = emitError(location);
  error << schedule << " needs " << bytes
        << " bytes of shared memory, but the budget is " << budget;
  error.attachNote() << items;
  return error;
}

/// Asks for just too much shared memory for one more block than the schedule
/// wants. Otherwise their number would hang on ptxas's count of registers.
static void limitOccupancy(attn_tile::KernelOp kernel,
                           attn::TargetAttr target) {
  // The driver takes this much for each block.
  constexpr int64_t kReserved = 1024;
  int64_t blocks = kernel.getSchedule().getOccupancy();
  if (blocks == 0)
    return;
  int64_t part = (target.getChipInfo().smemLimit + kReserved) / (blocks + 1);
  int64_t padded = std::min(part - kReserved + 1, target.getSmemBudget());
  kernel.setSmemBytes(std::max(kernel.getSmemBytesAttr().getInt(), padded));
}

namespace {
struct AllocateSmem : attn_gpu::impl::AllocateSmemBase<AllocateSmem> {
  void runOnOperation() override {
    attn_tile::KernelOp kernel = getOperation();
    FailureOr<attn::TargetAttr> target = attn::TargetAttr::lookup(kernel);
    if (failed(target) || failed(verifyAllocatable(kernel)))
      return signalPassFailure();
    SharedMemoryUse use = allocateSharedMemory(kernel);
    if (use.bytes <= target->getSmemBudget())
      return limitOccupancy(kernel, *target);
    use.emitOverBudget(kernel.getLoc(), kernel.getSchedule(),
                       target->getSmemBudget());
    signalPassFailure();
  }
};
} // namespace
