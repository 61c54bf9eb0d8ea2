/* A Vulkan 1.3 device with a buffer, an image and pipelines. The shaders are read from the current
 * folder, as glslangValidator writes them: work.comp.spv, triangle.vert.spv and work.frag.spv. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <vulkan/vulkan.h>

#define DISTINCT __attribute__((noipa))
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")
#define TYPE(name) .sType = VK_STRUCTURE_TYPE_##name
#define CHECK(call)                                                                                \
    do {                                                                                           \
        VkResult result_ = (call);                                                                 \
        if (result_ < 0) {                                                                         \
            fprintf(stderr, "%s: %d\n", #call, result_);                                           \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define FUNCTION(gpu, name) ((PFN_##name)vkGetInstanceProcAddr((gpu)->instance, #name))

#ifndef WITH_STATISTICS
#define WITH_STATISTICS 0
#endif

enum { SIDE = 256, BUFFER_BYTES = 1 << 20, MOST_QUEUES = 8 };

typedef struct {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    /* The first queue of each family, then a second of family 0 where there is one. */
    VkQueue queue, queues[MOST_QUEUES];
    uint32_t families[MOST_QUEUES], queue_count;
    float period;
    VkCommandPool pool;
    VkFence fence;
    VkBuffer buffer;
    VkImage image;
    VkImageView view;
    VkDeviceMemory memories[2];
    uint32_t *values;
    VkDescriptorSetLayout set_layout;
    VkDescriptorPool descriptors;
    VkDescriptorSet set;
    VkPipelineLayout layout;
    VkPipeline compute, graphics;
    PFN_vkCmdBeginDebugUtilsLabelEXT begin_label;
    PFN_vkCmdEndDebugUtilsLabelEXT end_label;
} Gpu;

static inline unsigned long long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static inline void name(Gpu *gpu, VkObjectType type, void *handle, const char *text)
{
    VkDebugUtilsObjectNameInfoEXT info = { TYPE(DEBUG_UTILS_OBJECT_NAME_INFO_EXT), 0, type, (uint64_t)handle, text };
    FUNCTION(gpu, vkSetDebugUtilsObjectNameEXT)(gpu->device, &info);
}

static inline VkShaderModule shader(Gpu *gpu, const char *path)
{
    static uint32_t words[4096];
    FILE *file = fopen(path, "rb");
    VkShaderModuleCreateInfo info = { TYPE(SHADER_MODULE_CREATE_INFO), .codeSize = file ? fread(words, 1, sizeof words, file) : 0, .pCode = words };
    VkShaderModule module;
    CHECK(file && !fclose(file) ? vkCreateShaderModule(gpu->device, &info, 0, &module) : -1);
    return module;
}

static inline VkDeviceMemory allocate(Gpu *gpu, VkMemoryRequirements needs, VkMemoryPropertyFlags flags)
{
    VkPhysicalDeviceMemoryProperties all;
    vkGetPhysicalDeviceMemoryProperties(gpu->physical, &all);
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) || (all.memoryTypes[type].propertyFlags & flags) != flags)
        type++;
    VkDeviceMemory memory;
    CHECK(vkAllocateMemory(gpu->device, &(VkMemoryAllocateInfo){ TYPE(MEMORY_ALLOCATE_INFO), 0, needs.size, type }, 0, &memory));
    return memory;
}

