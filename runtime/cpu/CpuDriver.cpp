//===- CpuDriver.cpp - Running kernels on the host ------------------------===//

#include "cpu/ThreadPool.h"
#include "driver/Driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <system_error>
#include <thread>

using namespace attn::runtime;
using attn::bundle::KernelT;

namespace {
using Library = std::unique_ptr<void, int (*)(void *)>;
using Entry = decltype(ThreadPool::Job::kernel);

struct Descriptor {
  ~Descriptor() {
    if (number >= 0)
      close(number);
  }
  int number;
};

class CpuDriver : public Driver {
public:
  explicit CpuDriver(int threads)
      : description(
            concat("x86-64, ", threads, " thread", threads == 1 ? "" : "s")) {
    info = {"cpu", description.c_str(), {ATTN_MEMORY_HOST, 0}, threads};
  }

  std::optional<int> rateTarget(std::string_view target) const override {
    return target == "cpu" ? std::optional(0) : std::nullopt;
  }
  Status load(const KernelT &code, std::unique_ptr<Kernel> &kernel) override;

  ThreadPool &getPool();

private:
  std::string description;
  ThreadPool *pool = nullptr;
  pid_t poolOwner = 0;
};

class CpuKernel : public Kernel {
public:
  CpuKernel(CpuDriver &driver, Library library, Entry entry,
            size_t scratchBytes)
      : driver(driver), library(std::move(library)), entry(entry),
        scratchBytes(scratchBytes) {}

  Status launch(const Launch &launch) const override {
    driver.getPool().run(
        {entry, launch.parameters.data(), launch.blocks, scratchBytes});
    return {};
  }

private:
  CpuDriver &driver;
  Library library;
  Entry entry;
  size_t scratchBytes;
};
} // namespace

static std::mutex poolMutex;

/// A child must not inherit the mutex from a thread that it does not have.
[[gnu::constructor]] static void holdPoolMutexAcrossForks() {
  auto unlock = [] { poolMutex.unlock(); };
  pthread_atfork([] { poolMutex.lock(); }, unlock, unlock);
}

ThreadPool &CpuDriver::getPool() {
  // The child of a fork has none of its parent's threads.
  std::scoped_lock lock(poolMutex);
  if (pid_t process = getpid(); process != poolOwner) {
    pool = new ThreadPool(info.processors);
    poolOwner = process;
  }
  return *pool;
}

/// A path to descriptor `file` that has not been used before. dlopen answers a
/// path that it knows with the old library, and descriptors get reused, so a
/// serial number is spelt out in components that lead nowhere.
static std::string getFreshPath(int file) {
  static std::atomic<uint64_t> serial = 1;
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = serial++; bits; bits >>= 1)
    path += bits & 1 ? "./" : "/";
  return concat(path, file);
}

static Status openLibrary(const KernelT &code, Library &library) {
  auto refuse = [&](std::string_view cause) {
    return failure(ATTN_SYSTEM_ERROR, "cannot load kernel '", code.name,
                   "': ", cause);
  };
  Descriptor file{memfd_create("attn-kernel", MFD_CLOEXEC)};
  if (file.number < 0)
    return refuse(std::generic_category().message(errno));
  for (std::span rest = code.binary; !rest.empty();) {
    if (ssize_t written = write(file.number, rest.data(), rest.size());
        written >= 0)
      rest = rest.subspan(written);
    else if (errno != EINTR)
      return refuse(std::generic_category().message(errno));
  }
  library.reset(
      dlopen(getFreshPath(file.number).c_str(), RTLD_NOW | RTLD_LOCAL));
  if (library)
    return {};
  const char *cause = dlerror();
  return refuse(cause ? cause : "out of memory");
}

static bool hasX8664V3() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}

Status CpuDriver::load(const KernelT &code, std::unique_ptr<Kernel> &kernel) {
  if (!hasX8664V3())
    return failure(ATTN_NO_KERNEL, "CPU kernels need x86-64-v3 (AVX2, FMA and ",
                   "BMI2), which this processor lacks");
  Library library(nullptr, dlclose);
  ATTN_TRY(openLibrary(code, library));
  auto entry = reinterpret_cast<Entry>(dlsym(library.get(), code.name.c_str()));
  if (!entry)
    return failure(ATTN_INVALID_BUNDLE, "the code of kernel '", code.name,
                   "' does not define it");
  kernel = std::make_unique<CpuKernel>(*this, std::move(library), entry,
                                       code.smem_bytes);
  return {};
}

static Status countThreads(int &threads) {
  const char *setting = std::getenv("ATTN_NUM_THREADS");
  if (!setting || !*setting) {
    cpu_set_t allowed;
    threads = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                  ? CPU_COUNT(&allowed)
                  : std::max<int>(1, std::thread::hardware_concurrency());
    return {};
  }
  constexpr int maxThreads = 4096;
  std::string_view text = setting;
  auto [end, error] = std::from_chars(text.begin(), text.end(), threads);
  if (error != std::errc() || end != text.end() || threads < 1 ||
      threads > maxThreads)
    return failure(ATTN_INVALID_ARGUMENT, "ATTN_NUM_THREADS must be from 1 to ",
                   maxThreads, ", but is '", text, "'");
  return {};
}

Status attn::runtime::createCpuDriver(std::unique_ptr<Driver> &driver) {
  int threads = 0;
  ATTN_TRY(countThreads(threads));
  driver = std::make_unique<CpuDriver>(threads);
  return {};
}
