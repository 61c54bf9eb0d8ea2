// The least that tracing with stacks can cost: CUPTI's kernel records and an empty launch callback.
#include <cstdlib>
#include <cupti.h>
#include <initializer_list>

static void request(uint8_t **buffer, size_t *size, size_t *most_records) {
  *size = 8 << 20, *most_records = 0, *buffer = (uint8_t *)malloc(*size);
}
static void complete(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t) { free(buffer); }
static void callback(void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *) {}

extern "C" int InitializeInjection() {
  CUpti_SubscriberHandle subscriber;
  cuptiSubscribe(&subscriber, callback, nullptr);
  for (auto id : {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx})
    cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
  cuptiActivityRegisterCallbacks(request, complete);
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  return 1;
}
