/* Awkward uses of Vulkan: scenes NAME [NUMBER...]. Each prints JSON, with a checksum of its work. */
#include "harness.h"
#include <pthread.h>
#include <unistd.h>

#define SIMULTANEOUS VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
#define CONTINUE VK_COMMAND_BUFFER_USAGE_RENDER_PASS_CONTINUE_BIT
#define SCENE(name) static DISTINCT void name(Gpu *gpu)

static int numbers[3];

static DISTINCT void record_physics(Gpu *gpu, VkCommandBuffer commands, uint32_t steps)
{
    /* Without this, lavapipe can take no pipeline statistics here. */
    if (!numbers[0])
        vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, gpu->graphics);
    label(gpu, commands, "physics");
    dispatch(gpu, commands, 16, steps);
    gpu->end_label(commands);
    KEEP_FRAME();
}

static DISTINCT void record_shadows(Gpu *gpu, VkCommandBuffer commands)
{
    label(gpu, commands, "shadows");
    transition(commands, gpu->image, VK_IMAGE_LAYOUT_GENERAL);
    begin_rendering(gpu, commands, 0, 0);
    label(gpu, commands, "cascade");
    draw(gpu, commands, 4);
    draw(gpu, commands, 4);
    gpu->end_label(commands);
    vkCmdEndRendering(commands);
    gpu->end_label(commands);
    KEEP_FRAME();
}

/* Twenty frames, of which number 13 is slow on the GPU and 7 on the CPU. Prints when each ran. */
SCENE(frames)
{
    VkCommandBuffer commands = begin(gpu, 0);
    name(gpu, VK_OBJECT_TYPE_QUEUE, gpu->queue, "main queue");
    name(gpu, VK_OBJECT_TYPE_COMMAND_BUFFER, commands, "world");
    printf("\"frames\":[");
    for (int frame = 0; frame < 20; frame++) {
        record_physics(gpu, commands, frame == 13 ? 60000 : 10);
        record_shadows(gpu, commands);
        vkCmdFillBuffer(commands, gpu->buffer, 65536, 4096, frame);
        CHECK(vkEndCommandBuffer(commands));
        usleep(frame == 7 ? 400000 : 0);
        VkCommandBufferSubmitInfo one = { TYPE(COMMAND_BUFFER_SUBMIT_INFO), 0, commands };
        unsigned long long before = now();
        CHECK(vkQueueSubmit2(gpu->queue, 1, &(VkSubmitInfo2){ TYPE(SUBMIT_INFO_2), .commandBufferInfoCount = 1, .pCommandBufferInfos = &one }, gpu->fence));
        await(gpu);
        printf("%s[%llu,%llu]", frame ? "," : "", before, now());
        CHECK(vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){ TYPE(COMMAND_BUFFER_BEGIN_INFO) }));
    }
    printf("],");
    /* This recording is never submitted. */
    record_physics(gpu, commands, 1);
    CHECK(vkEndCommandBuffer(commands));
}

/* 100 submits with no wait, then 3 runs in one batch and 2 in two batches; and 10 of a plain buffer. */
SCENE(reuse)
{
    VkCommandBuffer shared = begin(gpu, SIMULTANEOUS), plain = begin(gpu, 0), thrice[] = { shared, shared, shared };
    record_physics(gpu, shared, 10);
    record_shadows(gpu, plain);
    CHECK(vkEndCommandBuffer(shared));
    CHECK(vkEndCommandBuffer(plain));
    for (int i = 0; i < 100; i++)
        submit(gpu, 1, &shared, 0);
    submit(gpu, 3, thrice, 0);
    VkSubmitInfo batch = { TYPE(SUBMIT_INFO), .commandBufferCount = 1, .pCommandBuffers = &shared }, batches[] = { batch, batch };
    CHECK(vkQueueSubmit(gpu->queue, 2, batches, 0));
    for (int i = 0; i < 10; i++) {
        submit(gpu, 1, &plain, gpu->fence);
        await(gpu);
    }
}

