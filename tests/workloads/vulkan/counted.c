/* Counts nested ranges through the C library. The second of two samples has more work. */
#define WITH_STATISTICS 1
#include "harness.h"
#include <gpu_timer.h>

int main(void)
{
    Gpu gpu;
    GpuTimerCounters *counters;
    GpuTimerResults *results = 0;
    open_gpu(&gpu, 0);
    CHECK(gpu_timer_create_counters(vkGetInstanceProcAddr, gpu.instance, gpu.physical, gpu.device, 0, false, &counters));
    CHECK(gpu_timer_counter_name(counters, 10) && !gpu_timer_counter_name(counters, 11) ? 0 : -1);
    CHECK(-gpu_timer_enqueue(counters, 1, (const char *[]){ "compute-invocations" }, 2, 2));
    int frame = 0;
    for (; !results; frame++) {
        VkCommandBuffer commands = begin(&gpu, 0);
        const VkPerformanceQuerySubmitInfoKHR *chain;
        CHECK(-gpu_timer_begin_pass(counters, &chain));
        CHECK(gpu_timer_pop(counters, commands) == GpuTimerStatus_NoRange ? 0 : -1);
        vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, gpu.graphics);
        gpu_timer_push(counters, commands, "frame");
        for (int part = 0; part < 2; part++) {
            gpu_timer_push(counters, commands, part ? "second" : "first");
            dispatch(&gpu, commands, part || frame >= 2 ? 3 : 1, 1);
            gpu_timer_pop(counters, commands);
        }
        gpu_timer_pop(counters, commands);
        run(&gpu, commands);
        CHECK(-gpu_timer_end_pass(counters, gpu.queue));
        CHECK(vkDeviceWaitIdle(gpu.device));
        CHECK(-gpu_timer_decode(counters, &results));
    }
    for (const GpuTimerCounted *one = results->values; one < results->values + results->value_count; one++)
        printf("%s %.0f %.0f %.0f\n", one->range, one->mean, one->min, one->max);
    printf("%d frames\n", frame);
    gpu_timer_free_results(results);
    gpu_timer_destroy_counters(counters);
    close_gpu(&gpu);
    return 0;
}
