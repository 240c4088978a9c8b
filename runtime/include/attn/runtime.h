/*===- attn/runtime.h - The C API of the attnc runtime ------------*- C -*-===*\
|*
|* Opens bundles and runs their functions. Every call is thread-safe. A call
|* that fails returns a status other than ATTN_OK and leaves its cause in
|* attn_last_error().
|*
|* The attn_*_info structures belong to the runtime and may gain members at
|* their ends. Enumerations may gain values.
|*
\*===----------------------------------------------------------------------===*/

#ifndef ATTN_RUNTIME_H
#define ATTN_RUNTIME_H

/* NOLINTBEGIN: this is C. */
#include <stddef.h>
#include <stdint.h>

#define ATTN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/*===-- Errors ------------------------------------------------------------===*/

typedef enum attn_status {
  ATTN_OK = 0,
  /** The caller passed something wrong. Nothing was launched. */
  ATTN_INVALID_ARGUMENT = 1,
  /** The bytes are not a bundle that this runtime can read. */
  ATTN_INVALID_BUNDLE = 2,
  /** The operating system refused a file, memory or a thread. */
  ATTN_SYSTEM_ERROR = 3,
  /** No kernel of the bundle suits the device or the arguments. */
  ATTN_NO_KERNEL = 4,
  /** The device is absent, or it or its driver reported an error. */
  ATTN_DEVICE_ERROR = 5
} attn_status;

/** Why this thread's last failed call failed. Valid until the next failure. */
ATTN_API const char *attn_last_error(void);

/** The runtime's version, such as "0.1.0". */
ATTN_API const char *attn_version(void);

/*===-- Arguments ---------------------------------------------------------===*/

/** Where a tensor lives: DLPack's device types. */
enum { ATTN_MEMORY_HOST = 1, ATTN_MEMORY_CUDA = 2 };

typedef struct attn_memory {
  int32_t type;
  /** The CUDA device's ordinal; 0 on the host. */
  int32_t index;
} attn_memory;

/** Kinds of element: DLPack's type codes. */
enum {
  ATTN_INT = 0,
  ATTN_FLOAT = 2,
  ATTN_BFLOAT = 4,
  ATTN_BOOL = 6,
  ATTN_FLOAT8_E4M3FN = 10,
  ATTN_FLOAT8_E5M2 = 12
};

typedef struct attn_dtype {
  uint8_t code;
  uint8_t bits;
  /** Always 1. */
  uint16_t lanes;
} attn_dtype;

/** Laid out as DLPack's DLTensor, so a pointer to one may be cast. */
typedef struct attn_tensor {
  void *data;
  attn_memory memory;
  int32_t rank;
  attn_dtype dtype;
  const int64_t *shape;
  /** In elements; NULL if the tensor is dense and row-major. */
  const int64_t *strides;
  /** Added to `data`. */
  uint64_t byte_offset;
} attn_tensor;

enum { ATTN_VALUE_TENSOR = 1, ATTN_VALUE_INTEGER = 2, ATTN_VALUE_REAL = 3 };

/** One argument of a call. An integer may stand for a real. */
typedef struct attn_value {
  int32_t kind;
  union {
    const attn_tensor *tensor;
    int64_t integer;
    double real;
  } as;
} attn_value;

static inline attn_value attn_tensor_value(const attn_tensor *tensor) {
  attn_value value = {ATTN_VALUE_TENSOR, {tensor}};
  return value;
}

static inline attn_value attn_integer_value(int64_t integer) {
  attn_value value = {ATTN_VALUE_INTEGER, {NULL}};
  value.as.integer = integer;
  return value;
}

static inline attn_value attn_real_value(double real) {
  attn_value value = {ATTN_VALUE_REAL, {NULL}};
  value.as.real = real;
  return value;
}

/*===-- Bundles -----------------------------------------------------------===*/

typedef struct attn_bundle attn_bundle;

typedef struct attn_bundle_info {
  /** The compiler's name and version. */
  const char *producer;
  /** The `attn` program that was compiled. */
  const char *source;
  size_t function_count;
  size_t kernel_count;
} attn_bundle_info;

