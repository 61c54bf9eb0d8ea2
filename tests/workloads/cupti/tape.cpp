// Writes what CUPTI says of a program to $TAPE, for replay.c. On a machine with a GPU:
//   nvcc -shared -Xcompiler -fPIC tape.cpp -o tape.so -lcupti
//   TAPE=steps.tape CUDA_INJECTION64_PATH=$PWD/tape.so ./cuda_cases steps 10
// A line is `call ID NAME CORRELATION` or `record HEX KERNEL`. Times count from the start.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <cupti.h>
#include <initializer_list>

static FILE *tape;

static uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  static const uint64_t start = time.tv_sec * 1000000000ull + time.tv_nsec - 1;
  return time.tv_sec * 1000000000ull + time.tv_nsec - start;
}

static void request(uint8_t **buffer, size_t *size, size_t *most_records) {
  *size = 1 << 20, *most_records = 0, *buffer = (uint8_t *)calloc(1, *size);
}

static void complete(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t used) {
  CUpti_Activity *next = nullptr;
  for (bool more = !cuptiActivityGetNextRecord(buffer, used, &next); more;) {
    CUpti_Activity *record = next;
    more = !cuptiActivityGetNextRecord(buffer, used, &next);
    fputs("record ", tape);
    for (uint8_t *byte = (uint8_t *)record; byte < (more ? (uint8_t *)next : buffer + used); byte++)
      fprintf(tape, "%02x", *byte);
    bool is_kernel = record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    fprintf(tape, " %s\n", is_kernel ? ((CUpti_ActivityKernel9 *)record)->name : "-");
  }
  free(buffer);
}

static void callback(void *, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
  const char *name;
  auto call = (const CUpti_CallbackData *)data;
  if (call->callbackSite == CUPTI_API_ENTER && !cuptiGetCallbackName(domain, id, &name) &&
      (strstr(name, "Launch") || strstr(name, "cuMemcpy") || strstr(name, "cuMemset") || strstr(name, "Synchronize")))
    fprintf(tape, "call %u %s %u\n", id, name, call->correlationId);
}

extern "C" int InitializeInjection() {
  tape = fopen(getenv("TAPE"), "w");
  CUpti_SubscriberHandle subscriber;
  cuptiSubscribe(&subscriber, callback, nullptr);
  cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
  cuptiActivityRegisterTimestampCallback(now);
  cuptiActivityRegisterCallbacks(request, complete);
  for (auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET})
    cuptiActivityEnable(kind);
  atexit([] { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); });
  return 1;
}
