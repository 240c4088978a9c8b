//===- Joins.cpp - Where a kernel waits for the launch before it ----------===//
//
// On a chip with dependent launches, a block may start before the kernel before
// it has ended. Whatever it does until it waits takes no time of its own.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::attn;
using attn_tile::JoinOp;

/// In this order, a kernel starts only once the one before the last has ended.
/// A second wait passes at once.
static void buildWait(Operation *before) {
  ScalarBuilder b(before);
  NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::wait);
  NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::launch_dependents);
}

/// What memrefs are left by now are cells that become registers.
static bool staysInRegisters(Operation *op) {
  return isMemoryEffectFree(op) ||
         isa<NVVM::ShflOp, memref::AllocaOp, memref::LoadOp, memref::StoreOp>(
             op);
}

/// Waits before the first op on each path from `op` that may touch memory.
/// Returns whether every path to the end of the block has one.
static bool waitLate(Operation *op) {
  for (; !op->hasTrait<OpTrait::IsTerminator>(); op = op->getNextNode()) {
    if (staysInRegisters(op))
      continue;
    if (auto loop = dyn_cast<scf::WhileOp>(op);
        loop && waitLate(&loop.getBeforeBody()->front()))
      return true;
    auto branch = dyn_cast<scf::IfOp>(op);
    if (!branch) {
      buildWait(op);
      return true;
    }
    bool thenWaits = waitLate(&branch.thenBlock()->front());
    if (branch.elseBlock() && waitLate(&branch.elseBlock()->front()) &&
        thenWaits)
      return true;
  }
  return false;
}

void attn::makeJoinExplicit(attn_tile::KernelOp kernel) {
  if (attn_tile::hasJoin(kernel))
    return;
  OpBuilder b = OpBuilder::atBlockBegin(kernel.getBody());
  JoinOp::create(b, kernel.getLoc());
}

void attn::lowerJoins(attn_tile::KernelOp kernel, KernelFrame &frame) {
  SmallVector<JoinOp> joins;
  kernel.walk([&](JoinOp join) { joins.push_back(join); });
  if (frame.getChip().hasDependentLaunch()) {
    // A kernel that joins only for some items expects to start early.
    if (joins.front()->getParentOp() != kernel)
      frame.warmParameters();
    for (JoinOp join : joins)
      if (!waitLate(join->getNextNode()))
        buildWait(join->getBlock()->getTerminator());
  }
  for (JoinOp join : joins)
    join.erase();
}