/* A secondary that runs twice in each of 100 submits, and one inside a pass. */
SCENE(secondary)
{
    VkCommandBufferInheritanceInfo nothing = { TYPE(COMMAND_BUFFER_INHERITANCE_INFO) }, in_pass = nothing;
    VkCommandBuffer inner = begin_in(gpu, gpu->pool, SIMULTANEOUS, &nothing), outer = begin(gpu, SIMULTANEOUS), twice[] = { inner, inner };
    record_physics(gpu, inner, 10);
    CHECK(vkEndCommandBuffer(inner));
    vkCmdExecuteCommands(outer, 2, twice);
    CHECK(vkEndCommandBuffer(outer));
    for (int i = 0; i < 100; i++)
        submit(gpu, 1, &outer, 0);

    in_pass.pNext = &(VkCommandBufferInheritanceRenderingInfo){ TYPE(COMMAND_BUFFER_INHERITANCE_RENDERING_INFO), 0, 0, 0, 1, &(VkFormat){ VK_FORMAT_R8G8B8A8_UNORM }, .rasterizationSamples = 1 };
    VkCommandBuffer draws[] = { begin_in(gpu, gpu->pool, CONTINUE, &in_pass), begin_in(gpu, gpu->pool, CONTINUE | SIMULTANEOUS, &in_pass), 0 }, commands = begin(gpu, 0);
    for (int i = 0; i < 2; i++) {
        label(gpu, draws[i], i ? "shared sky" : "terrain");
        draw(gpu, draws[i], 4);
        gpu->end_label(draws[i]);
        CHECK(vkEndCommandBuffer(draws[i]));
    }
    draws[2] = draws[1];
    transition(commands, gpu->image, VK_IMAGE_LAYOUT_GENERAL);
    begin_rendering(gpu, commands, VK_RENDERING_CONTENTS_SECONDARY_COMMAND_BUFFERS_BIT, 0);
    vkCmdExecuteCommands(commands, 3, draws);
    vkCmdEndRendering(commands);
    run(gpu, commands);
}

/* 100 labels in a named render pass of two views. */
SCENE(multiview)
{
    VkAttachmentDescription target = { 0, VK_FORMAT_R8G8B8A8_UNORM, 1, VK_ATTACHMENT_LOAD_OP_CLEAR, .finalLayout = VK_IMAGE_LAYOUT_GENERAL };
    VkSubpassDescription subpass = { .colorAttachmentCount = 1, .pColorAttachments = &(VkAttachmentReference){ 0, VK_IMAGE_LAYOUT_GENERAL } };
    VkRenderPassMultiviewCreateInfo views = { TYPE(RENDER_PASS_MULTIVIEW_CREATE_INFO), 0, 1, &(uint32_t){ 3 } };
    VkRenderPass pass;
    VkFramebuffer framebuffer;
    CHECK(vkCreateRenderPass(gpu->device, &(VkRenderPassCreateInfo){ TYPE(RENDER_PASS_CREATE_INFO), &views, 0, 1, &target, 1, &subpass }, 0, &pass));
    CHECK(vkCreateFramebuffer(gpu->device, &(VkFramebufferCreateInfo){ TYPE(FRAMEBUFFER_CREATE_INFO), 0, 0, pass, 1, &gpu->view, SIDE, SIDE, 1 }, 0, &framebuffer));
    name(gpu, VK_OBJECT_TYPE_RENDER_PASS, pass, "stereo");
    VkCommandBuffer commands = begin(gpu, 0);
    vkCmdBeginRenderPass(commands, &(VkRenderPassBeginInfo){ TYPE(RENDER_PASS_BEGIN_INFO), 0, pass, framebuffer, { { 0, 0 }, { SIDE, SIDE } }, 1, &(VkClearValue){ { { 0 } } } }, VK_SUBPASS_CONTENTS_INLINE);
    for (int i = 0; i < 100; i++) {
        label(gpu, commands, "eyes");
        vkCmdClearAttachments(commands, 1, &(VkClearAttachment){ VK_IMAGE_ASPECT_COLOR_BIT }, 1, &(VkClearRect){ { { 0, 0 }, { 8, 8 } }, 0, 1 });
        gpu->end_label(commands);
    }
    vkCmdEndRenderPass(commands);
    run(gpu, commands);
    vkDestroyFramebuffer(gpu->device, framebuffer, 0);
    vkDestroyRenderPass(gpu->device, pass, 0);
}

/* A pass and a label that each go over two command buffers, inside a label of the queue. */
SCENE(suspended)
{
    VkCommandBuffer parts[] = { begin(gpu, 0), begin(gpu, 0) };
    transition(parts[0], gpu->image, VK_IMAGE_LAYOUT_GENERAL);
    label(gpu, parts[0], "across");
    for (int i = 0; i < 2; i++) {
        begin_rendering(gpu, parts[i], i ? VK_RENDERING_RESUMING_BIT : VK_RENDERING_SUSPENDING_BIT, 0);
        draw(gpu, parts[i], 4);
        vkCmdEndRendering(parts[i]);
        if (i)
            gpu->end_label(parts[i]);
        CHECK(vkEndCommandBuffer(parts[i]));
    }
    FUNCTION(gpu, vkQueueBeginDebugUtilsLabelEXT)(gpu->queue, &(VkDebugUtilsLabelEXT){ TYPE(DEBUG_UTILS_LABEL_EXT), 0, "whole" });
    submit(gpu, 2, parts, 0);
    FUNCTION(gpu, vkQueueEndDebugUtilsLabelEXT)(gpu->queue);
}

