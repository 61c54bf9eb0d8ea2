/* Times three frames with gpu-timer, prints them, and writes frames.json for Perfetto.
 *
 *   cargo build --release -p gpu-timer-c
 *   cc examples/c/frames.c -Icrates/gpu-timer-c/include target/release/libgpu_timer_c.a -lvulkan -lm
 */
#include <gpu_timer.h>
#include <stdio.h>
#include <stdlib.h>

#define TYPE(name) .sType = VK_STRUCTURE_TYPE_##name
#define CHECK(call) ((call) < 0 ? fprintf(stderr, "%s failed\n", #call), exit(1) : (void)0)

enum { FAMILY = 0, BYTES = 16 << 20 };

int main(void)
{
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    VkQueue queue;
    VkApplicationInfo application = { TYPE(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_1 };
    CHECK(vkCreateInstance(&(VkInstanceCreateInfo){ TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &application }, 0, &instance));
    CHECK(vkEnumeratePhysicalDevices(instance, &(uint32_t){ 1 }, &physical));
    VkDeviceQueueCreateInfo queues = { TYPE(DEVICE_QUEUE_CREATE_INFO), 0, 0, FAMILY, 1, &(float){ 1 } };
    CHECK(vkCreateDevice(physical, &(VkDeviceCreateInfo){ TYPE(DEVICE_CREATE_INFO), 0, 0, 1, &queues }, 0, &device));
    vkGetDeviceQueue(device, FAMILY, 0, &queue);

    VkBuffer buffer;
    VkMemoryRequirements needs;
    VkDeviceMemory memory;
    VkCommandPool pool;
    CHECK(vkCreateBuffer(device, &(VkBufferCreateInfo){ TYPE(BUFFER_CREATE_INFO), 0, 0, BYTES, VK_BUFFER_USAGE_TRANSFER_DST_BIT }, 0, &buffer));
    vkGetBufferMemoryRequirements(device, buffer, &needs);
    CHECK(vkAllocateMemory(device, &(VkMemoryAllocateInfo){ TYPE(MEMORY_ALLOCATE_INFO), 0, needs.size, __builtin_ctz(needs.memoryTypeBits) }, 0, &memory));
    CHECK(vkBindBufferMemory(device, buffer, memory, 0));
    CHECK(vkCreateCommandPool(device, &(VkCommandPoolCreateInfo){ TYPE(COMMAND_POOL_CREATE_INFO), 0, 0, FAMILY }, 0, &pool));

    GpuTimer *timer = gpu_timer_create(vkGetInstanceProcAddr, instance, physical, device, false);
    for (int number = 0; number < 3; number++) {
        VkCommandBuffer commands;
        CHECK(vkAllocateCommandBuffers(device, &(VkCommandBufferAllocateInfo){ TYPE(COMMAND_BUFFER_ALLOCATE_INFO), 0, pool, 0, 1 }, &commands));
        CHECK(vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){ TYPE(COMMAND_BUFFER_BEGIN_INFO) }));
        GpuTimerCommands *timing = gpu_timer_begin(timer, commands, FAMILY, 0, "main");
        gpu_timer_mark(timing, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, "start");
        gpu_timer_begin_scope(timing, "clear");
        vkCmdFillBuffer(commands, buffer, 0, BYTES, number);
        gpu_timer_end_scope(timing);
        gpu_timer_mark(timing, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, "cleared");
        GpuTimerTimed *timed = gpu_timer_finish(timing);
        CHECK(vkEndCommandBuffer(commands));

        VkSubmitInfo batch = { TYPE(SUBMIT_INFO), .commandBufferCount = 1, .pCommandBuffers = &commands };
        CHECK(gpu_timer_submit(timer, queue, FAMILY, 1, &batch, VK_NULL_HANDLE, 1, (const GpuTimerTimed *[]){ timed }));
        gpu_timer_free_timed(timed);
        gpu_timer_end_frame(timer);
    }

    /* A real program would poll once a frame, and not wait. */
    CHECK(vkDeviceWaitIdle(device));
    GpuTimerTrace *trace = gpu_timer_open_trace("frames.json");
    for (GpuTimerFrame *frame; trace && (frame = gpu_timer_poll(timer)); gpu_timer_free_frame(frame)) {
        puts(gpu_timer_table(frame));
        gpu_timer_add_to_trace(trace, frame);
    }
    bool is_written = trace && gpu_timer_close_trace(trace);

    gpu_timer_destroy(timer);
    vkDestroyCommandPool(device, pool, 0);
    vkDestroyBuffer(device, buffer, 0);
    vkFreeMemory(device, memory, 0);
    vkDestroyDevice(device, 0);
    vkDestroyInstance(instance, 0);
    return !is_written;
}