static inline void create_device(Gpu *gpu, int with_window)
{
    const char *extensions[] = { "VK_EXT_debug_utils", "VK_KHR_surface", "VK_KHR_xcb_surface" }, *swapchain = "VK_KHR_swapchain";
    VkApplicationInfo application = { TYPE(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_3 };
    VkInstanceCreateInfo instance = { TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &application, .enabledExtensionCount = with_window ? 3 : 1, .ppEnabledExtensionNames = extensions };
    CHECK(vkCreateInstance(&instance, 0, &gpu->instance));
    uint32_t count = 1;
    CHECK(vkEnumeratePhysicalDevices(gpu->instance, &count, &gpu->physical));
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(gpu->physical, &properties);
    gpu->period = properties.limits.timestampPeriod;

    VkQueueFamilyProperties families[3];
    count = 3;
    vkGetPhysicalDeviceQueueFamilyProperties(gpu->physical, &count, families);
    VkDeviceQueueCreateInfo queues[3];
    const float priorities[] = { 1, 1 };
    int has_second = families[0].queueCount > 1;
    for (uint32_t family = 0; family < count; family++)
        queues[family] = (VkDeviceQueueCreateInfo){ TYPE(DEVICE_QUEUE_CREATE_INFO), 0, 0, family, 1 + (has_second && !family), priorities };
    VkPhysicalDeviceVulkan13Features v13 = { TYPE(PHYSICAL_DEVICE_VULKAN_1_3_FEATURES), .synchronization2 = 1, .dynamicRendering = 1 };
    VkPhysicalDeviceVulkan12Features v12 = { TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), &v13, .timelineSemaphore = 1, .hostQueryReset = WITH_STATISTICS };
    VkPhysicalDeviceVulkan11Features v11 = { TYPE(PHYSICAL_DEVICE_VULKAN_1_1_FEATURES), &v12, .multiview = 1 };
    VkDeviceCreateInfo device = { TYPE(DEVICE_CREATE_INFO), &v11, 0, count, queues, 0, 0, with_window, &swapchain };
    device.pEnabledFeatures = &(VkPhysicalDeviceFeatures){ .pipelineStatisticsQuery = WITH_STATISTICS };
    CHECK(vkCreateDevice(gpu->physical, &device, 0, &gpu->device));
    CHECK(v12.hostQueryReset == WITH_STATISTICS ? 0 : -1);
    for (gpu->queue_count = 0; gpu->queue_count < count + has_second; gpu->queue_count++) {
        uint32_t at = gpu->queue_count, family = gpu->families[at] = at < count ? at : 0;
        vkGetDeviceQueue2(gpu->device, &(VkDeviceQueueInfo2){ TYPE(DEVICE_QUEUE_INFO_2), 0, 0, family, at == count }, &gpu->queues[at]);
    }
    gpu->queue = gpu->queues[0];
    gpu->begin_label = FUNCTION(gpu, vkCmdBeginDebugUtilsLabelEXT);
    gpu->end_label = FUNCTION(gpu, vkCmdEndDebugUtilsLabelEXT);
}

static inline void create_pipelines(Gpu *gpu)
{
    VkDevice device = gpu->device;
    VkDescriptorSetLayoutBinding binding = { 0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT };
    CHECK(vkCreateDescriptorSetLayout(device, &(VkDescriptorSetLayoutCreateInfo){ TYPE(DESCRIPTOR_SET_LAYOUT_CREATE_INFO), 0, 0, 1, &binding }, 0, &gpu->set_layout));
    CHECK(vkCreateDescriptorPool(device, &(VkDescriptorPoolCreateInfo){ TYPE(DESCRIPTOR_POOL_CREATE_INFO), 0, 0, 1, 1, &(VkDescriptorPoolSize){ binding.descriptorType, 1 } }, 0, &gpu->descriptors));
    CHECK(vkAllocateDescriptorSets(device, &(VkDescriptorSetAllocateInfo){ TYPE(DESCRIPTOR_SET_ALLOCATE_INFO), 0, gpu->descriptors, 1, &gpu->set_layout }, &gpu->set));
    VkWriteDescriptorSet write = { TYPE(WRITE_DESCRIPTOR_SET), 0, gpu->set, 0, 0, 1, binding.descriptorType, 0, &(VkDescriptorBufferInfo){ gpu->buffer, 0, VK_WHOLE_SIZE } };
    vkUpdateDescriptorSets(device, 1, &write, 0, 0);
    CHECK(vkCreatePipelineLayout(device, &(VkPipelineLayoutCreateInfo){ TYPE(PIPELINE_LAYOUT_CREATE_INFO), 0, 0, 1, &gpu->set_layout, 1, &(VkPushConstantRange){ VK_SHADER_STAGE_ALL, 0, 4 } }, 0, &gpu->layout));
    VkPipelineShaderStageCreateInfo stages[] = {
        { TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO), 0, 0, VK_SHADER_STAGE_VERTEX_BIT, shader(gpu, "triangle.vert.spv"), "main" },
        { TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO), 0, 0, VK_SHADER_STAGE_FRAGMENT_BIT, shader(gpu, "work.frag.spv"), "main" },
        { TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO), 0, 0, VK_SHADER_STAGE_COMPUTE_BIT, shader(gpu, "work.comp.spv"), "main" },
    };
    CHECK(vkCreateComputePipelines(device, 0, 1, &(VkComputePipelineCreateInfo){ TYPE(COMPUTE_PIPELINE_CREATE_INFO), 0, 0, stages[2], gpu->layout }, 0, &gpu->compute));
    VkGraphicsPipelineCreateInfo graphics = {
        TYPE(GRAPHICS_PIPELINE_CREATE_INFO),
        &(VkPipelineRenderingCreateInfo){ TYPE(PIPELINE_RENDERING_CREATE_INFO), 0, 0, 1, &(VkFormat){ VK_FORMAT_R8G8B8A8_UNORM } },
        .stageCount = 2,
        .pStages = stages,
        .pVertexInputState = &(VkPipelineVertexInputStateCreateInfo){ TYPE(PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO) },
        .pInputAssemblyState = &(VkPipelineInputAssemblyStateCreateInfo){ TYPE(PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO), .topology = VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST },
        .pViewportState = &(VkPipelineViewportStateCreateInfo){ TYPE(PIPELINE_VIEWPORT_STATE_CREATE_INFO), 0, 0, 1, &(VkViewport){ 0, 0, SIDE, SIDE, 0, 1 }, 1, &(VkRect2D){ { 0, 0 }, { SIDE, SIDE } } },
        .pRasterizationState = &(VkPipelineRasterizationStateCreateInfo){ TYPE(PIPELINE_RASTERIZATION_STATE_CREATE_INFO), .lineWidth = 1 },
        .pMultisampleState = &(VkPipelineMultisampleStateCreateInfo){ TYPE(PIPELINE_MULTISAMPLE_STATE_CREATE_INFO), .rasterizationSamples = 1 },
        .pColorBlendState = &(VkPipelineColorBlendStateCreateInfo){ TYPE(PIPELINE_COLOR_BLEND_STATE_CREATE_INFO), .attachmentCount = 1, .pAttachments = &(VkPipelineColorBlendAttachmentState){ .colorWriteMask = 15 } },
        .layout = gpu->layout,
    };
    CHECK(vkCreateGraphicsPipelines(device, 0, 1, &graphics, 0, &gpu->graphics));
    for (int i = 0; i < 3; i++)
        vkDestroyShaderModule(device, stages[i].module, 0);
    name(gpu, VK_OBJECT_TYPE_PIPELINE, gpu->compute, "hash");
}

