//===- Block.cpp - A thread block and its scheduler -----------------------===//

#include "Block.h"

#include <algorithm>
#include <cstring>

namespace attn::emulator {

Block::Block(const Program &program, const Launch &launch, Cluster &cluster)
    : program(program), launch(launch), cluster(cluster),
      warpCount(launch.threads / kWarpSize), global(launch),
      shared(launch.sharedBytes), proxyFenced(warpCount), random(launch.seed) {
  warps.reserve(warpCount);
  for (unsigned index = 0; index < warpCount; ++index)
    warps.emplace_back(*this, index);
  if (!launch.counters)
    return;
  auto &lines = launch.counters->lines[program.name];
  for (const Instruction &instruction : program.instructions) {
    Counters::Line &line = lines[instruction.line];
    if (line.opcode.empty())
      line.opcode = instruction.opcode;
    lineCounters.push_back(&line);
  }
}

void Block::start(uint32_t blockNumber) {
  number = blockNumber;
  shared.reset();
  namedBarriers.assign(kNamedBarriers, NamedBarrier(warpCount));
  proxyFenced = Clock(warpCount);
  mbarriers.clear();
  mbarrierNumbers.clear();
  queueEnds.clear();
  weights.clear();
  executed = 0;
  for (Warp &warp : warps) {
    warp.reset();
    running.push_back(warp.index);
    // Unequal speeds let one warp get far ahead, which equal chances would not.
    weights.push_back(1U << random() % 6);
  }
}

bool Block::advance() {
  uint64_t before = executed;
  // Another block may have let a warp go on.
  noteProgress();
  while (!running.empty()) {
    if (executed > launch.instructionLimit)
      reportStandstill(
          concat("no end after ", launch.instructionLimit, " instructions"));
    bool allStuck = stuck.size() == running.size();
    if (!events.empty() && (allStuck || events.begin()->first <= turn))
      fireEvent();
    else if (allStuck)
      return executed != before;
    else
      runOneWarp();
  }
  while (!events.empty())
    fireEvent();
  return true;
}

void Block::runOneWarp() {
  auto chance = [&](unsigned index) {
    return std::ranges::count(stuck, index) != 0 ? 0 : weights[index];
  };
  uint64_t total = 0;
  for (unsigned index : running)
    total += chance(index);
  auto chosen = running.begin();
  for (uint64_t draw = random() % total; draw >= chance(*chosen); ++chosen)
    draw -= chance(*chosen);

  Warp &warp = warps[*chosen];
  uint64_t completed = warp.run(uint64_t{1} << random() % 13);
  executed += completed;
  ++turn;
  if (completed != 0)
    noteProgress();
  else
    stuck.push_back(warp.index);

  if (!warp.finished())
    return;
  running.erase(chosen);
  for (NamedBarrier &barrier : namedBarriers)
    barrier.releaseIfComplete(*this);
}

void Block::post(std::function<void()> event, std::optional<unsigned> queue) {
  uint64_t due = turn + (uint64_t{1} << random() % 8);
  if (queue)
    due = queueEnds[*queue] = std::max(due, queueEnds[*queue]);
  events.emplace(due, std::move(event));
}

void Block::postBytes(Mbarrier &barrier, unsigned bytes, const Place &place) {
  post([this, &barrier, bytes, phase = barrier.phase(), place] {
    if (barrier.phase() != phase)
      fail(place, ": missing wait: the mbarrier's phase ended before this "
                  "copy did; it expected too few bytes");
    if (runningWarps() == 0)
      fail(place, ": missing wait: the block ended before this copy did");
    barrier.receiveBytes(bytes);
  });
}

void Block::fireEvent() {
  auto event = events.extract(events.begin());
  turn = std::max(turn, event.key());
  event.mapped()();
  noteProgress();
}

void Block::reportStandstill(std::string_view what) const {
  std::string waits;
  for (unsigned index : running)
    waits += warps[index].describeWaits();
  fail("kernel ", program.name, ", block ", number, ": ", what, ":", waits);
}

const std::byte *Block::readParameters(const Warp &warp, unsigned lane,
                                       uint64_t offset, unsigned bytes,
                                       unsigned alignment) const {
  size_t size = program.parameterBytes;
  bool outside = offset >= size || bytes > size - offset;
  if (outside || offset % alignment != 0)
    warp.report(LaneMask::only(lane), outside ? "out of bounds" : "misaligned",
                ": reads ", bytes, " bytes at offset ", offset,
                " of the parameters, which have ", size);
  return &launch.parameters[offset];
}

// An mbarrier's state is kept outside shared memory. Its eight bytes there hold
// this mark, so that overwriting them, or racing with their initialisation, is
// reported as for any other data.
constexpr uint64_t kMbarrierMark = 0x7FFF'7FA5'7FFF'7F5A;

void Block::initializeMbarrier(Warp &warp, unsigned lane, uint64_t address,
                               unsigned arrivals) {
  LaneMask who = LaneMask::only(lane);
  if (arrivals == 0 || arrivals >= 1U << 20)
    warp.report(who, "an mbarrier cannot expect ", arrivals, " arrivals");
  if (mbarriers.size() == Clock::kMaxMbarriers)
    warp.report(who, "unsupported: more than ", Clock::kMaxMbarriers,
                " mbarriers");
  shared.write(warp, who, warp.access(Access::Kind::Thread, who), address,
               &kMbarrierMark, sizeof(kMbarrierMark));
  mbarrierNumbers[address] = mbarriers.size();
  mbarriers.emplace_back(mbarriers.size(), warpCount, arrivals);
}

Mbarrier &Block::findMbarrier(Warp &warp, LaneMask lanes, uint64_t address) {
  return getMbarrier(warp, lanes, address,
                     shared.read(warp, lanes,
                                 warp.access(Access::Kind::Thread, lanes),
                                 address, sizeof(kMbarrierMark)));
}

Mbarrier &Block::findMbarrierFromOutside(const Warp &warp, LaneMask lanes,
                                         const Clock &known, uint64_t address) {
  return getMbarrier(warp, lanes, address,
                     shared.readFromOutside(warp, lanes, known, address,
                                            sizeof(kMbarrierMark)));
}

Mbarrier &Block::getMbarrier(const Warp &warp, LaneMask lanes, uint64_t address,
                             const std::byte *mark) {
  auto found = mbarrierNumbers.find(address);
  if (found == mbarrierNumbers.end() ||
      std::memcmp(mark, &kMbarrierMark, sizeof(kMbarrierMark)) != 0)
    warp.report(lanes, "uninitialised: there is no mbarrier at offset ",
                address - SharedMemory::kBase, " of shared memory");
  return mbarriers[found->second];
}

} // namespace attn::emulator
