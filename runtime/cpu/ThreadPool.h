//===- ThreadPool.h - Threads that share out work items ---------*- C++ -*-===//

#ifndef ATTN_RUNTIME_CPU_THREADPOOL_H
#define ATTN_RUNTIME_CPU_THREADPOOL_H

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

namespace attn::runtime {

/// Runs one job at a time, on its own threads and the caller's. A thread takes
/// the next item whenever it is free, since items differ widely in length.
class ThreadPool {
public:
  struct Job {
    void (*kernel)(const void *block, int32_t item, void *scratch);
    const void *block;
    uint32_t items;
    size_t scratchBytes;
  };

  explicit ThreadPool(unsigned threads) : scratch(threads) {}
  /// The threads stay until the process ends.
  ~ThreadPool() = delete;

  /// Returns when every item is done.
  void run(const Job &job);

private:
  void startThreads();
  [[noreturn]] void serve(unsigned thread);
  void takeItems(const Job &job, unsigned thread);

  struct alignas(64) CacheLine {
    std::byte bytes[64];
  };

  /// Held for a whole job.
  std::mutex turn;
  /// By thread; 0 is the caller.
  std::vector<std::vector<CacheLine>> scratch;
  unsigned startedThreads = 1;
  std::atomic<uint32_t> nextItem = 0;

  /// Guards what follows.
  std::mutex mutex;
  std::condition_variable jobPosted, helpersLeft;
  /// The job that threads may still join, if any.
  const Job *openJob = nullptr;
  uint64_t jobNumber = 0;
  unsigned helpers = 0;
};

} // namespace attn::runtime

#endif // ATTN_RUNTIME_CPU_THREADPOOL_H
