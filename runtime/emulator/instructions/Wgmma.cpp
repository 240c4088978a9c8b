//===- Wgmma.cpp - The warpgroup's asynchronous matrix product ------------===//
//
// Each of the four warps computes its 16 rows when it issues the instruction.
// What makes that asynchronous is that the registers and the shared memory stay
// on loan until the warp's wait, and that touching them sooner is reported.
//
//===----------------------------------------------------------------------===//

#include "Block.h"
#include "Fragments.h"
#include "TensorMap.h"

#include <cstring>

namespace attn::emulator {
namespace {

/// An operand in shared memory, as a matrix descriptor gives it.
class SharedOperand {
public:
  /// Unless it is `transposed`, k is contiguous in memory; otherwise m or n is.
  SharedOperand(Warp &warp, Register descriptor, bool transposed)
      : warp(warp), isTransposed(transposed) {
    auto bits = warp.get<uint64_t>(descriptor, 0);
    for (unsigned lane = 1; lane < kWarpSize; ++lane)
      if (warp.get<uint64_t>(descriptor, lane) != bits)
        warp.report(LaneMask::only(lane), "the lanes' descriptors differ");
    if ((bits >> 49 & 7) != 0)
      warp.report(LaneMask::all(), "unsupported: a descriptor's base offset");
    start = (bits & 0x3FFF) << 4;
    leadingOffset = (bits >> 16 & 0x3FFF) << 4;
    strideOffset = (bits >> 32 & 0x3FFF) << 4;
    swizzle = bits >> 62 == 0 ? 0 : 256 >> (bits >> 62);
  }

  /// Block `mn` along m or n and block `k` along k, with k along its rows.
  Matrix8x8 loadByRows(unsigned mn, unsigned k) const {
    return isTransposed ? transposed(load(mn, k)) : load(mn, k);
  }
  /// The same block, with k down its columns.
  Matrix8x8 loadByColumns(unsigned mn, unsigned k) const {
    return isTransposed ? load(mn, k) : transposed(load(mn, k));
  }

private:
  /// Where the first row of a block is, before the swizzle.
  uint64_t blockAddress(uint64_t mn, uint64_t k) const {
    if (swizzle == 0)
      return start + mn * strideOffset + k * leadingOffset;
    if (!isTransposed)
      return start + mn * strideOffset + k * 16;
    unsigned blocksInSpan = swizzle / 16;
    return start + mn / blocksInSpan * leadingOffset + mn % blocksInSpan * 16 +
           k * strideOffset;
  }

  /// A block as it lies in memory: eight rows of 16 bytes.
  Matrix8x8 load(unsigned mn, unsigned k) const {
    Access access = warp.access(Access::Kind::Wgmma, LaneMask::all());
    uint64_t address = blockAddress(mn, k);
    Matrix8x8 matrix;
    for (auto &row : matrix) {
      std::memcpy(&row,
                  warp.block.shared.read(warp, LaneMask::all(), access,
                                         swizzled(address, swizzle), 16),
                  16);
      address += swizzle == 0 ? 16 : swizzle;
    }
    return matrix;
  }

  Warp &warp;
  bool isTransposed;
  uint64_t start, leadingOffset, strideOffset;
  unsigned swizzle;
};

} // namespace

static void takeWgmmaModifiers(Decoder &d) {
  d.requireArchitecture(90);
  d.expect({"sync", "aligned"});
  d.setAligned();
}

static Action decodeWgmma(Decoder &d) {
  takeWgmmaModifiers(d);
  unsigned n = 2 * d.listSize();
  if (n == 0 || n % 8 != 0 || n > 256)
    d.refuse();
  OperandType type = takeOperandType(d);
  d.expect({concat("m64n", n, isFp8(type) ? "k32" : "k16"), "f32"});

  std::vector<Register> accumulator = d.results(32, n / 2);
  d.allowPendingResults();
  bool aInRegisters = d.listSize() != 0;
  std::vector<Register> a = aInRegisters ? d.sources(32, 4) : d.sources(64, 1);
  Register b = d.source(64);
  Register accumulates = d.source(1);
  for (unsigned scale = 0; scale < 2; ++scale)
    if (d.immediate() != 1)
      d.refuse("it negates an operand");
  bool transposeA = !isFp8(type) && !aInRegisters && d.immediate() != 0;
  bool transposeB = !isFp8(type) && d.immediate() != 0;

  return [=](Warp &warp, LaneMask lanes) {
    if ((warp.index | 3) >= warp.block.warpCount || lanes != LaneMask::all())
      warp.report(lanes, "a wgmma needs a whole warpgroup");
    if (!warp.wgmmaFenced)
      warp.report(lanes, "missing fence: no wgmma.fence came before");

    LeftOperand left;
    for (unsigned i = 0; i < 4; ++i)
      left[i] = aInRegisters
                    ? getMatrix(warp, a[i])
                    : SharedOperand(warp, a[0], transposeA)
                          .loadByRows(warp.index % 4 * 2 + i % 2, i / 2);
    Multiplier multiplier(type, left);
    SharedOperand right(warp, b, transposeB);
    bool adds = warp.get<bool>(accumulates, 0);
    for (size_t block = 0; block < n / 8; ++block) {
      const Register *sums = &accumulator[4 * block];
      multiplier.multiply(
          warp, {right.loadByColumns(block, 0), right.loadByColumns(block, 1)},
          adds ? sums : nullptr, sums);
    }
    warp.lendToWgmma(accumulator, std::span(a).first(aInRegisters ? 4 : 0));
  };
}

static Action decodeFence(Decoder &d) {
  takeWgmmaModifiers(d);
  return [](Warp &warp, LaneMask) { warp.wgmmaFenced = true; };
}

static Action decodeCommit(Decoder &d) {
  takeWgmmaModifiers(d);
  return [](Warp &warp, LaneMask) { warp.ordering.commitWgmmas(); };
}

static Action decodeWait(Decoder &d) {
  takeWgmmaModifiers(d);
  unsigned pending = d.immediate();
  return [=](Warp &warp, LaneMask) { warp.ordering.waitForWgmmas(pending); };
}

void addWgmmaInstructions(InstructionSet &set) {
  set["wgmma.mma_async"] = decodeWgmma;
  set["wgmma.fence"] = decodeFence;
  set["wgmma.commit_group"] = decodeCommit;
  set["wgmma.wait_group"] = decodeWait;
}

} // namespace attn::emulator