typedef struct attn_function_info {
  const char *name;
  size_t argument_count;
} attn_function_info;

typedef struct attn_argument_info {
  const char *name;
  attn_dtype dtype;
  int32_t is_tensor;
  int32_t is_written;
  int32_t rank;
  /** -1 where the caller chooses. */
  const int64_t *shape;
  /** In elements; -1 where the caller chooses. */
  const int64_t *strides;
} attn_argument_info;

typedef struct attn_kernel_info {
  const char *name;
  const char *target;
  const char *schedule;
  /** Empty for the CPU. */
  const char *ptx;
  /** The size of the cubin or shared object; 0 if there is only PTX. */
  size_t binary_bytes;
  uint32_t threads;
  uint32_t smem_bytes;
  /** 0 without a cubin. */
  uint32_t registers;
  uint32_t spill_bytes;
} attn_kernel_info;

ATTN_API attn_status attn_bundle_open_file(const char *path,
                                           attn_bundle **bundle);

/** Keeps no reference to `data`. */
ATTN_API attn_status attn_bundle_open_memory(const void *data, size_t bytes,
                                             attn_bundle **bundle);

/** Functions loaded from the bundle stay usable. NULL is ignored. */
ATTN_API void attn_bundle_close(attn_bundle *bundle);

/* These return NULL for an index out of range. Their results are valid until
 * the bundle is closed. */
ATTN_API const attn_bundle_info *
attn_bundle_describe(const attn_bundle *bundle);
ATTN_API const attn_function_info *
attn_bundle_function(const attn_bundle *bundle, size_t function);
ATTN_API const attn_argument_info *
attn_bundle_argument(const attn_bundle *bundle, size_t function,
                     size_t argument);
ATTN_API const attn_kernel_info *attn_bundle_kernel(const attn_bundle *bundle,
                                                    size_t kernel);

/*===-- Devices -----------------------------------------------------------===*/

typedef struct attn_device_info {
  /** "cuda:N", "cpu" or "emulator". */
  const char *name;
  /** For people: the model, say. */
  const char *description;
  /** Where the device's tensors and workspace must live. */
  attn_memory memory;
  /** Streaming multiprocessors, or CPU threads. */
  int32_t processors;
} attn_device_info;

/** The devices present, fastest first; NULL past the last. */
ATTN_API const attn_device_info *attn_device_at(size_t index);

/*===-- Functions ---------------------------------------------------------===*/

/** A function of a bundle, loaded on one device. */
typedef struct attn_function attn_function;

/** Loads function `name` on `device`: "cpu", "cuda:N", "cuda" (which is
 * "cuda:0") or "emulator". `target`, such as "sm_80", selects the code to run;
 * NULL takes the best that the bundle has for the device. */
ATTN_API attn_status attn_function_load(const attn_bundle *bundle,
                                        const char *name, const char *device,
                                        const char *target,
                                        attn_function **function);

/** Launches in flight and captured graphs stay valid. NULL is ignored. */
ATTN_API void attn_function_release(attn_function *function);

/** The target whose code the function runs. */
ATTN_API const char *attn_function_target(const attn_function *function);

ATTN_API const attn_device_info *
attn_function_device(const attn_function *function);

/** The workspace that a call with such arguments needs. It depends on shapes,
 * strides and scalars, never on a tensor's contents; `data` may be NULL. */
ATTN_API attn_status attn_function_workspace_bytes(
    const attn_function *function, const attn_value *arguments,
    size_t argument_count, size_t *bytes);

/** Runs the function. `workspace` is memory of the function's device, with any
 * alignment and contents, that no concurrent call uses.
 *
 * On a GPU this only enqueues kernels on `stream`, a CUstream or cudaStream_t:
 * it does not allocate, synchronise or read device memory, so a CUDA graph can
 * capture it. Elsewhere `stream` is ignored and the call returns when done. */
ATTN_API attn_status attn_function_run(const attn_function *function,
                                       const attn_value *arguments,
                                       size_t argument_count, void *workspace,
                                       size_t workspace_bytes, void *stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif /* ATTN_RUNTIME_H */