/* 5,000 empty command buffers in one submit, then 70,000 ranges in one buffer. */
SCENE(crowd)
{
    static VkCommandBuffer all[5000];
    for (int i = 0; i < 5000; i++)
        CHECK(vkEndCommandBuffer(all[i] = begin(gpu, 0)));
    submit(gpu, 5000, all, 0);
    VkCommandBuffer commands = begin(gpu, 0);
    for (int i = 0; i < 70000; i++)
        vkCmdFillBuffer(commands, gpu->buffer, 4 * i, 4, i);
    run(gpu, commands);
}

/* Work that cannot start until the host says so. A profiler that waited for it would hang. */
SCENE(gated)
{
    VkSemaphore gate;
    VkSemaphoreTypeCreateInfo timeline = { TYPE(SEMAPHORE_TYPE_CREATE_INFO), 0, VK_SEMAPHORE_TYPE_TIMELINE };
    CHECK(vkCreateSemaphore(gpu->device, &(VkSemaphoreCreateInfo){ TYPE(SEMAPHORE_CREATE_INFO), &timeline }, 0, &gate));
    for (int i = 0; i < 5; i++) {
        VkCommandBuffer commands = begin(gpu, 0);
        record_physics(gpu, commands, 10);
        CHECK(vkEndCommandBuffer(commands));
        VkTimelineSemaphoreSubmitInfo value = { TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO), 0, 1, &(uint64_t){ 1 + (i > 0) } };
        VkSubmitInfo batch = { TYPE(SUBMIT_INFO), &value, 1, &gate, &(VkPipelineStageFlags){ VK_PIPELINE_STAGE_ALL_COMMANDS_BIT }, 1, &commands };
        CHECK(vkQueueSubmit(gpu->queue, 1, &batch, 0));
        /* So the first has results to read while the second is held. */
        if (i == 1)
            CHECK(vkSignalSemaphore(gpu->device, &(VkSemaphoreSignalInfo){ TYPE(SEMAPHORE_SIGNAL_INFO), 0, gate, 1 }));
        usleep(20000);
    }
    CHECK(vkSignalSemaphore(gpu->device, &(VkSemaphoreSignalInfo){ TYPE(SEMAPHORE_SIGNAL_INFO), 0, gate, 2 }));
    CHECK(vkQueueWaitIdle(gpu->queue));
    vkDestroySemaphore(gpu->device, gate, 0);
}

/* The validation layer can hang or crash if a device comes or goes while another thread is inside it. */
static void take_turn(int (*action)(pthread_rwlock_t *))
{
    static pthread_rwlock_t turns = PTHREAD_RWLOCK_INITIALIZER;
    const char *layers = getenv("VK_INSTANCE_LAYERS");
    if (layers && strstr(layers, "validation"))
        action(&turns);
}

static DISTINCT void *use_own_device(void *unused)
{
    Gpu gpu;
    take_turn(pthread_rwlock_wrlock);
    open_gpu(&gpu, 0);
    take_turn(pthread_rwlock_unlock);
    take_turn(pthread_rwlock_rdlock);
    for (int i = 0; i < 10; i++) {
        VkCommandBuffer commands = begin(&gpu, 0);
        record_physics(&gpu, commands, 10);
        run(&gpu, commands);
    }
    take_turn(pthread_rwlock_unlock);
    take_turn(pthread_rwlock_wrlock);
    close_gpu(&gpu);
    take_turn(pthread_rwlock_unlock);
    return unused;
}

/* Three more instances and devices at once, each on a thread of its own. */
SCENE(devices)
{
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], 0, use_own_device, gpu);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], 0);
}

/* Five fills on every queue. */
SCENE(queues)
{
    printf("\"queues\":%u,", gpu->queue_count);
    for (uint32_t at = 0; at < gpu->queue_count; at++) {
        VkCommandPool pool = create_pool(gpu, gpu->families[at]);
        VkCommandBuffer commands = begin_in(gpu, pool, 0, 0);
        vkCmdFillBuffer(commands, gpu->buffer, 0, BUFFER_BYTES, at);
        CHECK(vkEndCommandBuffer(commands));
        gpu->queue = gpu->queues[at];
        for (int i = 0; i < 5; i++) {
            submit(gpu, 1, &commands, gpu->fence);
            await(gpu);
        }
        vkDestroyCommandPool(gpu->device, pool, 0);
    }
}

