// Runs decode.mlir on the CPU, with nothing but the runtime's C API:
//
//   attn-compile examples/decode.mlir --target=cpu -o decode.attn
//   run_decode decode.attn
//
// Queries are zero and the value at position j is j, so the output is the mean
// of a sequence's positions.

#include "attn/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { Batch = 2, Heads = 32, KvHeads = 8, Dim = 128, Pages = 4, Page = 16 };

// bf16 is the upper half of a float.
typedef uint16_t BFloat;

static BFloat toBFloat(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof(bits));
  return (BFloat)(bits >> 16);
}

static BFloat q[Batch][Heads][Dim], out[Batch][Heads * Dim];
static BFloat keys[Pages][Page][KvHeads * Dim];
static BFloat values[Pages][Page][KvHeads * Dim];
static int32_t table[Batch][3] = {{2, 0, 3}, {1, -1, -1}};
static int32_t lengths[Batch] = {41, 4};

static void check(attn_status status) {
  if (status != ATTN_OK) {
    fprintf(stderr, "error: %s\n", attn_last_error());
    exit(1);
  }
}

static attn_tensor dense(void *data, attn_dtype dtype, int32_t rank,
                         const int64_t *shape) {
  return (attn_tensor){.data = data,
                       .memory = {ATTN_MEMORY_HOST, 0},
                       .rank = rank,
                       .dtype = dtype,
                       .shape = shape};
}

static void run(const attn_function *decode) {
  const attn_dtype bf16 = {ATTN_BFLOAT, 16, 1}, i32 = {ATTN_INT, 32, 1};
  const int64_t tokenShape[] = {Batch, Heads, Dim};
  const int64_t poolShape[] = {Pages, Page, KvHeads, Dim};
  const int64_t tableShape[] = {Batch, 3};
  const attn_tensor qTensor = dense(q, bf16, 3, tokenShape),
                    keyTensor = dense(keys, bf16, 4, poolShape),
                    valueTensor = dense(values, bf16, 4, poolShape),
                    tableTensor = dense(table, i32, 2, tableShape),
                    lengthTensor = dense(lengths, i32, 1, tableShape),
                    outTensor = dense(out, bf16, 3, tokenShape);
  const attn_value arguments[] = {
      attn_tensor_value(&qTensor),      attn_tensor_value(&keyTensor),
      attn_tensor_value(&valueTensor),  attn_tensor_value(&tableTensor),
      attn_tensor_value(&lengthTensor), attn_real_value(0.088),
      attn_tensor_value(&outTensor)};
  const size_t count = sizeof(arguments) / sizeof(*arguments);

  size_t bytes = 0;
  check(attn_function_workspace_bytes(decode, arguments, count, &bytes));
  void *workspace = malloc(bytes);
  check(attn_function_run(decode, arguments, count, workspace, bytes, NULL));
  free(workspace);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s decode.attn\n", argv[0]);
    return 2;
  }
  for (int s = 0; s < Batch; ++s)
    for (int j = 0; j < lengths[s]; ++j)
      for (int i = 0; i < KvHeads * Dim; ++i)
        values[table[s][j / Page]][j % Page][i] = toBFloat((float)j);

  attn_bundle *bundle = NULL;
  attn_function *decode = NULL;
  check(attn_bundle_open_file(argv[1], &bundle));
  check(attn_function_load(bundle, "decode", "cpu", NULL, &decode));
  run(decode);
  attn_function_release(decode);
  attn_bundle_close(bundle);

  for (int s = 0; s < Batch; ++s) {
    float mean = (float)(lengths[s] - 1) / 2;
    for (int i = 0; i < Heads * Dim; ++i) {
      if (out[s][i] != toBFloat(mean)) {
        fprintf(stderr, "error: element %d of sequence %d is wrong\n", i, s);
        return 1;
      }
    }
    printf("sequence %d: %d keys, output %g\n", s, lengths[s], mean);
  }
  return 0;
}
