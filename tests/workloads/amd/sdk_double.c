// A double of rocprofiler-register and rocprofiler-sdk, to preload as librocprofiler-sdk.so.1. Like them, it
// starts before ROCr's other tools, makes the queues and takes over each dispatch's signal. It aborts on a
// call out of the documented order. The counters follow from the size of the grid.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define REQUIRE(what) ((what) ? (void)0 : (fprintf(stderr, "the SDK needs %s in %s\n", #what, __func__), abort()))
enum { GPU = 7, CONTEXT = 9, MOST_AT_ONCE = 2, EXCEEDS_HW_LIMIT = 38, UNITS = 4 };

typedef struct { uint64_t size, correlation[2], start, end, info[16]; } Dispatch;
typedef struct { uint64_t id; double value; uint64_t rest[3]; } Record;
typedef struct { uint64_t id; const char *name, *description, *block, *expression; uint8_t constant : 1, derived : 1; } Info;
typedef struct { size_t size; int (*initialize)(void *, void *); void (*finalize)(void *); void *data; } Tool;
typedef void (*Writer)(const void *, uint64_t);

static const Info COUNTERS[] = {
    {0, "FETCH_SIZE", "Kilobytes fetched", .derived = 1},   {1, "WRITE_SIZE", "Kilobytes written", .derived = 1},
    {2, "VALUBusy", "Busy vector units", .derived = 1},     {3, "SQ_WAVES", "Waves sent to the sequencers"},
    {4, "L2CacheHit", "Hits in the cache", .derived = 1}};
static enum { NEW, INITIALIZING, RUNNING } phase;
static int has_context, is_started, configs;
static uint64_t config_counters[256];
static void (*on_dispatch)(Dispatch, uint64_t *, uint64_t *, void *);
static void (*on_records)(Dispatch, Record *, size_t, uint64_t, void *);
static void **amd_table;

int rocprofiler_query_available_agents(int version, int (*take)(int, void **, size_t, void *), size_t size, void *data) {
  uint64_t cpu[37] = {296, 1, 1}, gpu[37] = {296, GPU, 2, [13] = 768ull << 32, [31] = (uint64_t)"gfx90a", [33] = (uint64_t)"Double"};
  REQUIRE(version == 1 && size <= sizeof gpu);
  return take(version, (void *[]){cpu, gpu}, 2, data);
}

int rocprofiler_iterate_agent_supported_counters(uint64_t agent, int (*take)(uint64_t, uint64_t *, size_t, void *), void *data) {
  REQUIRE(agent == GPU);
  return take(agent, (uint64_t[]){0, 1, 2, 3, 4}, 5, data);
}

int rocprofiler_query_counter_info(uint64_t id, int version, Info *info) {
  REQUIRE(version == 1 && id < 5);
  return *info = COUNTERS[id], 0;
}

int rocprofiler_create_counter_config(uint64_t agent, uint64_t *ids, size_t count, uint64_t *config) {
  REQUIRE(agent == GPU && count && !*config && configs < 255);
  if (count > MOST_AT_ONCE)
    return EXCEEDS_HW_LIMIT;
  for (*config = ++configs; count--;)
    config_counters[*config] |= 1 << ids[count];
  return 0;
}

int rocprofiler_query_record_counter_id(uint64_t instance, uint64_t *id) { return *id = instance >> 48, 0; }

int rocprofiler_create_context(uint64_t *context) {
  REQUIRE(phase == INITIALIZING && !*context);
  return *context = CONTEXT, has_context = 1, 0;
}

int rocprofiler_configure_callback_dispatch_counting_service(uint64_t context, void *dispatch, void *its, void *records, void *theirs) {
  REQUIRE(phase == INITIALIZING && has_context && context == CONTEXT && !is_started && !on_dispatch);
  return on_dispatch = dispatch, on_records = records, 0;
}

int rocprofiler_start_context(uint64_t context) {
  REQUIRE(context == CONTEXT && on_dispatch);
  return is_started = 1, 0;
}

