// out[i] += FACTOR * scale * in[i], by way of the thread's scratch and the
// workspace. See makeScaleBundle.

#include <stdint.h>

struct Block {
  const float *in;
  float *out;
  float *workspace;
  int64_t stride;
  float scale;
};

void scale(const void *parameters, int32_t item, void *memory) {
  const struct Block *block = parameters;
  volatile float *scratch = memory;
  if ((uintptr_t)scratch % 64 || (uintptr_t)block->workspace % 256)
    return;
  for (int i = 0; i < 256; ++i)
    scratch[i] = block->in[item * block->stride];
  block->workspace[item] = scratch[item % 256];
  block->out[item] += FACTOR * block->scale * block->workspace[item];
}
