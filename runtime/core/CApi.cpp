//===- CApi.cpp - The C API -----------------------------------------------===//

#include "attn/runtime.h"

#include "core/Function.h"

#include <exception>

using namespace attn::runtime;

// NOLINTBEGIN(readability-identifier-naming): these are the C API's names.

struct attn_bundle {
  std::shared_ptr<const Bundle> contents;
};

struct attn_function : Function {};

static thread_local std::string lastMessage;
static thread_local const char *lastError = "";

/// Runs `body`, and turns its status or exception into the C convention.
static attn_status guard(auto body) noexcept {
  try {
    Status status;
    try {
      status = body();
    } catch (const std::exception &exception) {
      status = failure(ATTN_SYSTEM_ERROR, "system error: ", exception.what());
    }
    if (status.failed()) {
      lastMessage = std::move(status.message);
      lastError = lastMessage.c_str();
    }
    return status.code;
  } catch (...) {
    lastError = "out of memory";
    return ATTN_SYSTEM_ERROR;
  }
}

#define REQUIRE_POINTER(pointer)                                               \
  ATTN_TRY((pointer)                                                           \
               ? Status()                                                      \
               : failure(ATTN_INVALID_ARGUMENT, "'" #pointer "' is null"))

template <typename T>
static const T *elementOrNull(const std::vector<T> &elements, size_t index) {
  return index < elements.size() ? &elements[index] : nullptr;
}

const char *attn_last_error() { return lastError; }

const char *attn_version() { return ATTN_VERSION; }

attn_status attn_bundle_open_file(const char *path, attn_bundle **bundle) {
  return guard([&] {
    REQUIRE_POINTER(bundle);
    *bundle = nullptr;
    REQUIRE_POINTER(path);
    std::error_code unreadable;
    std::string error;
    auto parsed = attn::bundle::read(path, unreadable, error);
    if (unreadable)
      return failure(ATTN_SYSTEM_ERROR, "cannot read ", path, ": ",
                     unreadable.message());
    if (!parsed)
      return failure(ATTN_INVALID_BUNDLE, path, ": ", error);
    *bundle = new attn_bundle{std::make_shared<Bundle>(std::move(parsed))};
    return Status();
  });
}

attn_status attn_bundle_open_memory(const void *data, size_t bytes,
                                    attn_bundle **bundle) {
  return guard([&] {
    REQUIRE_POINTER(bundle);
    *bundle = nullptr;
    if (bytes)
      REQUIRE_POINTER(data);
    std::string error;
    auto parsed =
        attn::bundle::parse({static_cast<const uint8_t *>(data), bytes}, error);
    if (!parsed)
      return failure(ATTN_INVALID_BUNDLE, error);
    *bundle = new attn_bundle{std::make_shared<Bundle>(std::move(parsed))};
    return Status();
  });
}

void attn_bundle_close(attn_bundle *bundle) { delete bundle; }

const attn_bundle_info *attn_bundle_describe(const attn_bundle *bundle) {
  return bundle ? &bundle->contents->info : nullptr;
}

const attn_function_info *attn_bundle_function(const attn_bundle *bundle,
                                               size_t function) {
  return bundle ? elementOrNull(bundle->contents->functions, function)
                : nullptr;
}

const attn_argument_info *attn_bundle_argument(const attn_bundle *bundle,
                                               size_t function,
                                               size_t argument) {
  if (!attn_bundle_function(bundle, function))
    return nullptr;
  return elementOrNull(bundle->contents->arguments[function], argument);
}

const attn_kernel_info *attn_bundle_kernel(const attn_bundle *bundle,
                                           size_t kernel) {
  return bundle ? elementOrNull(bundle->contents->kernels, kernel) : nullptr;
}

const attn_device_info *attn_device_at(size_t index) {
  const attn_device_info *info = nullptr;
  guard([&] {
    if (index < listDevices().size())
      info = &listDevices()[index]->getInfo();
    return Status();
  });
  return info;
}

attn_status attn_function_load(const attn_bundle *bundle, const char *name,
                               const char *device, const char *target,
                               attn_function **function) {
  return guard([&] {
    REQUIRE_POINTER(function);
    *function = nullptr;
    REQUIRE_POINTER(bundle);
    REQUIRE_POINTER(name);
    REQUIRE_POINTER(device);
    auto loaded = std::make_unique<attn_function>();
    ATTN_TRY(
        loaded->load(bundle->contents, name, device, target ? target : ""));
    *function = loaded.release();
    return Status();
  });
}

void attn_function_release(attn_function *function) { delete function; }

const char *attn_function_target(const attn_function *function) {
  return function ? function->getTarget().c_str() : nullptr;
}

const attn_device_info *attn_function_device(const attn_function *function) {
  return function ? &function->getDevice() : nullptr;
}

attn_status attn_function_workspace_bytes(const attn_function *function,
                                          const attn_value *arguments,
                                          size_t argument_count,
                                          size_t *bytes) {
  return guard([&] {
    REQUIRE_POINTER(function);
    REQUIRE_POINTER(bytes);
    if (argument_count)
      REQUIRE_POINTER(arguments);
    return function->getWorkspaceBytes({arguments, argument_count}, *bytes);
  });
}

attn_status attn_function_run(const attn_function *function,
                              const attn_value *arguments,
                              size_t argument_count, void *workspace,
                              size_t workspace_bytes, void *stream) {
  return guard([&] {
    REQUIRE_POINTER(function);
    if (argument_count)
      REQUIRE_POINTER(arguments);
    return function->run({arguments, argument_count}, workspace,
                         workspace_bytes, stream);
  });
}

// NOLINTEND(readability-identifier-naming)
