//===- Control.cpp - Branches, and a kernel's resources -------------------===//

#include "Block.h"

namespace attn::emulator {

static Action decodeBra(Decoder &d) {
  d.accept("uni");
  unsigned target = d.label();
  return [=](Warp &warp, LaneMask lanes) { warp.jump(lanes, target); };
}

static Action decodeExit(Decoder &) {
  return [](Warp &warp, LaneMask lanes) { warp.exit(lanes); };
}

static Action decodeTrap(Decoder &) {
  return [](Warp &warp, LaneMask lanes) { warp.report(lanes, "trap"); };
}

/// Launches run one after another, so the wait is over at once.
static Action decodeGridDependency(Decoder &d) {
  d.requireArchitecture(90);
  if (d.choose({"wait", "launch_dependents"}) == 1)
    return [](Warp &, LaneMask) {};
  return [](Warp &warp, LaneMask lanes) {
    warp.waitedForGrid = warp.waitedForGrid | lanes;
  };
}

/// A warp that asks for more registers waits until others have given them up.
static Action decodeSetMaxRegisters(Decoder &d) {
  d.requireArchitecture(90);
  d.choose({"inc", "dec"});
  d.expect({"sync", "aligned", "u32"});
  d.setAligned();
  uint64_t wanted = d.immediate();
  if (wanted < 24 || wanted > 256 || wanted % 8 != 0)
    d.refuse("the count must be a multiple of 8 from 24 to 256");
  return [=](Warp &warp, LaneMask) {
    const Block &block = warp.block;
    unsigned total = wanted - warp.registerAllowance;
    for (const Warp &other : block.warps)
      total += other.registerAllowance;
    if (total > block.initialRegisterAllowance() * block.warpCount)
      warp.stall();
    else
      warp.registerAllowance = wanted;
  };
}

void addControlInstructions(InstructionSet &set) {
  set["bra"] = decodeBra;
  set["ret"] = decodeExit;
  set["exit"] = decodeExit;
  set["trap"] = decodeTrap;
  set["griddepcontrol"] = decodeGridDependency;
  set["setmaxnreg"] = decodeSetMaxRegisters;
}

} // namespace attn::emulator
