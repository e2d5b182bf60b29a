// Prints the host time of CUDA's commonest calls, in microseconds. Each is the median of many short rounds.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>

static void must(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(error));
  exit(1);
}

static double microseconds() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

static void measure(const char *name, int rounds, int calls, const std::function<void()> &call) {
  std::vector<double> times(rounds);
  for (double &time : times) {
    double start = microseconds();
    for (int made = 0; made < calls; made++) call();
    must(cudaDeviceSynchronize());
    time = (microseconds() - start) / calls;
  }
  std::sort(times.begin(), times.end());
  printf("%s %.3f\n", name, times[rounds / 2]);
}

static __global__ void idle() {}

static std::function<void()> allocate_and_free(size_t bytes) {
  return [bytes] {
    void *block;
    must(cudaMalloc(&block, bytes));
    must(cudaFree(block));
  };
}

int main() {
  measure("start", 1, 1, [] { must(cudaSetDevice(0)); });
  cudaStream_t stream;
  must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  void *kept;
  must(cudaMalloc(&kept, 256));
  measure("launch", 7, 8000, [stream] { idle<<<1, 32, 0, stream>>>(); });
  measure("allocate_small", 7, 2000, allocate_and_free(4 << 10));
  measure("allocate_large", 7, 30, allocate_and_free(64 << 20));
  measure("allocate_async", 7, 4000, [stream] {
    void *block;
    must(cudaMallocAsync(&block, 1 << 20, stream));
    must(cudaFreeAsync(block, stream));
  });
  for (int live = 0; live < 20000; live++) must(cudaMalloc(&kept, 4 << 10));
  measure("allocate_among_20000", 7, 2000, allocate_and_free(4 << 10));
}
