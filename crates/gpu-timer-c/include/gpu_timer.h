/* GPU times for Vulkan. Generated from src/lib.rs by `UPDATE=1 cargo test -p gpu-timer-c`. */

#ifndef GPU_TIMER_H
#define GPU_TIMER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <vulkan/vulkan_core.h>

// Times the work of one device. Any thread may use it.
typedef struct GpuTimer GpuTimer;

// A command buffer that is being timed.
typedef struct GpuTimerCommands GpuTimerCommands;

// What a frame's pointers lead to.
typedef struct GpuTimerStorage GpuTimerStorage;

// The timestamps of a recorded command buffer, which can be submitted any number of times.
typedef struct GpuTimerTimed GpuTimerTimed;

// A Chrome trace that is being written.
typedef struct GpuTimerTrace GpuTimerTrace;

// A command buffer, at depth 0, or a scope. Times are nanoseconds on CLOCK_MONOTONIC.
typedef struct GpuTimerRange {
  const char *name;
  uint32_t depth;
  VkQueue queue;
  uint64_t start;
  uint64_t end;
} GpuTimerRange;

// The result of a mark: the GPU's own ticks, and nanoseconds.
typedef struct GpuTimerStamp {
  const char *name;
  uint64_t raw;
  uint64_t time;
  int64_t since_first;
  int64_t since_previous;
} GpuTimerStamp;

// A finished frame.
typedef struct GpuTimerFrame {
  uint64_t number;
  // From its earliest stamp to its latest.
  uint64_t span;
  // The time in which any of its command buffers ran.
  uint64_t busy;
  // The most by which its times may differ from the host's clock.
  uint64_t clock_error;
  // Results that are missing because a stamp was zero or reversed.
  uint64_t invalid;
  // Results that are missing because their queue cannot time them.
  uint64_t untimed;
  const struct GpuTimerRange *ranges;
  size_t range_count;
  const struct GpuTimerStamp *stamps;
  size_t stamp_count;
  struct GpuTimerStorage *storage;
} GpuTimerFrame;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// A timer for `device`. `host_query_reset` says whether that feature is on.
struct GpuTimer *gpu_timer_create(PFN_vkGetInstanceProcAddr get_instance_proc_addr,
                                  VkInstance instance,
                                  VkPhysicalDevice physical,
                                  VkDevice device,
                                  bool host_query_reset);

// Call this after the timer's work has finished, and before the device is destroyed. Null is allowed.
void gpu_timer_destroy(struct GpuTimer *_timer);

// Begins to time a command buffer that has just been begun, with `usage`, for a queue of `family`.
struct GpuTimerCommands *gpu_timer_begin(const struct GpuTimer *timer,
                                         VkCommandBuffer buffer,
                                         uint32_t family,
                                         VkCommandBufferUsageFlags usage,
                                         const char *name);

// Begins a range.
void gpu_timer_begin_scope(struct GpuTimerCommands *commands, const char *name);

// Ends the latest range.
void gpu_timer_end_scope(struct GpuTimerCommands *commands);

// Takes a stamp when the commands so far have passed `stage`. It names the work that ends there.
void gpu_timer_mark(struct GpuTimerCommands *commands,
                    VkPipelineStageFlags stage,
                    const char *name);

// Gives the view mask of a multiview render pass that has begun, and 0 once it has ended.
void gpu_timer_set_view_mask(struct GpuTimerCommands *commands, uint32_t mask);

// Records vkCmdExecuteCommands for a secondary command buffer that was timed.
void gpu_timer_execute(const struct GpuTimer *timer,
                       struct GpuTimerCommands *commands,
                       const struct GpuTimerTimed *secondary);

// Writes the last stamp and frees `commands`. Call this just before vkEndCommandBuffer.
struct GpuTimerTimed *gpu_timer_finish(struct GpuTimerCommands *commands);

// Call this at any time after the last submit, and before the timer is destroyed. Null is allowed.
void gpu_timer_free_timed(struct GpuTimerTimed *_timed);

// vkQueueSubmit, as part of the current frame. `timed` has the recordings of its timed buffers.
VkResult gpu_timer_submit(const struct GpuTimer *timer,
                          VkQueue queue,
                          uint32_t family,
                          uint32_t batch_count,
                          const VkSubmitInfo *batches,
                          VkFence fence,
                          uint32_t timed_count,
                          const struct GpuTimerTimed *const *timed);

// Likewise for vkQueueSubmit2.
VkResult gpu_timer_submit2(const struct GpuTimer *timer,
                           VkQueue queue,
                           uint32_t family,
                           uint32_t batch_count,
                           const VkSubmitInfo2 *batches,
                           VkFence fence,
                           uint32_t timed_count,
                           const struct GpuTimerTimed *const *timed);

// Ends the current frame, and begins the next.
void gpu_timer_end_frame(const struct GpuTimer *timer);

// The oldest frame that has ended and finished, or null. This never waits.
struct GpuTimerFrame *gpu_timer_poll(const struct GpuTimer *timer);

// The frame as a table, which lasts as long as the frame.
const char *gpu_timer_table(struct GpuTimerFrame *frame);

// Null is allowed.
void gpu_timer_free_frame(struct GpuTimerFrame *_frame);

// Begins a trace file, or gives null with the cause in errno.
struct GpuTimerTrace *gpu_timer_open_trace(const char *path);

// Adds a frame, and tells whether it could be written.
bool gpu_timer_add_to_trace(struct GpuTimerTrace *trace, const struct GpuTimerFrame *frame);

// Ends and frees the trace, and tells whether it could be written.
bool gpu_timer_close_trace(struct GpuTimerTrace *trace);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPU_TIMER_H */
