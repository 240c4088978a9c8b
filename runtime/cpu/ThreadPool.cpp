//===- ThreadPool.cpp - Threads that share out work items -----------------===//

#include "cpu/ThreadPool.h"

#include <xmmintrin.h>

#include <system_error>
#include <thread>

using namespace attn::runtime;

void ThreadPool::takeItems(const Job &job, unsigned thread) {
  // An item's bits must not depend on the rounding and flushing modes of the
  // thread that happens to take it.
  unsigned modes = _mm_getcsr();
  _mm_setcsr(_MM_MASK_MASK | _MM_ROUND_NEAREST);
  for (uint32_t item; (item = nextItem.fetch_add(1)) < job.items;)
    job.kernel(job.block, static_cast<int32_t>(item), scratch[thread].data());
  _mm_setcsr(modes);
}

void ThreadPool::serve(unsigned thread) {
  std::unique_lock lock(mutex);
  for (uint64_t served = 0;;) {
    jobPosted.wait(lock, [&] { return openJob && jobNumber != served; });
    served = jobNumber;
    const Job &job = *openJob;
    ++helpers;
    lock.unlock();
    takeItems(job, thread);
    lock.lock();
    if (--helpers == 0)
      helpersLeft.notify_one();
  }
}

void ThreadPool::startThreads() {
  try {
    for (; startedThreads < scratch.size(); ++startedThreads)
      std::thread(&ThreadPool::serve, this, startedThreads).detach();
  } catch (const std::system_error &) {
    // The system has no more threads to give, and the others can do the work.
    startedThreads = scratch.size();
  }
}

void ThreadPool::run(const Job &job) {
  std::scoped_lock myTurn(turn);
  size_t lines = (job.scratchBytes + sizeof(CacheLine) - 1) / sizeof(CacheLine);
  for (std::vector<CacheLine> &space : scratch)
    if (space.size() < lines)
      space.resize(lines);
  nextItem = 0;
  if (job.items == 1)
    return takeItems(job, 0);

  startThreads();

  std::unique_lock lock(mutex);
  openJob = &job;
  ++jobNumber;
  lock.unlock();
  jobPosted.notify_all();
  takeItems(job, 0);

  // Threads that have not woken yet would find nothing, so none is waited for.
  lock.lock();
  openJob = nullptr;
  helpersLeft.wait(lock, [&] { return helpers == 0; });
}
