//===- CudaApi.cpp - libcuda, loaded on demand ----------------------------===//

#include "cuda/CudaApi.h"

#include <dlfcn.h>

using namespace attn::runtime;
using namespace attn::runtime::cuda;

template <typename Pointer>
static Status resolve(void *library, const char *symbol, Pointer &pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(library, symbol));
  if (!pointer)
    return failure(ATTN_DEVICE_ERROR, "libcuda.so.1 has no ", symbol,
                   ": a driver for CUDA 12 or later is needed");
  return {};
}

static Status loadLibrary(Api &api) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return failure(ATTN_DEVICE_ERROR, "there is no CUDA driver: ", dlerror());
#define ATTN_RESOLVE(member, symbol, ...)                                      \
  ATTN_TRY(resolve(library, #symbol, api.member));
  ATTN_CUDA_FUNCTIONS(ATTN_RESOLVE)
#undef ATTN_RESOLVE
  return api.check(api.init(0), "initialise CUDA");
}

Status Api::get(const Api *&api) {
  static Api instance;
  // Never destroyed: other threads may still be calling while the process ends.
  static const Status &status = *new Status(loadLibrary(instance));
  api = status.failed() ? nullptr : &instance;
  return status;
}

Status Api::explain(Result result, std::string_view action) const {
  const char *name = nullptr;
  const char *text = nullptr;
  if (getErrorName(result, &name) != success ||
      getErrorString(result, &text) != success)
    return failure(ATTN_DEVICE_ERROR, "cannot ", action, ": CUDA error ",
                   result);
  return failure(ATTN_DEVICE_ERROR, "cannot ", action, ": ", text, " (", name,
                 ")");
}

Status Api::retainContext(int ordinal, Context &context) const {
  Device device = 0;
  ATTN_TRY(check(deviceGet(&device, ordinal), "find the CUDA device"));
  return check(primaryCtxRetain(&context, device), "create a CUDA context");
}

Status ContextScope::enter(Context context, std::optional<Device> device) {
  Context current = nullptr;
  ATTN_TRY(api.check(api.ctxGetCurrent(&current), "query the CUDA context"));
  if (current == context)
    return {};
  if (current && device) {
    Device owner = 0;
    ATTN_TRY(api.check(api.ctxGetDevice(&owner), "query the CUDA context"));
    if (owner == device)
      return {};
  }
  ATTN_TRY(api.check(api.ctxPushCurrent(context), "switch the CUDA context"));
  pushed = true;
  return {};
}

ContextScope::~ContextScope() {
  Context popped = nullptr;
  if (pushed)
    api.ctxPopCurrent(&popped);
}
