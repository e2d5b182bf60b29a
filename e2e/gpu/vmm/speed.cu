// Nanoseconds for one warm allocate and free, beside cudaMallocAsync and cudaFreeAsync.
// Prints one JSON line for each pattern in each of three passes: the median of seven rounds.
#include <aliquot_vmm.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

static cudaStream_t stream;
static aliquot_vmm_pools *pools;

static void check(int status, const char *what) {
    if (status != 0) {
        fprintf(stderr, "%s failed with %d\n", what, status);
        exit(1);
    }
}
#define CHECK(call) check(call, #call)

struct Aliquot {
    static void take(void **block, size_t bytes) { CHECK(aliquot_vmm_allocate(pools, bytes, stream, block)); }
    static void give(void *block) { CHECK(aliquot_vmm_free(pools, block)); }
};

struct Cuda {
    static void take(void **block, size_t bytes) { CHECK(cudaMallocAsync(block, bytes, stream)); }
    static void give(void *block) { CHECK(cudaFreeAsync(block, stream)); }
};

struct Pattern {
    const char *name;
    size_t resting;      // small blocks that stay live, with holes between them
    size_t turning;      // blocks of which a random one is replaced at each step
    size_t least, most;  // sizes are spread evenly over the powers of two between these
};

template <class Allocator>
static double measure(const Pattern &pattern, size_t steps) {
    std::mt19937_64 random(1);
    auto size = [&](size_t least, size_t most) {
        double part = std::uniform_real_distribution<>()(random);
        return size_t(least * pow(double(most) / least, part));
    };
    std::vector<void *> resting(pattern.resting * 11 / 10), turning(pattern.turning);
    for (void *&block : resting) Allocator::take(&block, size(512, 8192));
    std::shuffle(resting.begin(), resting.end(), random);
    for (; resting.size() > pattern.resting; resting.pop_back()) Allocator::give(resting.back());
    for (void *&block : turning) Allocator::take(&block, size(pattern.least, pattern.most));

    std::vector<double> rounds;
    for (int round = 0; round < 9; round++) {
        std::vector<std::pair<size_t, size_t>> plan(steps);
        for (auto &step : plan) step = {random() % turning.size(), size(pattern.least, pattern.most)};
        auto start = std::chrono::steady_clock::now();
        for (auto [which, bytes] : plan) {
            Allocator::give(turning[which]);
            Allocator::take(&turning[which], bytes);
        }
        std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
        if (round >= 2) rounds.push_back(took.count() / steps);
        CHECK(cudaStreamSynchronize(stream));
    }
    for (void *block : resting) Allocator::give(block);
    for (void *block : turning) Allocator::give(block);
    CHECK(cudaStreamSynchronize(stream));
    std::sort(rounds.begin(), rounds.end());
    return rounds[rounds.size() / 2];
}

// Nanoseconds to get a GiB that no pool has yet.
template <class Allocator>
static double measure_cold() {
    void *blocks[5];
    std::vector<double> rounds;
    for (void *&block : blocks) {
        auto start = std::chrono::steady_clock::now();
        Allocator::take(&block, size_t(1) << 30);
        rounds.push_back(std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
    }
    for (void *block : blocks) Allocator::give(block);
    CHECK(cudaStreamSynchronize(stream));
    std::sort(rounds.begin(), rounds.end());
    return rounds[rounds.size() / 2];
}

int main() {
    aliquot_vmm_runtime *runtime;
    cudaMemPool_t pool;
    uint64_t keep_all = UINT64_MAX;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaDeviceGetDefaultMemPool(&pool, 0));
    CHECK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
    CHECK(aliquot_vmm_runtime_create_cuda(0, ALIQUOT_VMM_DEVICE, &runtime));
    CHECK(aliquot_vmm_pools_create(runtime, &pools));

    const size_t KiB = 1024, MiB = KiB * KiB;
    const Pattern patterns[] = {
        {"4 KiB", 0, 1, 4 * KiB, 4 * KiB},
        {"1 MiB", 0, 1, MiB, MiB},
        {"64 MiB", 0, 1, 64 * MiB, 64 * MiB},
        {"64 blocks of 512 B to 16 MiB", 0, 64, 512, 16 * MiB},
        {"4 KiB, beside 100,000 live", 100000, 1, 4 * KiB, 4 * KiB},
        {"1 MiB, beside 100,000 live", 100000, 1, MiB, MiB},
        {"64 blocks of 512 B to 16 MiB, beside 100,000 live", 100000, 64, 512, 16 * MiB},
        {"100,000 blocks of 512 B to 8 KiB", 0, 100000, 512, 8 * KiB},
    };
    for (int pass = 0; pass < 3; pass++) {
        for (const Pattern &pattern : patterns) {
            double ours = measure<Aliquot>(pattern, 20000), theirs = measure<Cuda>(pattern, 20000);
            printf("{\"pattern\": \"%s\", \"aliquot\": %.1f, \"cuda\": %.1f}\n", pattern.name, ours, theirs);
        }
    }
    CHECK(aliquot_vmm_trim(pools));
    CHECK(cudaMemPoolTrimTo(pool, 0));
    double ours = measure_cold<Aliquot>(), theirs = measure_cold<Cuda>();
    printf("{\"pattern\": \"cold\", \"aliquot\": %.1f, \"cuda\": %.1f}\n", ours, theirs);
}
