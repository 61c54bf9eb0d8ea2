// Uses of HIP with known answers: hip_cases NAME. It declares what it needs, and so builds with
//   clang -nogpuinc -nogpulib --offload-arch=GPU hip_cases.hip -lamdhip64
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct dim3 {
  unsigned x, y = 1, z = 1;
  dim3(unsigned x) : x(x) {}
};
typedef struct Stream *hipStream_t;
extern "C" {
int __hipPushCallConfiguration(dim3, dim3, size_t = 0, hipStream_t = 0);
int hipLaunchKernel(const void *, dim3, dim3, void **, size_t, hipStream_t);
int hipExtLaunchKernel(const void *, dim3, dim3, void **, size_t, hipStream_t, void *, void *, int);
int hipMalloc(float **, size_t);
int hipFree(void *);
int hipHostMalloc(void **, size_t, unsigned);
int hipMemcpy(void *, const void *, size_t, int);
int hipStreamCreate(hipStream_t *);
int hipStreamSynchronize(hipStream_t);
int hipDeviceSynchronize();
int hipEventCreate(void **);
int hipEventElapsedTime(float *, void *, void *);
}
#define KERNEL __attribute__((global)) void
#define DISTINCT extern "C" __attribute__((noinline, disable_tail_calls))
// These exist only under a profiler.
#define ROCTX(name, argument) if (void *f = dlsym(RTLD_DEFAULT, "roctx" #name)) ((int (*)(const char *))f)(argument)

KERNEL reverse(float *values) {
  __attribute__((shared)) volatile float tile[8192];
  unsigned at = __builtin_amdgcn_workitem_id_x();
  tile[at] = values[at];
  values[at] = tile[255 - at];
}

KERNEL nothing() {}

static float *values;

DISTINCT void *on_own_stream(void *) {
  hipStream_t stream;
  hipStreamCreate(&stream);
  for (int i = 0; i < 10; i++)
    reverse<<<64, 256, 0, stream>>>(values);
  hipStreamSynchronize(stream);
  return 0;
}

DISTINCT void briefly_holds() {
  float *block;
  hipMalloc(&block, 64 << 20);
  hipFree(block);
}

// Thirty kernels on three threads, one in a range, one between events, and a copy.
DISTINCT void work() {
  pthread_t threads[3];
  for (auto &thread : threads)
    pthread_create(&thread, 0, on_own_stream, 0);
  for (auto thread : threads)
    pthread_join(thread, 0);
  briefly_holds();
  ROCTX(RangePushA, "step");
  nothing<<<1, 64>>>();
  ROCTX(RangePop, 0);
  void *start, *stop, *host;
  float milliseconds = 0;
  hipEventCreate(&start), hipEventCreate(&stop);
  hipExtLaunchKernel((void *)nothing, 1, 64, 0, 0, 0, start, stop, 0);
  hipDeviceSynchronize();
  hipEventElapsedTime(&milliseconds, start, stop);
  hipHostMalloc(&host, 16 << 20, 0);
  printf("{\"between_events_ns\":%.0f,\"copied\":%d}\n", milliseconds * 1e6, !hipMemcpy(host, values, 16 << 20, 2));
}

DISTINCT void window() {
  for (int i = 0; i < 9; i++) {
    if (i == 3)
      ROCTX(ProfilerResume, 0);
    if (i == 5) {
      hipDeviceSynchronize();
      ROCTX(ProfilerPause, 0);
    }
    nothing<<<1, 64>>>();
  }
  hipDeviceSynchronize();
}

// The least CPU time of a launch on its thread, over batches.
DISTINCT void launches() {
  double least = 1e9;
  for (int batch = 0; batch < 30; batch++) {
    timespec before, after;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &before);
    for (int i = 0; i < 100; i++)
      nothing<<<1, 64>>>();
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &after);
    double each = ((after.tv_sec - before.tv_sec) * 1e9 + after.tv_nsec - before.tv_nsec) / 100;
    least = each < least ? each : least;
    hipDeviceSynchronize();
  }
  printf("{\"launch_ns\":%.0f}\n", least);
}

int main(int, char **argv) {
  if (hipMalloc(&values, 16 << 20))
    return 1;
  if (!strcmp(argv[1], "work"))
    work();
  if (!strcmp(argv[1], "window"))
    window();
  if (!strcmp(argv[1], "launches"))
    launches();
  // Only the stand-in for the driver hangs on this. HIP would wait for it at exit.
  if (!strcmp(argv[1], "hang")) {
    nothing<<<1, 13>>>();
    ((void (*)())dlsym(dlopen("libhsa-runtime64.so.1", RTLD_NOW), "hsa_shut_down"))();
    _exit(0);
  }
}
