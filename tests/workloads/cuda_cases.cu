// Awkward uses of CUDA: cuda_cases NAME [NUMBER]. Each prints JSON.
#include "kernels.cuh"
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <thread>
#include <unistd.h>

extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

#define DISTINCT __attribute__((noipa))

static long number;

__global__ void empty() {}
__global__ void increment(float *p) { p[0] += 1; }

// Keeps N values alive at once, and so needs about as many registers.
template <int N> __global__ void hungry(float *p, int rounds) {
  float values[N];
#pragma unroll
  for (int i = 0; i < N; i++)
    values[i] = p[i + threadIdx.x];
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int i = 0; i < N; i++)
      values[i] = values[i] * values[(i + 1) % N] + 1;
#pragma unroll
  for (int i = 0; i < N; i++)
    p[i + threadIdx.x] = values[i];
}

__global__ void with_tile(float *p) {
  __shared__ float tile[3000];
  tile[threadIdx.x] = p[threadIdx.x];
  __syncthreads();
  p[threadIdx.x] = tile[2999 - threadIdx.x];
}

// Each waits for the other, as the kernels of a collective do. Gives up after some seconds.
__global__ void meeting(volatile int *flags, int own) {
  flags[own] = 1;
  for (long long start = clock64(); !flags[1 - own] && clock64() - start < 6000000000;) {
  }
  flags[2 + own] = flags[1 - own];
}

static DISTINCT void occupancy() {
  void *kernels[] = {(void *)hungry<4>, (void *)hungry<28>, (void *)hungry<44>, (void *)hungry<70>, (void *)hungry<120>, (void *)hungry<200>, (void *)with_tile};
  int threads, rounds = 0;
  cudaDeviceGetAttribute(&threads, cudaDevAttrMaxThreadsPerMultiProcessor, 0);
  void *arguments[] = {&A, &rounds};
  printf("\"occupancy\":[");
  const char *separator = "";
  for (void *kernel : kernels)
    for (int block : {1, 32, 48, 64, 96, 128, 160, 256, 384, 512, 640, 768, 1024})
      for (int shared : {0, 1, 3000, 7168, 7169, 20000, 36000, 80000}) {
        int blocks = 0;
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 80000);
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, block, shared);
        if (cudaLaunchKernel(kernel, 1, block, arguments, shared, 0) == cudaSuccess) {
          printf("%s%.9f", separator, blocks * ((block + 31) / 32) * 32.0 / threads);
          separator = ",";
        }
      }
  printf("],");
}

static DISTINCT void capture_work(cudaStream_t stream) {
  for (int i = 0; i < 1000; i++)
    empty<<<1, 32, 0, stream>>>();
}

// NUMBER replays of a graph of 1,000 kernels.
static DISTINCT void graph() {
  cudaStream_t stream;
  cudaGraph_t captured;
  cudaGraphExec_t ready;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  capture_work(stream);
  cudaStreamEndCapture(stream, &captured);
  cudaGraphInstantiate(&ready, captured, 0);
  for (long i = 0; i < number; i++)
    cudaGraphLaunch(ready, stream);
}

static double launches(int count) {
  double start = now();
  for (int i = 0; i < count; i++)
    empty<<<1, 32>>>();
  cudaDeviceSynchronize();
  return (now() - start) / count * 1e6;
}

// Two windows of 100 kernels, with the cost of a launch before and after them.
static DISTINCT void windows() {
  auto least = [] { return fmin(fmin(launches(20000), launches(20000)), launches(20000)); };
  double before = least();
  for (int window = 0; window < 2; window++) {
    cudaProfilerStart();
    for (int i = 0; i < 100; i++)
      tiny<<<1, 32>>>(A);
    cudaProfilerStop();
    launches(1000);
    usleep(300000);
  }
  printf("\"before_us\":%f,\"after_us\":%f,", before, least());
}