/* A structure that no binding knows, in the chains of a submit and of a recording. */
SCENE(future)
{
    struct { VkStructureType type; void *next; char rest[200]; } unknown = { (VkStructureType)1999999000 };
    VkCommandBuffer commands = begin(gpu, SIMULTANEOUS);
    CHECK(vkEndCommandBuffer(commands));
    CHECK(vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){ TYPE(COMMAND_BUFFER_BEGIN_INFO), &unknown, SIMULTANEOUS }));
    record_physics(gpu, commands, 10);
    CHECK(vkEndCommandBuffer(commands));
    CHECK(vkQueueSubmit(gpu->queue, 1, &(VkSubmitInfo){ TYPE(SUBMIT_INFO), &unknown, .commandBufferCount = 1, .pCommandBuffers = &commands }, 0));
    PFN_vkVoidFunction newer = vkGetDeviceProcAddr(gpu->device, "vkCmdNotInventedYet");
    printf("\"newer\":%d,\"absent\":%d,", newer ? ((int (*)(void))newer)() : 0, !vkGetDeviceProcAddr(gpu->device, "vkCmdDrawMeshTasksEXT"));
}

static DISTINCT VkDeviceMemory take(Gpu *gpu, VkDeviceSize bytes)
{
    VkDeviceMemory memory = 0;
    vkAllocateMemory(gpu->device, &(VkMemoryAllocateInfo){ TYPE(MEMORY_ALLOCATE_INFO), 0, bytes, 0 }, 0, &memory);
    KEEP_FRAME();
    return memory;
}

SCENE(memory)
{
    vkFreeMemory(gpu->device, take(gpu, 3 << 20), 0);
    VkDeviceMemory held = take(gpu, 8 << 20);
    printf("\"refused\":%d,", !take(gpu, 1ull << 50));
    vkFreeMemory(gpu->device, held, 0);
}

/* Ends with the device alive, and its last work not waited for. */
SCENE(abandon)
{
    VkCommandBuffer commands = begin(gpu, 0);
    record_physics(gpu, commands, 10);
    CHECK(vkEndCommandBuffer(commands));
    submit(gpu, 1, &commands, 0);
    printf("\"checksum\":0}\n");
    exit(0);
}

/* Twenty copies of 256 MiB in device memory. */
SCENE(copies)
{
    VkBuffer buffers[2];
    VkDeviceMemory memories[2];
    for (int i = 0; i < 2; i++) {
        VkMemoryRequirements needs;
        CHECK(vkCreateBuffer(gpu->device, &(VkBufferCreateInfo){ TYPE(BUFFER_CREATE_INFO), 0, 0, 256 << 20, VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT }, 0, &buffers[i]));
        vkGetBufferMemoryRequirements(gpu->device, buffers[i], &needs);
        CHECK(vkBindBufferMemory(gpu->device, buffers[i], memories[i] = allocate(gpu, needs, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT), 0));
    }
    VkCommandBuffer commands = begin(gpu, 0);
    for (int i = 0; i < 20; i++) {
        vkCmdCopyBuffer(commands, buffers[0], buffers[1], 1, &(VkBufferCopy){ 0, 0, 256 << 20 });
        barrier(commands);
    }
    run(gpu, commands);
    for (int i = 0; i < 2; i++) {
        vkDestroyBuffer(gpu->device, buffers[i], 0);
        vkFreeMemory(gpu->device, memories[i], 0);
    }
}

static int compare(const void *a, const void *b) { return *(double *)a < *(double *)b ? -1 : 1; }

