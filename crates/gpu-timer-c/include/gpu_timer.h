/* GPU times for Vulkan. Generated from src/lib.rs by `UPDATE=1 cargo test -p gpu-timer-c`. */

#ifndef GPU_TIMER_H
#define GPU_TIMER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <vulkan/vulkan_core.h>

// How a call went.
typedef enum GpuTimerStatus {
  GpuTimerStatus_Success,
  GpuTimerStatus_InPass,
  GpuTimerStatus_NotInPass,
  GpuTimerStatus_NoRange,
  GpuTimerStatus_RangeOpen,
  GpuTimerStatus_NothingQueued,
  GpuTimerStatus_EmptyRequest,
  GpuTimerStatus_UnknownCounter,
  GpuTimerStatus_DriverRefused,
} GpuTimerStatus;

// Times the work of one device. Any thread may use it.
typedef struct GpuTimer GpuTimer;

// A command buffer that is being timed.
typedef struct GpuTimerCommands GpuTimerCommands;

// Counts named ranges of one queue family. One thread at a time may use it.
typedef struct GpuTimerCounters GpuTimerCounters;

// What the pointers of some results lead to.
typedef struct GpuTimerResultsStorage GpuTimerResultsStorage;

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

// The values of one counter, by its position in the request, for the ranges of one name.
typedef struct GpuTimerCounted {
  const char *range;
  size_t counter;
  uint64_t count;
  double mean;
  double min;
  double max;
} GpuTimerCounted;

// What a request has found.
typedef struct GpuTimerResults {
  const struct GpuTimerCounted *values;
  size_t value_count;
  // Samples whose passes saw different ranges. Those from the first difference on are left out.
  uint32_t uneven_samples;
  // Ranges past the 1,024 of a pass.
  uint64_t dropped_ranges;
  // Passes that counted nothing, because 64 were waiting to be decoded.
  uint64_t skipped_passes;
  struct GpuTimerResultsStorage *storage;
} GpuTimerResults;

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

// Makes counters for queues of `family`: pipeline statistics, or with `hardware` those of
// VK_KHR_performance_query. The device has that feature, and Vulkan 1.2's hostQueryReset.
VkResult gpu_timer_create_counters(PFN_vkGetInstanceProcAddr get_instance_proc_addr,
                                   VkInstance instance,
                                   VkPhysicalDevice physical,
                                   VkDevice device,
                                   uint32_t family,
                                   bool hardware,
                                   struct GpuTimerCounters **counters);

// Call this after their work has finished, and before the device is destroyed. Null is allowed.
void gpu_timer_destroy_counters(struct GpuTimerCounters *_counters);

// The name of a counter, or null past the last.
const char *gpu_timer_counter_name(const struct GpuTimerCounters *counters, size_t index);

// Asks for `samples` values of the named counters, for ranges down to `levels` deep.
enum GpuTimerStatus gpu_timer_enqueue(struct GpuTimerCounters *counters,
                                      uint32_t name_count,
                                      const char *const *names,
                                      uint32_t levels,
                                      uint32_t samples);

// Begins a pass. `chain` gets null, or what the pNext of each of its batches must have.
enum GpuTimerStatus gpu_timer_begin_pass(struct GpuTimerCounters *counters,
                                         const VkPerformanceQuerySubmitInfoKHR **chain);

// Begins a counted range.
enum GpuTimerStatus gpu_timer_push(struct GpuTimerCounters *counters,
                                   VkCommandBuffer buffer,
                                   const char *name);

// Ends the latest counted range.
enum GpuTimerStatus gpu_timer_pop(struct GpuTimerCounters *counters, VkCommandBuffer buffer);

// Ends the pass, whose work has all been submitted to `queue`.
enum GpuTimerStatus gpu_timer_end_pass(struct GpuTimerCounters *counters, VkQueue queue);

// Decodes the passes that have finished, up to the end of a request. `results` gets that request's,
// or null. This never waits.
enum GpuTimerStatus gpu_timer_decode(struct GpuTimerCounters *counters,
                                     struct GpuTimerResults **results);

// Null is allowed.
void gpu_timer_free_results(struct GpuTimerResults *_results);

// Forgets all requests, and the current pass.
void gpu_timer_reset_counters(struct GpuTimerCounters *counters);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPU_TIMER_H */
