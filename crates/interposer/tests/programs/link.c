// One of a chain of preloaded wrappers, each of which finds the next through RTLD_NEXT.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int chained(void) {
  int (*next)(void) = (int (*)(void))dlsym(RTLD_NEXT, "chained");
  return DIGIT + (next ? 10 * next() : 0);
}

#ifdef WRAP_CUDA
int cuMemAlloc_v2(void *address, size_t bytes) {
  fprintf(stderr, "wrapper %d\n", DIGIT);
  return ((int (*)(void *, size_t))dlsym(RTLD_NEXT, "cuMemAlloc_v2"))(address, bytes);
}
#endif
