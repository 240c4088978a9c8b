//===- DescribeTensors.cpp - Tensor maps for the bulk copies --------------===//
//
// A plain buffer's map has the memref's own dimensions, and a box one panel
// wide.
//
// For an interleaved buffer, one box must bring all panels of a page, 8 rows at
// a time. That takes the five dimensions that a map can have:
//
//   column in the panel, row in the group, panel, group, page
//
// Any other index of the memref, such as the head, is an offset. That may
// exceed a coordinate's 32 bits, so it is given in whole panels and a rest of
// columns.
//
//===----------------------------------------------------------------------===//

#include "attn/Dialect/GPU/IR/GPU.h"
#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "attn/Support/Scalar.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_DESCRIBETENSORS
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;
using namespace mlir::attn_tile;
using attn::Scalar;

namespace {
class MapBuilder {
public:
  MapBuilder(LaunchOp launch, BulkCopyOp copy)
      : b(launch), box(copy.getBox()), buffer(copy.getBuffer().getType()),
        memref(launch.getKernelOperands()[cast<BlockArgument>(copy.getMemref())
                                              .getArgNumber()]),
        memrefStrides(
            memref::ExtractStridedMetadataOp::create(b, memref).getStrides()) {}

  Value build() {
    if (buffer.getInterleaved())
      addInterleavedDimensions();
    else
      addPlainDimensions();
    // Rows of one chunk need no swizzle.
    return TensorMapOp::create(b, memref, sizes,
                               ValueRange(strides).drop_front(), extents,
                               buffer.getPitch() == 16 ? 0 : buffer.getPitch());
  }

private:
  void add(Value size, Scalar stride, int64_t extent) {
    sizes.push_back(size);
    strides.push_back(stride * buffer.getElementBytes());
    extents.push_back(extent);
  }

  Scalar getStride(int64_t dimension) {
    return b.wrap(memrefStrides[dimension]);
  }

  void addPlainDimensions() {
    for (int64_t dimension : llvm::reverse(llvm::seq(std::ssize(box))))
      add(b.dim(memref, dimension), getStride(dimension),
          extents.empty() ? buffer.getPanelColumns() : box[dimension]);
  }

  void addInterleavedDimensions() {
    int64_t width = buffer.getPanelColumns();
    Scalar offset = b.dim(memref, std::ssize(box) - 1) - box.back();
    for (int64_t dimension : llvm::seq<int64_t>(2, std::ssize(box) - 1))
      offset = offset + (b.dim(memref, dimension) - 1) * getStride(dimension);
    int64_t panels = box.back() / width, groups = box[1] / 8;
    Scalar allPanels = offset / width + panels;
    RequireOp::create(
        b, allPanels <= INT32_MAX,
        b.getStringAttr("the heads of '" + attn::describeBuffer(memref) +
                        "' must lie within 256 GiB, but span {0} elements"),
        ValueRange(offset));
    add(b.index(2 * width), b.index(1), width);
    add(b.index(8), getStride(1), 8);
    add(allPanels, b.index(width), panels);
    add(b.index(groups), getStride(1) * 8, groups);
    add(b.dim(memref, 0), getStride(0), 1);
  }

  attn::ScalarBuilder b;
  ArrayRef<int64_t> box;
  BufferType buffer;
  Value memref;
  ValueRange memrefStrides;
  SmallVector<Value> sizes, strides;
  SmallVector<int64_t> extents;
};
} // namespace

/// Gives the kernel an argument for each map, after those that it reads.
static LogicalResult describe(KernelOp kernel, ArrayRef<LaunchOp> launches) {
  DenseMap<std::tuple<Value, Attribute, Type>, Value> maps;
  WalkResult result = kernel.walk([&](BulkCopyOp copy) -> WalkResult {
    auto access = cast<AccessOpInterface>(*copy);
    if (copy.getBox().size() > 5 ||
        llvm::any_of(access.getRowBox(),
                     [](int64_t extent) { return extent > 256; }) ||
        (copy.getGather() && access.getRowsPerBox() % 8 != 0))
      return emitError(copy.getLoc(),
                       "a tensor copy takes up to 5 dimensions, extents up "
                       "to 256, and pages of at least 8 rows");
    if (copy.getTransposed() || copy.getColumnDims() > 1 ||
        getVectorWidth(access) *
                access.getTileType().getElementTypeBitWidth() !=
            8 * kVectorBytes)
      return emitError(
          copy.getLoc(),
          "a tensor copy needs rows that are contiguous and aligned");
    Value &map =
        maps[{copy.getMemref(), copy.getBoxAttr(), copy.getBuffer().getType()}];
    if (!map) {
      LaunchOp first = launches.front();
      unsigned position = first.getIns().size();
      for (LaunchOp launch : launches)
        launch.getInsMutable().append(MapBuilder(launch, copy).build());
      (void)kernel.insertArgument(
          position, TensorMapType::get(kernel.getContext()), {}, copy.getLoc());
      map = kernel.getArgument(position);
    }
    copy.getMapMutable().assign(map);
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

namespace {
struct DescribeTensors : attn_gpu::impl::DescribeTensorsBase<DescribeTensors> {
  void runOnOperation() override {
    for (auto &[kernel, launches] : getLaunches(getOperation()))
      if (failed(describe(kernel, launches)))
        return signalPassFailure();
  }
};
} // namespace
