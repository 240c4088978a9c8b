//===- Program.cpp - What the compiler takes as a program -----------------===//

#include "attn/Target/Program.h"
#include "HostProgram.h"
#include "attn/Dialect/Attn/IR/ScalarOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::attn;

/// Of a function's body, and of each region in it. A region's ops are repeated
/// for each score that a thread holds.
static constexpr size_t kMaxOps = 1024;

static LogicalResult verifyArguments(func::FuncOp function) {
  if (failed(verifyEntryPoint(function)))
    return failure();
  llvm::StringSet<> names;
  for (BlockArgument argument : function.getArguments()) {
    std::string name = describeBuffer(argument);
    if (!names.insert(name).second)
      return emitError(argument.getLoc())
             << "two arguments have the name '" << name << "'";
  }
  return success();
}

/// The host has shapes, scalars and workspace, but no loops and no data.
static LogicalResult verifyHostOp(Operation *op) {
  auto allowIf = [&](bool condition, StringRef rule) {
    return condition ? success() : op->emitOpError(rule);
  };
  if (isa_and_present<AttnDialect>(op->getDialect()))
    return success();
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<func::ReturnOp, scf::YieldOp, memref::DeallocOp,
            memref::ExtractAlignedPointerAsIndexOp,
            memref::ExtractStridedMetadataOp, attn_tile::RequireOp>(
          [](auto) { return success(); })
      .Case([&](attn_tile::LaunchOp launch) {
        return allowIf(
            SymbolTable::lookupNearestSymbolFrom<attn_tile::KernelOp>(
                launch, launch.getKernel()),
            "must name an attn_tile.kernel");
      })
      .Case([&](scf::IfOp branch) {
        return allowIf(branch.getNumResults() == 0, "cannot have results here");
      })
      .Case([&](memref::AllocOp alloc) {
        return allowIf(isPassable(alloc.getType()),
                       "must give a buffer that could be an argument");
      })
      .Case([&](memref::DimOp dim) {
        std::optional<uint64_t> index = dim.getConstantIndex();
        auto type = dyn_cast<MemRefType>(dim.getSource().getType());
        return allowIf(type && index && *index < type.getShape().size(),
                       "must name one of the dimensions by a constant");
      })
      .Default([&](Operation *) {
        return allowIf(
            isScalarOp(op) && llvm::all_of(op->getResultTypes(), isScalarType),
            "is not supported in a function, which has only attn ops, scf.if, "
            "memref.alloc, memref.dim and the arithmetic of regions");
      });
}

/// The branches of an `scf.if` count as part of the region around them, since a
/// chain of values, which passes follow by recursion, can run through them all.
static SmallVector<Operation *> listOps(Region &region) {
  SmallVector<Operation *> ops;
  region.walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    return isa<scf::IfOp>(op) ? WalkResult::advance() : WalkResult::skip();
  });
  return ops;
}

static LogicalResult verifySize(func::FuncOp function) {
  WalkResult result = function.walk([](Region *region) -> WalkResult {
    size_t count = listOps(*region).size();
    if (count <= kMaxOps)
      return WalkResult::advance();
    return region->getParentOp()->emitOpError()
           << "has a region of " << count << " ops, but the limit is "
           << kMaxOps;
  });
  return failure(result.wasInterrupted());
}

LogicalResult mlir::attn::verifyProgram(ModuleOp module) {
  for (Operation &op : module.getOps()) {
    if (isa<attn_tile::KernelOp>(op))
      continue;
    auto function = dyn_cast<func::FuncOp>(op);
    if (!function)
      return op.emitOpError(
          "is not supported in a program, which is a list of func.func");
    if (failed(verifyArguments(function)) || failed(verifySize(function)))
      return failure();
    for (Operation *inner : listOps(function.getBody()))
      if (failed(verifyHostOp(inner)))
        return failure();
  }
  return success();
}
