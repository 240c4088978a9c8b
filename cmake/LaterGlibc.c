//===- LaterGlibc.c - What LLVM and libstdc++ want beyond glibc 2.28 ------===//

#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

// Zero claims nothing, so reference counts are always atomic.
char __libc_single_threaded = 0;

uint32_t arc4random(void) {
  uint32_t bits;
  while (getrandom(&bits, sizeof(bits), 0) != sizeof(bits))
    if (errno != EINTR)
      abort();
  return bits;
}

// LLVM reads only the bytes in use, for its timers.
struct mallinfo2 mallinfo2(void) {
  return (struct mallinfo2){.uordblks = (unsigned)mallinfo().uordblks};
}