// Far from the monotonic clock, as after a suspend.
int rocprofiler_get_timestamp(uint64_t *time) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return *time = (now.tv_sec + 1000) * 1000000000ull + now.tv_nsec, 0;
}

typedef struct { hsa_signal_t signal; uint64_t config, user, start, threads; } Running;

static void *await(void *argument) {
  Running *running = argument;
  hsa_signal_wait_scacquire(running->signal, HSA_SIGNAL_CONDITION_LT, 1, -1, HSA_WAIT_STATE_BLOCKED);
  Record records[2 * UNITS];
  size_t count = 0;
  double values[] = {running->threads / 256.0, running->threads / 512.0, 80, running->threads / 64.0 / UNITS, 25};
  for (uint64_t id = 0; id < 5; id++)
    for (int unit = 0; config_counters[running->config] >> id & 1 && unit < (id < 3 ? 1 : UNITS); unit++)
      records[count++] = (Record){id << 48 | unit, values[id]};
  if (running->config)
    on_records((Dispatch){168, .start = running->start, .end = running->start + 250000}, records, count, running->user, 0);
  return 0;
}

static void intercept(const hsa_kernel_dispatch_packet_t *packets, uint64_t count, uint64_t index, void *data, Writer write) {
  for (; count--; packets++) {
    hsa_kernel_dispatch_packet_t packet = *packets;
    if ((packet.header & 255) != HSA_PACKET_TYPE_KERNEL_DISPATCH) {
      write(&packet, 1);
      continue;
    }
    Running *running = calloc(1, sizeof *running);
    running->threads = packet.grid_size_x;
    on_dispatch((Dispatch){168}, &running->config, &running->user, 0);
    REQUIRE(running->config <= configs);
    rocprofiler_get_timestamp(&running->start);
    hsa_barrier_and_packet_t after = {HSA_PACKET_TYPE_BARRIER_AND | 1 << 8, .completion_signal = packet.completion_signal};
    hsa_signal_create(1, 0, 0, &running->signal);
    packet.completion_signal = running->signal;
    write(&packet, 1), write(&after, 1);
    pthread_t thread;
    pthread_create(&thread, 0, await, running), pthread_detach(thread);
  }
}

static int create_queue(uint64_t agent, uint32_t size, uint32_t kind, void *on_error, void *data, uint32_t local, uint32_t shared, void **queue) {
  int status = ((__typeof__(create_queue) *)amd_table[39])(agent, size, kind, on_error, data, local, shared, queue);
  return status ?: ((int (*)(void *, void *, void *))amd_table[40])(*queue, intercept, 0);
}

bool OnLoad(void ***tables) {
  const char *path = getenv("ROCP_TOOL_LIBRARIES");
  if (!path)
    return true;
  REQUIRE(dlopen(getenv("ROCPROFILER_REGISTER_LIBRARY"), RTLD_NOLOAD | RTLD_LAZY));
  Tool *(*configure)(uint32_t, const char *, uint32_t, void *) = dlsym(dlopen(path, RTLD_LAZY), "rocprofiler_configure");
  Tool *tool = configure(10000, "1.0.0", 0, (uint64_t[3]){0});
  REQUIRE(tool && tool->size == sizeof *tool);
  phase = INITIALIZING;
  REQUIRE(tool->initialize(0, tool->data) == 0);
  phase = RUNNING, amd_table = tables[3];
  if (is_started)
    tables[2][9] = create_queue;
  return true;
}

hsa_status_t hsa_init(void) {
  Dl_info self;
  char *tools;
  dladdr(&phase, &self);
  REQUIRE(asprintf(&tools, "%s %s", self.dli_fname, getenv("HSA_TOOLS_LIB") ?: "") > 0);
  setenv("HSA_TOOLS_LIB", tools, 1);
  return ((hsa_status_t (*)(void))dlsym(RTLD_NEXT, "hsa_init"))();
}
