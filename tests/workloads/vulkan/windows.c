/* Two windows, for 20 rounds. The first is resized in round 10. The second is presented with it in even
 * rounds, and skips the odd ones. Rounds 5 and 6 submit work and present nothing. */
#define VK_USE_PLATFORM_XCB_KHR
#include "harness.h"

typedef struct {
    xcb_window_t window;
    VkSurfaceKHR surface;
    VkSwapchainKHR swapchain;
    VkImage images[8];
} Window;

static void resize(Gpu *gpu, xcb_connection_t *connection, Window *window, uint32_t side)
{
    xcb_configure_window(connection, window->window, XCB_CONFIG_WINDOW_WIDTH | XCB_CONFIG_WINDOW_HEIGHT, (uint32_t[]){ side, side });
    VkSurfaceCapabilitiesKHR can;
    CHECK(vkGetPhysicalDeviceSurfaceCapabilitiesKHR(gpu->physical, window->surface, &can));
    VkSwapchainCreateInfoKHR info = {
        TYPE(SWAPCHAIN_CREATE_INFO_KHR), 0, 0, window->surface, can.minImageCount, VK_FORMAT_B8G8R8A8_UNORM, 0, can.currentExtent, 1, VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT,
        .preTransform = can.currentTransform, .compositeAlpha = VK_COMPOSITE_ALPHA_OPAQUE_BIT_KHR, .presentMode = VK_PRESENT_MODE_FIFO_KHR, .oldSwapchain = window->swapchain,
    };
    uint32_t count;
    CHECK(vkCreateSwapchainKHR(gpu->device, &info, 0, &window->swapchain));
    vkDestroySwapchainKHR(gpu->device, info.oldSwapchain, 0);
    CHECK(vkGetSwapchainImagesKHR(gpu->device, window->swapchain, &count, 0));
    CHECK(vkGetSwapchainImagesKHR(gpu->device, window->swapchain, &count, window->images));
}

int main(void)
{
    Gpu gpu;
    Window windows[2] = { 0 };
    xcb_connection_t *connection = xcb_connect(0, 0);
    xcb_screen_t *screen = xcb_setup_roots_iterator(xcb_get_setup(connection)).data;
    open_gpu(&gpu, 1);
    for (Window *one = windows; one < windows + 2; one++) {
        xcb_create_window(connection, 0, one->window = xcb_generate_id(connection), screen->root, 0, 0, 64, 64, 0, XCB_WINDOW_CLASS_INPUT_OUTPUT, screen->root_visual, 0, 0);
        CHECK(vkCreateXcbSurfaceKHR(gpu.instance, &(VkXcbSurfaceCreateInfoKHR){ TYPE(XCB_SURFACE_CREATE_INFO_KHR), 0, 0, connection, one->window }, 0, &one->surface));
        resize(&gpu, connection, one, 64);
    }
    for (int round = 0; round < 20; round++) {
        uint32_t count = round == 5 || round == 6 ? 0 : 2 - round % 2, indices[2];
        if (round == 10)
            resize(&gpu, connection, windows, 128);
        VkCommandBuffer commands = begin(&gpu, 0);
        dispatch(&gpu, commands, 1, 1);
        for (uint32_t i = 0; i < count; i++) {
            CHECK(vkAcquireNextImageKHR(gpu.device, windows[i].swapchain, UINT64_MAX, 0, gpu.fence, &indices[i]));
            await(&gpu);
            transition(commands, windows[i].images[indices[i]], VK_IMAGE_LAYOUT_PRESENT_SRC_KHR);
        }
        run(&gpu, commands);
        VkSwapchainKHR swapchains[] = { windows[0].swapchain, windows[1].swapchain };
        CHECK(count ? vkQueuePresentKHR(gpu.queue, &(VkPresentInfoKHR){ TYPE(PRESENT_INFO_KHR), 0, 0, 0, count, swapchains, indices }) : 0);
    }
    CHECK(vkDeviceWaitIdle(gpu.device));
    for (Window *one = windows; one < windows + 2; one++) {
        vkDestroySwapchainKHR(gpu.device, one->swapchain, 0);
        vkDestroySurfaceKHR(gpu.instance, one->surface, 0);
    }
    close_gpu(&gpu);
    return 0;
}