static DISTINCT void meet() {
  int *flags;
  cudaStream_t streams[2];
  cudaMalloc(&flags, 16);
  cudaFuncAttributes loaded;
  cudaFuncGetAttributes(&loaded, meeting);
  int met = 0, seen[4];
  for (auto &stream : streams)
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  for (int round = 0; round < (number ? number : 3); round++) {
    cudaMemset(flags, 0, 16);
    cudaDeviceSynchronize();
    for (int own = 0; own < 2; own++)
      meeting<<<1, 1, 0, streams[own]>>>(flags, own);
    cudaDeviceSynchronize();
    cudaMemcpy(seen, flags, 16, cudaMemcpyDeviceToHost);
    met += seen[2] && seen[3];
  }
  printf("\"met\":%d,", met);
}

// Launches for 3 s, always with work in the queue, and dies.
static DISTINCT void crash() {
  long count = 3;
  for (double start = now(); now() - start < 3; count++) {
    fmak<<<1056, 256>>>(B, 5000);
    usleep(count % 20 ? 0 : 500);
  }
  printf("\"launched\":%ld}\n", count);
  fflush(stdout);
  abort();
}

static DISTINCT void *from_pool() {
  void *block;
  cudaMallocAsync(&block, 3 << 20, 0);
  return block;
}

// The handle is released while its memory is still mapped.
static DISTINCT CUdeviceptr by_handle() {
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemGenericAllocationHandle handle;
  CUdeviceptr address;
  cuMemCreate(&handle, 8 << 20, &properties, 0);
  cuMemAddressReserve(&address, 8 << 20, 0, 0, 0);
  cuMemMap(address, 8 << 20, 0, handle, 0);
  cuMemRelease(handle);
  return address;
}

static DISTINCT void memory() {
  CUdeviceptr mapped = by_handle();
  void *pooled = from_pool(), *impossible;
  printf("\"refused\":%d,", cudaMalloc(&impossible, 1ull << 42) != cudaSuccess);
  cudaGetLastError();
  cudaFreeAsync(pooled, 0);
  cuMemUnmap(mapped, 8 << 20);
}

// NUMBER steps with named ranges, on two threads and streams, with copies and waits.
static DISTINCT void steps() {
  static float host[1 << 16];
  std::thread([] {
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    empty<<<1, 32, 0, stream>>>();
    cudaStreamSynchronize(stream);
  }).join();
  for (long i = 0; i < number; i++) {
    nvtxRangePushA("step");
    nvtxRangePushA("load");
    copyk<<<BYTES / 16 / 256, 256>>>((float4 *)A, (float4 *)B, BYTES / 16);
    nvtxRangePop();
    nvtxRangePushA("compute");
    fmak<<<1056, 256>>>(B, 5000);
    tiny<<<1, 32>>>(A);
    nvtxRangePop();
    nvtxRangePop();
    cudaMemcpy(host, A, sizeof host, cudaMemcpyDeviceToHost);
  }
}

// A count that replay would spoil if it did not restore memory, and a run of empty kernels.
static DISTINCT void count() {
  float total;
  cudaMemset(A, 0, 4);
  for (long i = 0; i < number; i++)
    increment<<<1, 1>>>(A);
  for (long i = 0; i < number; i++)
    empty<<<1, 32>>>();
  cudaMemcpy(&total, A, 4, cudaMemcpyDeviceToHost);
  printf("\"total\":%f,", total);
}

int main(int argc, char **argv) {
#define ENTRY(name) {#name, name}
  const struct { const char *name; void (*run)(); } cases[] = {
      ENTRY(occupancy), ENTRY(graph), ENTRY(windows), ENTRY(meet), ENTRY(crash), ENTRY(memory), ENTRY(steps), ENTRY(count)};
  number = argc > 2 ? atol(argv[2]) : 0;
  for (auto &one : cases)
    if (argc > 1 && !strcmp(argv[1], one.name)) {
      printf("{");
      setup();
      one.run();
      printf("\"status\":%d}\n", cudaDeviceSynchronize());
      return 0;
    }
  (void)step;
  return 2;
}