/* FRAMES frames of 50 passes of STEPS steps, two in flight, each with its OWN timestamps if asked. */
SCENE(passes)
{
    enum { PASSES = 50 };
    int count = numbers[0], own = numbers[2];
    VkQueryPool stamps;
    VkFence fences[2];
    VkCommandBuffer buffers[2];
    double *times = calloc(count, sizeof *times), passes = 0, whole = 0, last = now();
    CHECK(vkCreateQueryPool(gpu->device, &(VkQueryPoolCreateInfo){ TYPE(QUERY_POOL_CREATE_INFO), 0, 0, VK_QUERY_TYPE_TIMESTAMP, 4 * PASSES }, 0, &stamps));
    for (int i = 0; i < 2; i++) {
        CHECK(vkCreateFence(gpu->device, &(VkFenceCreateInfo){ TYPE(FENCE_CREATE_INFO) }, 0, &fences[i]));
        CHECK(vkEndCommandBuffer(buffers[i] = begin(gpu, 0)));
    }
    for (int frame = 0; frame < count + 2; frame++) {
        VkCommandBuffer commands = buffers[frame % 2];
        uint32_t first = frame % 2 * 2 * PASSES;
        uint64_t ticks[2 * PASSES];
        if (frame >= 2) {
            CHECK(vkWaitForFences(gpu->device, 1, &fences[frame % 2], 1, UINT64_MAX));
            CHECK(vkResetFences(gpu->device, 1, &fences[frame % 2]));
            times[frame - 2] = now() - last;
            last += times[frame - 2];
        }
        if (frame >= 2 && own) {
            CHECK(vkGetQueryPoolResults(gpu->device, stamps, first, 2 * PASSES, sizeof ticks, ticks, 8, VK_QUERY_RESULT_64_BIT));
            for (int pass = 0; pass < PASSES; pass++)
                passes += (ticks[2 * pass + 1] - ticks[2 * pass]) * (double)gpu->period;
            whole += (ticks[2 * PASSES - 1] - ticks[0]) * (double)gpu->period;
        }
        if (frame >= count)
            continue;
        CHECK(vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){ TYPE(COMMAND_BUFFER_BEGIN_INFO), 0, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT }));
        vkCmdResetQueryPool(commands, stamps, first, 2 * PASSES);
        transition(commands, gpu->image, VK_IMAGE_LAYOUT_GENERAL);
        for (int pass = 0; pass < PASSES; pass++) {
            if (own)
                vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, stamps, first + 2 * pass);
            begin_rendering(gpu, commands, 0, 0);
            draw(gpu, commands, numbers[1]);
            vkCmdEndRendering(commands);
            if (own)
                vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, stamps, first + 2 * pass + 1);
            barrier(commands);
        }
        CHECK(vkEndCommandBuffer(commands));
        submit(gpu, 1, &commands, fences[frame % 2]);
    }
    qsort(times, count, sizeof *times, compare);
    printf("\"frame_ns\":%.0f,\"passes_ns\":%.0f,\"whole_ns\":%.0f,", times[count / 2], passes, whole);
    vkDestroyQueryPool(gpu->device, stamps, 0);
    for (int i = 0; i < 2; i++)
        vkDestroyFence(gpu->device, fences[i], 0);
}

/* The CPU time of recording commands that are not timed. */
SCENE(recording)
{
    enum { EACH = 2000, ROUNDS = 200 };
    double best[3] = { 1e9, 1e9, 1e9 };
    VkCommandBuffer commands = begin(gpu, 0);
    for (int round = 0; round < ROUNDS; round++) {
        for (int kind = 0; kind < 3; kind++) {
            if (kind == 2)
                begin_rendering(gpu, commands, 0, 0);
            double start = now();
            for (int i = 0; i < EACH; i++)
                kind == 0 ? barrier(commands) : kind == 1 ? vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, gpu->graphics) : vkCmdDraw(commands, 3, 1, 0, 0);
            double each = (now() - start) / EACH;
            best[kind] = each < best[kind] ? each : best[kind];
        }
        vkCmdEndRendering(commands);
        CHECK(vkEndCommandBuffer(commands));
        CHECK(vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){ TYPE(COMMAND_BUFFER_BEGIN_INFO) }));
    }
    printf("\"vkCmdPipelineBarrier\":%.1f,\"vkCmdBindPipeline\":%.1f,\"vkCmdDraw\":%.1f,", best[0], best[1], best[2]);
}

int main(int argc, char **argv)
{
#define ENTRY(name) { #name, name }
    static const struct { const char *name; void (*run)(Gpu *); } scenes[] = {
        ENTRY(frames), ENTRY(reuse), ENTRY(secondary), ENTRY(multiview), ENTRY(suspended), ENTRY(crowd), ENTRY(gated), ENTRY(devices),
        ENTRY(queues), ENTRY(future), ENTRY(memory), ENTRY(abandon), ENTRY(passes), ENTRY(recording), ENTRY(copies),
    };
    for (int i = 2; i < argc && i < 5; i++)
        numbers[i - 2] = atoi(argv[i]);
    for (size_t i = 0; argc > 1 && i < sizeof scenes / sizeof *scenes; i++) {
        if (strcmp(argv[1], scenes[i].name))
            continue;
        Gpu gpu;
        open_gpu(&gpu, 0);
        printf("{");
        scenes[i].run(&gpu);
        CHECK(vkDeviceWaitIdle(gpu.device));
        uint32_t checksum = 0;
        for (int word = 0; word < 80000; word++)
            checksum = checksum * 31 + gpu.values[word];
        printf("\"checksum\":%u}\n", checksum);
        close_gpu(&gpu);
        return 0;
    }
    return 2;
}
