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
// Any other index of the memref, such as the head, becomes an offset in the
// first and the last. As columns alone it could exceed a coordinate's 32 bits.
//
//===----------------------------------------------------------------------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"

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
      : b(launch), box(copy.getBox()),
        buffer(copy.getBuffer().getType().getCodes()),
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

  /// A stride, as whole pages and the columns that are left.
  struct Step {
    Value pages, columns;
  };
  /// Of an interleaved buffer's dimensions between its rows and its columns.
  SmallVector<Step> steps;

private:
  void add(Value size, Scalar stride, int64_t extent) {
    sizes.push_back(size);
    strides.push_back(attn::countBytes(stride, buffer.getElementType()));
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
    Scalar span =
        b.index(width) + (b.dim(memref, std::ssize(box) - 1) - box.back());
    Scalar pages = b.dim(memref, 0), pageStride = getStride(0);
    for (int64_t dimension : llvm::seq<int64_t>(2, std::ssize(box) - 1)) {
      Scalar stride = getStride(dimension), last = b.dim(memref, dimension) - 1;
      Scalar whole = (pageStride > 0).select(stride / pageStride.max(1), 0);
      Scalar rest = stride - whole * pageStride;
      pages = pages + last * whole;
      span = span + last * rest;
      steps.push_back({whole.toI32(), rest.toI32()});
    }
    RequireOp::create(
        b, span.max(pages) <= INT32_MAX,
        b.getStringAttr("the heads of '" + attn::describeBuffer(memref) +
                        "' must lie within 2^31 pages and elements, but span "
                        "{0} and {1}"),
        ValueRange{pages, span});
    int64_t panels = box.back() / width, groups = box[1] / 8;
    add(span, b.index(1), width);
    add(b.index(8), getStride(1), 8);
    add(b.index(panels), b.index(width), panels);
    add(b.index(groups), getStride(1) * 8, groups);
    add(pages, pageStride, 1);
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

/// Moves the indices that the map has no dimension for into the page and the
/// column.
static void foldIndices(BulkCopyOp copy, ArrayRef<Value> steps) {
  attn::ScalarBuilder b(copy);
  SmallVector<Value> indices = copy.getIndices();
  for (size_t dimension = 2; !steps.empty(); ++dimension) {
    Scalar index = b.wrap(std::exchange(indices[dimension], b.i32(0)));
    indices.front() = index * steps.consume_front() + indices.front();
    indices.back() = index * steps.consume_front() + indices.back();
  }
  copy.getIndicesMutable().assign(indices);
}

/// Gives the kernel arguments for each map, after those that it reads.
static LogicalResult describe(KernelOp kernel, ArrayRef<LaunchOp> launches) {
  // A map, and then the two numbers of each of its steps.
  DenseMap<std::tuple<Value, Attribute, Type>, SmallVector<Value>> maps;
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
        getVectorWidth(access) !=
            attn::countElements(kVectorBytes, access.getStoredElement()))
      return emitError(
          copy.getLoc(),
          "a tensor copy needs rows that are contiguous and aligned");
    SmallVector<Value> &map =
        maps[{copy.getMemref(), copy.getBoxAttr(), copy.getBuffer().getType()}];
    if (map.empty()) {
      unsigned position = LaunchOp(launches.front()).getIns().size();
      SmallVector<Value> passed;
      for (LaunchOp launch : launches) {
        MapBuilder builder(launch, copy);
        passed = {builder.build()};
        for (auto [pages, columns] : builder.steps)
          llvm::append_values(passed, pages, columns);
        launch.getInsMutable().append(passed);
      }
      for (Value value : passed) {
        (void)kernel.insertArgument(position, value.getType(), {},
                                    copy.getLoc());
        map.push_back(kernel.getArgument(position++));
      }
    }
    copy.getMapMutable().assign(map.front());
    foldIndices(copy, ArrayRef(map).drop_front());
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
