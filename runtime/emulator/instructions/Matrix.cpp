//===- Matrix.cpp - mma.sync and its loads and stores ---------------------===//

#include "Block.h"
#include "Fragments.h"

#include <cstring>

namespace attn::emulator {

constexpr unsigned kRowBytes = sizeof(Matrix8x8::value_type);

static void requireWholeWarp(const Warp &warp, LaneMask lanes) {
  if (lanes != LaneMask::all())
    warp.report(LaneMask::all() - lanes,
                "the thread has exited, but its fragment is needed");
}

/// Returns the number of matrices.
static unsigned takeMatrixModifiers(Decoder &d) {
  d.expect({"sync", "aligned", "m8n8", "b16"});
  d.choose({"shared", "shared::cta"});
  d.setAligned();
  return 1U << d.choose({"x1", "x2", "x4"});
}

/// Lane 8i + r gives the address of row r of matrix i.
static LaneMask addressLanes(unsigned matrices) {
  return LaneMask(~0U >> (kWarpSize - 8 * matrices));
}

static Action decodeLoadMatrix(Decoder &d) {
  unsigned count = takeMatrixModifiers(d);
  bool transposes = d.accept("trans");
  std::vector<Register> results = d.results(32, count);
  Address address = d.address();
  return [=](Warp &warp, LaneMask lanes) {
    requireWholeWarp(warp, lanes);
    Lanes<uint64_t> rows = warp.getAddresses(address);
    Access access = warp.access(Access::Kind::Thread, lanes);
    for (unsigned i = 0; i < count; ++i) {
      Matrix8x8 matrix;
      for (unsigned row = 0; row < 8; ++row)
        std::memcpy(&matrix[row],
                    warp.block.shared.read(warp, lanes, access,
                                           rows[8 * i + row], kRowBytes),
                    kRowBytes);
      setMatrix(warp, results[i], transposes ? transposed(matrix) : matrix);
    }
    warp.countBankConflicts(rows, addressLanes(count), kRowBytes);
  };
}

static Action decodeStoreMatrix(Decoder &d) {
  d.requireArchitecture(90);
  unsigned count = takeMatrixModifiers(d);
  bool transposes = d.accept("trans");
  Address address = d.address();
  std::vector<Register> sources = d.sources(32, count);
  return [=](Warp &warp, LaneMask lanes) {
    requireWholeWarp(warp, lanes);
    Lanes<uint64_t> rows = warp.getAddresses(address);
    Access access = warp.access(Access::Kind::Thread, lanes);
    for (unsigned i = 0; i < count; ++i) {
      Matrix8x8 matrix = getMatrix(warp, sources[i]);
      if (transposes)
        matrix = transposed(matrix);
      for (unsigned row = 0; row < 8; ++row)
        warp.block.shared.write(warp, lanes, access, rows[8 * i + row],
                                &matrix[row], kRowBytes);
    }
    warp.countBankConflicts(rows, addressLanes(count), kRowBytes);
  };
}

static Action decodeMoveMatrix(Decoder &d) {
  d.expect({"sync", "aligned", "m8n8", "trans", "b16"});
  d.setAligned();
  Register result = d.result(32);
  Register source = d.source(32);
  return [=](Warp &warp, LaneMask lanes) {
    requireWholeWarp(warp, lanes);
    setMatrix(warp, result, transposed(getMatrix(warp, source)));
  };
}

static Action decodeMma(Decoder &d) {
  OperandType type = takeOperandType(d);
  d.expect({isFp8(type) ? "m16n8k32" : "m16n8k16", "row", "col", "f32", "f32"});
  if (isFp8(type))
    d.requireArchitecture(89);
  d.setAligned();
  std::vector<Register> results = d.results(32, 4);
  std::vector<Register> a = d.sources(32, 4);
  std::vector<Register> b = d.sources(32, 2);
  std::vector<Register> c = d.sources(32, 4);
  return [=](Warp &warp, LaneMask lanes) {
    requireWholeWarp(warp, lanes);
    LeftOperand left = {getMatrix(warp, a[0]), getMatrix(warp, a[1]),
                        getMatrix(warp, a[2]), getMatrix(warp, a[3])};
    // B is column-major: a register's rows are its columns.
    RightOperand right = {transposed(getMatrix(warp, b[0])),
                          transposed(getMatrix(warp, b[1]))};
    Multiplier(type, left).multiply(warp, right, c.data(), results.data());
  };
}

void addMatrixInstructions(InstructionSet &set) {
  set["ldmatrix"] = decodeLoadMatrix;
  set["stmatrix"] = decodeStoreMatrix;
  set["movmatrix"] = decodeMoveMatrix;
  set["mma.sync.aligned"] = decodeMma;
}

} // namespace attn::emulator
