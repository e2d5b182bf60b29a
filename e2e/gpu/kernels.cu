// Code for which the driver takes memory. Each macro picks one kind.
extern "C" __global__ void kernel(int *out, int count) {
#if defined(VARIABLE_MIB)
  static __device__ char variable[VARIABLE_MIB << 20];
  if (count) *out = variable[count]++;
#elif defined(LOCAL_BYTES)
  volatile int local[LOCAL_BYTES / 4];
  for (int i = 0; i < count; i++) local[i] = i;
  if (count) *out = local[count / 2];
#else
  if (count) *out = (long)malloc(count);
#endif
}