static inline VkCommandPool create_pool(Gpu *gpu, uint32_t family)
{
    VkCommandPool pool;
    CHECK(vkCreateCommandPool(gpu->device, &(VkCommandPoolCreateInfo){ TYPE(COMMAND_POOL_CREATE_INFO), 0, VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, family }, 0, &pool));
    return pool;
}

/* A new command buffer that has been begun. It is a secondary one if it inherits anything. */
static inline VkCommandBuffer begin_in(Gpu *gpu, VkCommandPool pool, VkCommandBufferUsageFlags usage, VkCommandBufferInheritanceInfo *inherited)
{
    VkCommandBuffer commands;
    CHECK(vkAllocateCommandBuffers(gpu->device, &(VkCommandBufferAllocateInfo){ TYPE(COMMAND_BUFFER_ALLOCATE_INFO), 0, pool, inherited != 0, 1 }, &commands));
    CHECK(vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){ TYPE(COMMAND_BUFFER_BEGIN_INFO), 0, usage, inherited }));
    return commands;
}

static inline VkCommandBuffer begin(Gpu *gpu, VkCommandBufferUsageFlags usage) { return begin_in(gpu, gpu->pool, usage, 0); }

static inline void submit(Gpu *gpu, uint32_t count, VkCommandBuffer *commands, VkFence fence)
{
    CHECK(vkQueueSubmit(gpu->queue, 1, &(VkSubmitInfo){ TYPE(SUBMIT_INFO), .commandBufferCount = count, .pCommandBuffers = commands }, fence));
}

static inline void await(Gpu *gpu)
{
    CHECK(vkWaitForFences(gpu->device, 1, &gpu->fence, 1, UINT64_MAX));
    CHECK(vkResetFences(gpu->device, 1, &gpu->fence));
}

/* Ends, submits and waits for one command buffer. */
static inline void run(Gpu *gpu, VkCommandBuffer commands)
{
    CHECK(vkEndCommandBuffer(commands));
    submit(gpu, 1, &commands, gpu->fence);
    await(gpu);
}

static inline void transition(VkCommandBuffer commands, VkImage image, VkImageLayout layout)
{
    VkImageMemoryBarrier barrier = { TYPE(IMAGE_MEMORY_BARRIER), .newLayout = layout, .image = image, .subresourceRange = { VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, VK_REMAINING_ARRAY_LAYERS } };
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, 0, 0, 0, 1, &barrier);
}

static inline void barrier(VkCommandBuffer commands)
{
    VkMemoryBarrier all = { TYPE(MEMORY_BARRIER), 0, VK_ACCESS_MEMORY_WRITE_BIT, VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT };
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 1, &all, 0, 0, 0, 0);
}

