#include "puppet.h"

CUdeviceptr blocks[4096];
size_t block_bytes[4096];
int block_count;
static CUmemGenericAllocationHandle handle;
static int exported;

static CUresult create(long bytes, CUmemLocationType place, int id, CUmemAllocationHandleType kinds) {
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, kinds, {place, {id}}};
  return cuMemCreate(&handle, bytes, &properties, 0);
}

static CUresult launch_once(const char *format, long size) {
  char image[64];
  CUfunction function;
  sprintf(image, format, size);
  TRY(kernel(image, "empty", &function));
  return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
}

// Takes `a` MiB in the way that the word names.
COMMAND(take) {
  size_t bytes = a * MIB, pitch, limit;
  CUdeviceptr address;
  CUDA_ARRAY3D_DESCRIPTOR shape = {1024, a * 256, 0, CU_AD_FORMAT_FLOAT, 1, 0};
  if (IS("plain") || IS("managed")) {
    TRY(IS("plain") ? cuMemAlloc(&address, bytes) : cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL));
    block_bytes[block_count] = bytes, blocks[block_count++] = address;
  } else if (IS("small")) {
    for (int i = 0; i < a * 3; i++) TRY(cuMemAlloc(&address, 600000));
  } else if (IS("pitched")) {
    return cuMemAllocPitch(&address, &pitch, 260, bytes / 512, 4);
  } else if (IS("array")) {
    return cuArray3DCreate(&(CUarray){0}, &shape);
  } else if (IS("mipmap")) {
    return cuMipmappedArrayCreate(&(CUmipmappedArray){0}, &shape, 3);
  } else if (IS("async")) {
    return cuMemAllocAsync(&address, bytes, stream);
  } else if (IS("cached")) {
    CUmemoryPool pool;
    TRY(cuDeviceGetDefaultMemPool(&pool, device));
    TRY(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){-1}));
    TRY(cuMemAllocAsync(&address, bytes, stream));
    TRY(cuMemFreeAsync(address, stream));
    return cuStreamSynchronize(stream);
  } else if (IS("pools")) {
    CUmemoryPool pool;
    TRY(cuMemPoolCreate(&pool, &(CUmemPoolProps){CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_DEVICE, {device}}}));
    return cuMemAllocFromPoolAsync(&address, 1, pool, stream);
  } else if (IS("graph")) {
    CUgraph graph;
    CUgraphExec executable;
    TRY(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    TRY(cuMemAllocAsync(&address, bytes, stream));
    TRY(cuStreamEndCapture(stream, &graph));
    TRY(cuGraphInstantiate(&executable, graph, 0));
    return cuGraphLaunch(executable, stream);
  } else if (IS("physical")) {
    return create(bytes, CU_MEM_LOCATION_TYPE_DEVICE, b, 0);
  } else if (IS("host")) {
    return create(bytes, CU_MEM_LOCATION_TYPE_HOST_NUMA, 0, 0);
  } else if (IS("mapped")) {
    TRY(create(bytes, CU_MEM_LOCATION_TYPE_DEVICE, device, 0));
    TRY(cuMemAddressReserve(&address, bytes, 0, 0, 0));
    TRY(cuMemMap(address, bytes, 0, handle, 0));
    return cuMemRelease(handle);
  } else if (IS("exported")) {
    TRY(create(bytes, CU_MEM_LOCATION_TYPE_DEVICE, device, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    TRY(cuMemExportToShareableHandle(&exported, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    return cuMemRelease(handle);
  } else if (IS("context")) {
    return cuCtxCreate(&(CUcontext){0}, NULL, 0, device);
  } else if (IS("streams")) {
    for (int i = 0; i < a * 2; i++) TRY(cuStreamCreate(&(CUstream){0}, 0));
  } else if (IS("module")) {
    return launch_once("// sim: code=%ldMi", a);
  } else if (IS("stack") || IS("local")) {
    TRY(cuCtxGetLimit(&limit, CU_LIMIT_STACK_SIZE));
    limit += a * 4;
    return IS("stack") ? cuCtxSetLimit(CU_LIMIT_STACK_SIZE, limit) : launch_once("// sim: local=%ld", limit);
  } else if (IS("heap")) {
    return cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, bytes);
  } else if (IS("heap_user")) {
    return launch_once("// sim: malloc", 0);
  } else if (IS("library")) {
    char image[64];
    CUlibrary library;
    CUkernel found;
    sprintf(image, "// sim: code=%ldMi", a);
    TRY(cuLibraryLoadData(&library, image, NULL, NULL, 0, NULL, NULL, 0));
    TRY(cuLibraryGetKernel(&found, library, "empty"));
    return cuLaunchKernel((CUfunction)found, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
  } else {
    abort();
  }
  return CUDA_SUCCESS;
}

COMMAND(fill) {
  for (; out[0] < 200; out[0]++) TRY(command_take(word, a, b));
  return CUDA_SUCCESS;
}

COMMAND(free) {
  while (block_count) TRY(cuMemFree(blocks[--block_count]));
  return CUDA_SUCCESS;
}

COMMAND(close_export) { return close(exported); }

// Passes the last block to another process through the file that the word names.
COMMAND(share) {
  CUipcMemHandle shared;
  TRY(cuIpcGetMemHandle(&shared, blocks[block_count - 1]));
  FILE *file = fopen(word, "w");
  fwrite(&shared, sizeof shared, 1, file);
  return fclose(file);
}

COMMAND(open) {
  CUipcMemHandle shared;
  if (fread(&shared, sizeof shared, 1, fopen(word, "r")) != 1) abort();
  return cuIpcOpenMemHandle(&blocks[0], shared, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

COMMAND(close) { return cuIpcCloseMemHandle(blocks[0]); }

COMMAND(odd_calls) {
  CUdeviceptr address;
  if (a == 0) {
    out[0] = cuMemFree(0x1234000), out[1] = cuMemFree(0), out[2] = cuMemAlloc(NULL, MIB), out[3] = cuMemAlloc(&address, 0);
  } else if (a == 1) {
    out[0] = cuMemAlloc(&address, -1), out[1] = cuMemAllocPitch(&address, &(size_t){0}, -1, -1, 4);
    out[2] = cuMemCreate(&handle, 2 * MIB, NULL, 0), out[3] = create(2 * MIB, CU_MEM_LOCATION_TYPE_DEVICE, 99, 0);
  } else {
    out[0] = cuArray3DCreate(&(CUarray){0}, NULL), out[1] = cuMemAlloc(&address, MIB);
    out[2] = cuLaunchKernelEx(NULL, NULL, NULL, NULL), out[3] = cuDevicePrimaryCtxRetain(&(CUcontext){0}, -5);
  }
  return CUDA_SUCCESS;
}

COMMAND(call_with_zeroes) {
  CUresult (*function)(long, ...) = dlsym(RTLD_DEFAULT, word);
  return function ? function(0, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L) : CUDA_ERROR_NOT_FOUND;
}

COMMAND(cycle_pool) {
  CUmemoryPool pool;
  TRY(cuDeviceGetDefaultMemPool(&pool, device));
  for (long i = 0; i < a; i++) {
    CUdeviceptr address;
    CUresult status = cuMemAllocAsync(&address, 1 + i * 7919 % (9 * MIB), stream);
    out[status == CUDA_ERROR_OUT_OF_MEMORY ? 0 : 1] += status != CUDA_SUCCESS;
    while (!status && cuMemFreeAsync(address, stream)) {}
    if (i % 1000 == 999) {
      TRY(cuStreamSynchronize(stream));
      TRY(cuMemPoolTrimTo(pool, 0));
    }
  }
  return CUDA_SUCCESS;
}

static long churn_mib;

static void *churn(void *context) {
  cuCtxSetCurrent(context);
  for (unsigned turn = 0;; turn++) {
    CUdeviceptr address;
    if (!cuMemAlloc(&address, (churn_mib ? churn_mib : 1 + turn % 8) * MIB)) cuMemFree(address);
    if (turn % 16 == 0) usleep(100);
  }
}

// Allocates and frees `a` MiB, or else up to 8, for ever, on another thread.
COMMAND(churn) {
  CUcontext context;
  TRY(cuCtxGetCurrent(&context));
  churn_mib = a;
  return pthread_create(&(pthread_t){0}, NULL, churn, context);
}

// Writes a number, or checks it, at each end of every block and in each of its MiB.
COMMAND(marks) {
  for (int i = 0; i < block_count; i++) {
    for (size_t at = 0; at <= block_bytes[i]; at += MIB) {
      CUdeviceptr place = blocks[i] + (at < block_bytes[i] ? at : at - 8);
      unsigned long expected = place * 31 + a, found;
      TRY(IS("write") ? cuMemcpyHtoD(place, &expected, 8) : cuMemcpyDtoH(&found, place, 8));
      out[0] += !IS("write") && found != expected;
    }
  }
  return CUDA_SUCCESS;
}

COMMAND(take_bytes) {
  for (; b > 0; b--, block_count++) TRY(cuMemAlloc(&blocks[block_count], block_bytes[block_count] = a));
  return CUDA_SUCCESS;
}

// Allocates and frees `a` MiB, with the function that a look-up gives, as the first hooked call after starting.
COMMAND(look_up) {
  CUresult (*plain)(CUdeviceptr *, size_t) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
  CUresult (*async)(CUdeviceptr *, size_t, CUstream);
  CUresult (*old)(const char *, void **, int, cuuint64_t) = dlsym(RTLD_DEFAULT, "cuGetProcAddress");
  CUdeviceptr address;
  void *unknown = NULL;
  if (!IS("dlsym")) TRY(old("cuMemAlloc", (void **)&plain, a, b));
  TRY(a < 12000 ? old("cuMemAllocAsync", (void **)&async, a, b) : cuGetProcAddress("cuMemAllocAsync", (void **)&async, a, b, NULL));
  out[0] = plain(&address, 2000 * MIB), out[1] = async(&address, 2000 * MIB, NULL);
  out[2] = async(&address, MIB, NULL) + cuMemFreeAsync(address, NULL);
  out[3] = old("cuNoSuchFunction", &unknown, a, b) + (unknown != NULL);
  return CUDA_SUCCESS;
}

// Starts CUDA, and stops it again `a` microseconds later, as programs that look for cards do.
COMMAND(peek) {
  TRY(command_start("", 0, 1));
  usleep(a);
  return cuDevicePrimaryCtxRelease(device);
}

static void *make_context(void *made) {
  __atomic_fetch_add((long *)made, cuCtxCreate(&(CUcontext){0}, NULL, 0, 0) == CUDA_SUCCESS, __ATOMIC_RELAXED);
  return NULL;
}

// Counts the contexts that eight threads get at once.
COMMAND(race_for_contexts) {
  pthread_t threads[8];
  for (int i = 0; i < 8; i++) pthread_create(&threads[i], NULL, make_context, &out[0]);
  for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
  return CUDA_SUCCESS;
}

COMMAND(capture_around_free) {
  CUstream own;
  TRY(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
  TRY(cuStreamBeginCapture(own, CU_STREAM_CAPTURE_MODE_RELAXED));
  TRY(command_free("", 0, 0));
  return IS("abandon") ? cuStreamDestroy(own) : cuStreamEndCapture(own, &(CUgraph){0});
}

COMMAND(load) { return !dlopen(getenv("PLUGIN"), RTLD_NOW); }
