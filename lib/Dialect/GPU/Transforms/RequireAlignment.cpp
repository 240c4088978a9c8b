//===- RequireAlignment.cpp - Check what 16-byte accesses assume ----------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "attn/Support/Scalar.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_REQUIREALIGNMENT
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_tile;
using attn::Scalar;

static constexpr int64_t kAlignment = 16;

static bool isAccessedByRows(Value argument) {
  return llvm::any_of(argument.getUsers(), [](Operation *user) {
    auto access = dyn_cast<AccessOpInterface>(user);
    return access && access.hasColumnDim();
  });
}

static void requireAligned(attn::ScalarBuilder &b, Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  // An odd number of groups of 8 bytes is accessed 8 bytes at a time.
  int64_t alignment = type.getElementTypeBitWidth() == 8 &&
                              !type.isDynamicDim(type.getRank() - 1) &&
                              type.getShape().back() % kAlignment != 0
                          ? kAlignment / 2
                          : kAlignment;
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
      alignment, "the address");
  int64_t elements = alignment * 8 / type.getElementTypeBitWidth();
  auto strides =
      memref::ExtractStridedMetadataOp::create(b, buffer).getStrides();
  for (auto [dimension, stride] : llvm::enumerate(strides.drop_back()))
    requireMultiple(b.wrap(stride), elements, "stride " + Twine(dimension));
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
          if (isAccessedByRows(argument) && isa<BlockArgument>(buffer))
            requireAligned(b, buffer);
      }
  }
};
} // namespace