static DISTINCT void open_gpu(Gpu *gpu, int with_window)
{
    create_device(gpu, with_window);
    VkDevice device = gpu->device;
    VkMemoryRequirements needs;
    gpu->pool = create_pool(gpu, 0);
    CHECK(vkCreateFence(device, &(VkFenceCreateInfo){ TYPE(FENCE_CREATE_INFO) }, 0, &gpu->fence));
    CHECK(vkCreateBuffer(device, &(VkBufferCreateInfo){ TYPE(BUFFER_CREATE_INFO), 0, 0, BUFFER_BYTES, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT }, 0, &gpu->buffer));
    vkGetBufferMemoryRequirements(device, gpu->buffer, &needs);
    gpu->memories[0] = allocate(gpu, needs, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    CHECK(vkBindBufferMemory(device, gpu->buffer, gpu->memories[0], 0));
    CHECK(vkMapMemory(device, gpu->memories[0], 0, VK_WHOLE_SIZE, 0, (void **)&gpu->values));
    memset(gpu->values, 0, BUFFER_BYTES);
    VkImageCreateInfo image = { TYPE(IMAGE_CREATE_INFO), 0, 0, VK_IMAGE_TYPE_2D, VK_FORMAT_R8G8B8A8_UNORM, { SIDE, SIDE, 1 }, 1, 2, 1, .usage = VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT };
    CHECK(vkCreateImage(device, &image, 0, &gpu->image));
    vkGetImageMemoryRequirements(device, gpu->image, &needs);
    gpu->memories[1] = allocate(gpu, needs, 0);
    CHECK(vkBindImageMemory(device, gpu->image, gpu->memories[1], 0));
    CHECK(vkCreateImageView(device, &(VkImageViewCreateInfo){ TYPE(IMAGE_VIEW_CREATE_INFO), 0, 0, gpu->image, VK_IMAGE_VIEW_TYPE_2D_ARRAY, image.format, { 0 }, { VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 2 } }, 0, &gpu->view));
    create_pipelines(gpu);
}

static inline void close_gpu(Gpu *gpu)
{
    VkDevice device = gpu->device;
    CHECK(vkDeviceWaitIdle(device));
    vkDestroyCommandPool(device, gpu->pool, 0);
    vkDestroyPipeline(device, gpu->compute, 0);
    vkDestroyPipeline(device, gpu->graphics, 0);
    vkDestroyPipelineLayout(device, gpu->layout, 0);
    vkDestroyDescriptorPool(device, gpu->descriptors, 0);
    vkDestroyDescriptorSetLayout(device, gpu->set_layout, 0);
    vkDestroyImageView(device, gpu->view, 0);
    vkDestroyImage(device, gpu->image, 0);
    vkDestroyBuffer(device, gpu->buffer, 0);
    vkFreeMemory(device, gpu->memories[0], 0);
    vkFreeMemory(device, gpu->memories[1], 0);
    vkDestroyFence(device, gpu->fence, 0);
    vkDestroyDevice(device, 0);
    vkDestroyInstance(gpu->instance, 0);
}

static inline void label(Gpu *gpu, VkCommandBuffer commands, const char *text)
{
    gpu->begin_label(commands, &(VkDebugUtilsLabelEXT){ TYPE(DEBUG_UTILS_LABEL_EXT), 0, text });
}

/* `groups` of 64 invocations, each of `steps` steps. */
static inline void dispatch(Gpu *gpu, VkCommandBuffer commands, uint32_t groups, uint32_t steps)
{
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, gpu->compute);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, gpu->layout, 0, 1, &gpu->set, 0, 0);
    vkCmdPushConstants(commands, gpu->layout, VK_SHADER_STAGE_ALL, 0, 4, &steps);
    vkCmdDispatch(commands, groups, 1, 1);
    barrier(commands);
}

static inline void begin_rendering(Gpu *gpu, VkCommandBuffer commands, VkRenderingFlags flags, uint32_t view_mask)
{
    VkRenderingAttachmentInfo target = { TYPE(RENDERING_ATTACHMENT_INFO), 0, gpu->view, VK_IMAGE_LAYOUT_GENERAL, .loadOp = VK_ATTACHMENT_LOAD_OP_CLEAR };
    vkCmdBeginRendering(commands, &(VkRenderingInfo){ TYPE(RENDERING_INFO), 0, flags, { { 0, 0 }, { SIDE, SIDE } }, 1, view_mask, 1, &target });
}

static inline void draw(Gpu *gpu, VkCommandBuffer commands, uint32_t steps)
{
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, gpu->graphics);
    vkCmdPushConstants(commands, gpu->layout, VK_SHADER_STAGE_ALL, 0, 4, &steps);
    vkCmdDraw(commands, 3, 1, 0, 0);
}
