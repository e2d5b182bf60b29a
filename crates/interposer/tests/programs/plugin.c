// A library that uses the card in its constructor, and so while it holds the loader's lock.
#include "puppet.h"

__attribute__((constructor)) static void warm_up(void) {
  CUcontext context;
  CUfunction spin;
  size_t bytes;
  long nanoseconds = 2000000;
  out[0] = cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || kernel("", "spin", &spin);
  for (int i = 0; i < 50; i++) out[0] += cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&nanoseconds}, NULL);
  out[0] += cuMemGetInfo(&bytes, &bytes) + cuCtxSynchronize();
}
