//===- Distribution.cpp - The elements that one thread holds --------------===//

#include "Distribution.h"
#include "Instructions.h"

using namespace mlir;
using namespace mlir::attn;
using attn_gpu::LayoutKind;

std::pair<Position, Position> Position::divide(ScalarBuilder &b,
                                               int64_t divisor) const {
  Position rest{base, bound, offset % divisor};
  if (rest.isAlwaysBelow(divisor))
    return {{b.i32(0), 1, offset / divisor}, rest};
  Scalar sum = rest.get();
  return {{sum / divisor, llvm::divideCeilSigned(bound + rest.offset, divisor),
           offset / divisor},
          {sum % divisor, divisor}};
}

int64_t Axis::getCount() const {
  return extent == 1 ? 1
                     : llvm::divideCeilSigned(getPartExtent(), getPeriod()) *
                           vector * blocks;
}

Position Axis::getBase(ThreadBuilder &b) const {
  Scalar lane = ptx::getLane(b) / laneStride % lanes;
  Scalar warp = b.getThread() / kWarpSize % warps;
  int64_t perWarp = vector * lanes * blocks;
  Scalar part = b.getThread() / (kWarpSize * partWarps) % parts;
  return {lane * vector + warp * perWarp + part * getPartExtent(),
          (lanes - 1) * vector + (warps - 1) * perWarp +
              (parts - 1) * getPartExtent() + 1};
}

Position Axis::getPosition(ThreadBuilder &b, int64_t index) const {
  if (extent == 1)
    return {b.i32(0), 1};
  int64_t element = index % vector, block = index / vector % blocks;
  return getBase(b) + (element + block * vector * lanes +
                       index / (vector * blocks) * getPeriod());
}

Scalar Axis::isFirstCopy(ThreadBuilder &b) const {
  return extent == 1 ? getBase(b).base.equals(0) : b.i1(true);
}

Distribution::Distribution(Type type) {
  auto tile = cast<ShapedType>(type);
  attn_gpu::LayoutAttr layout = attn_gpu::getLayout(type);
  int64_t height = tile.getDimSize(0), width = tile.getDimSize(1);
  int64_t warps = layout.getWarps();
  int64_t bits = tile.getElementTypeBitWidth();
  packing = bits == 1 ? 1 : 32 / bits;
  switch (layout.getKind()) {
  case LayoutKind::Fragment:
    rows = {.extent = height,
            .lanes = 8,
            .laneStride = 4,
            .blocks = warps > 1 ? 2 : 1,
            .warps = warps};
    columns = {.extent = width, .vector = 2, .lanes = 4};
    break;
  case LayoutKind::Transposed:
    rows = {.extent = height, .vector = 2, .lanes = 4};
    columns = {.extent = width, .lanes = 8, .laneStride = 4};
    break;
  case LayoutKind::Linear:
    rows = {.extent = height,
            .lanes = kWarpSize / layout.getLanes(),
            .laneStride = layout.getLanes(),
            .warps = warps};
    columns = {.extent = width, .vector = 4, .lanes = layout.getLanes()};
    break;
  case LayoutKind::Lanes:
    rows = {.extent = height,
            .lanes = std::min<int64_t>(llvm::PowerOf2Ceil(height), kWarpSize)};
    columns = {.extent = width};
    break;
  }
  columns.parts = layout.getParts();
  columns.partWarps = warps;
  columns.vector *= layout.getStretch();
}
