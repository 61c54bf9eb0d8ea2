/* A Vulkan layer that makes the driver's timestamps awkward, as $FAULT says:
 *   wrap      32 valid bits, which wrap 100 ms after the device is made
 *   drift     a clock that runs 1,000 ppm fast
 *   reversed  a clock that runs backwards
 *   zero      every stamp is 0
 *   late      results are not ready for the first 100 ms
 *   invent    stamps are made up, for a driver that runs nothing
 *   none      no timestamps at all
 * The device is said to be discrete, so that results are read through the host's calls. */
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <vulkan/vk_layer.h>

#define NEXT(name) ((PFN_##name)next_instance(instance, #name))
#define NEXT_OF(device, name) ((PFN_##name)next_device(device, #name))

static PFN_vkGetInstanceProcAddr next_instance;
static PFN_vkGetDeviceProcAddr next_device;
static VkInstance instance;
static uint64_t wraps_at;

/* Lavapipe's ticks are this clock's nanoseconds. */
static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static int is(const char *fault) { return !strcmp(getenv("FAULT"), fault); }

static uint64_t spoil(uint64_t ticks)
{
    return is("wrap") ? (uint32_t)(ticks - wraps_at) : is("drift") ? ticks + ticks / 1000 : ticks;
}

static void *link_of(const void *chain, VkStructureType type)
{
    const VkLayerInstanceCreateInfo *link = chain;
    while (link->sType != type || link->function != VK_LAYER_LINK_INFO)
        link = link->pNext;
    return (void *)link;
}

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator, VkInstance *made)
{
    VkLayerInstanceCreateInfo *link = link_of(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    next_instance = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = NEXT(vkCreateInstance)(info, allocator, made);
    instance = *made;
    return result;
}

static VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info, const VkAllocationCallbacks *allocator, VkDevice *made)
{
    VkLayerDeviceCreateInfo *link = link_of(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    next_device = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    wraps_at = wraps_at ? wraps_at : now() + 100000000;
    return NEXT(vkCreateDevice)(physical, info, allocator, made);
}

static PFN_vkGetPhysicalDeviceProperties properties_beneath;
static PFN_vkGetPhysicalDeviceQueueFamilyProperties families_beneath;

static void GetPhysicalDeviceProperties(VkPhysicalDevice physical, VkPhysicalDeviceProperties *properties)
{
    properties_beneath(physical, properties);
    properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    properties->limits.timestampPeriod = 1;
}

static void GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice physical, uint32_t *count, VkQueueFamilyProperties *families)
{
    families_beneath(physical, count, families);
    for (uint32_t i = 0; families && i < *count; i++)
        families[i].timestampValidBits = is("wrap") ? 32 : is("none") ? 0 : 64;
}

static VkResult GetQueryPoolResults(VkDevice device, VkQueryPool pool, uint32_t first, uint32_t count, size_t size, void *data, VkDeviceSize stride, VkQueryResultFlags flags)
{
    static uint64_t since;
    since = since ? since : now();
    for (uint32_t i = 0; is("invent") && stride == 8 && i < count; i++)
        ((uint64_t *)data)[i] = now();
    if (is("invent") && stride == 8)
        return VK_SUCCESS;
    if (is("late") && now() < since + 100000000)
        return memset(data, 0, size), VK_NOT_READY;
    VkResult result = NEXT_OF(device, vkGetQueryPoolResults)(device, pool, first, count, size, data, stride, flags);
    for (uint32_t i = 0; i < count; i++) {
        uint64_t *ticks = (uint64_t *)((char *)data + i * stride);
        *ticks = is("zero") ? 0 : is("reversed") ? (1ull << 62) - *ticks : spoil(*ticks);
    }
    return result;
}

static VkResult GetCalibratedTimestampsEXT(VkDevice device, uint32_t count, const VkCalibratedTimestampInfoEXT *clocks, uint64_t *times, uint64_t *deviation)
{
    VkResult result = NEXT_OF(device, vkGetCalibratedTimestampsEXT)(device, count, clocks, times, deviation);
    for (uint32_t i = 0; i < count; i++)
        if (clocks[i].timeDomain == VK_TIME_DOMAIN_DEVICE_EXT)
            times[i] = is("invent") ? now() : spoil(times[i]);
    return result;
}

static int CmdNotInventedYet(void) { return 42; }

#define OFFER(function) if (!strcmp(name, "vk" #function)) return (PFN_vkVoidFunction)function

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name)
{
    OFFER(GetDeviceProcAddr);
    OFFER(GetQueryPoolResults);
    OFFER(GetCalibratedTimestampsEXT);
    OFFER(CmdNotInventedYet);
    return next_device(device, name);
}

static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance of, const char *name)
{
    OFFER(GetInstanceProcAddr);
    OFFER(CreateInstance);
    OFFER(CreateDevice);
    if (instance && !properties_beneath)
        properties_beneath = NEXT(vkGetPhysicalDeviceProperties), families_beneath = NEXT(vkGetPhysicalDeviceQueueFamilyProperties);
    OFFER(GetPhysicalDeviceProperties);
    OFFER(GetPhysicalDeviceQueueFamilyProperties);
    return next_instance ? next_instance(of, name) : 0;
}

VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *interface)
{
    interface->pfnGetInstanceProcAddr = GetInstanceProcAddr;
    interface->pfnGetDeviceProcAddr = GetDeviceProcAddr;
    return VK_SUCCESS;
}
