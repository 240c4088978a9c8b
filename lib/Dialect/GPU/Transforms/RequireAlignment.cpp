//===- RequireAlignment.cpp - Check what vector accesses assume -----------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_REQUIREALIGNMENT
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;
using namespace mlir::attn_tile;
using attn::Scalar;

/// The most elements of a kernel's argument that are accessed at once.
static int64_t getWidestAccess(Value argument) {
  int64_t widest = 1;
  for (Operation *user : argument.getUsers()) {
    if (auto access = dyn_cast<AccessOpInterface>(user);
        access && access.getMemref() == argument)
      widest = std::max(widest, getVectorWidth(access));
    // Each tensor copy has such a copy beside it, for broken tiles.
    if (auto copy = dyn_cast<CopyOp>(user); copy && copy.getTail() == argument)
      if (attn::FieldAttr packing = copy.getBuffer().getType().getPacking())
        widest = std::max(widest, getScalesWidth(packing));
  }
  return widest;
}

static void requireAligned(attn::ScalarBuilder &b, Value buffer,
                           int64_t elements) {
  auto type = cast<MemRefType>(buffer.getType());
  std::string name = "'" + attn::describeBuffer(buffer) + "'";
  auto requireMultiple = [&](Scalar value, int64_t unit, const Twine &what) {
    RequireOp::create(b, (value & (unit - 1)).equals(0),
                      b.getStringAttr(what + " of " + name +
                                      " must be a multiple of " + Twine(unit) +
                                      ", but is {0}"),
                      ValueRange(value));
  };
  requireMultiple(
      b.wrap(memref::ExtractAlignedPointerAsIndexOp::create(b, buffer)),
      attn::countBytes(elements, type.getElementType()), "the address");
  ValueRange strides =
      memref::ExtractStridedMetadataOp::create(b, buffer).getStrides();
  // The elements lie along the innermost dimension whose stride is 1.
  SmallVector<int64_t> known = type.getStridesAndOffset().first;
  int64_t along = known.rend() - llvm::find(llvm::reverse(known), 1) - 1;
  for (int64_t dimension : llvm::seq(type.getRank()))
    if (dimension != along && type.getDimSize(dimension) != 1)
      requireMultiple(b.wrap(strides[dimension]), elements,
                      "stride " + Twine(dimension));
}

namespace {
struct RequireAlignment
    : attn_gpu::impl::RequireAlignmentBase<RequireAlignment> {
  void runOnOperation() override {
    for (auto &[kernel, launches] : getLaunches(getOperation()))
      for (LaunchOp launch : launches) {
        attn::ScalarBuilder b(launch);
        for (auto [argument, buffer] :
             llvm::zip(kernel.getArguments(), launch.getKernelOperands()))
          if (int64_t elements = getWidestAccess(argument);
              elements > 1 && isa<BlockArgument>(buffer))
            requireAligned(b, buffer, elements);
      }
  }
};
} // namespace
