/* Stands in for both the CUDA driver and CUPTI, and plays a tape that tape.cpp has written.
 * As a program, with -DPLAYER: replay TAPE [crash|hurry|windows]. */
#define _GNU_SOURCE
#include "../spin.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void play(const char *path, int crashes);
void hurry(void);
void windows(void);

#ifdef PLAYER
int main(int argc, char **argv)
{
    play(argv[1], argc > 2 && !strcmp(argv[2], "crash"));
    if (argc > 2)
        (strcmp(argv[2], "windows") ? hurry : windows)();
    KEEP_FRAME();
    return 0;
}
#else

enum { MOST = 2000, NOT_FOUND = 12, DRIVER_DOMAIN = 1, KERNEL = 10, TIMES_AT = 16, NAME_AT = 104 };
enum { STOP = MOST - 2, START };

static char *names[MOST] = { [STOP] = "cuProfilerStop", [START] = "cuProfilerStart" }, wanted[MOST], kinds[64];
static void (*callback)(void *, uint32_t, uint32_t, void *);
static void (*request)(uint8_t **, size_t *, size_t *), (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static uint64_t (*now)(void);
/* The size of each kind of record. */
static size_t sizes[64];

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGetName(char *name, int length, int device) { return strcpy(name, "NVIDIA H100 80GB HBM3"), 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, 7, 16), 0; }
int cuDeviceGetAttribute(int *value, unsigned which, int device)
{
    return *value = (int[]){ [75] = 9, [39] = 2048, [106] = 32, [81] = 233472 }[which], 0;
}

int cuptiGetVersion(uint32_t *version) { return *version = 130001, 0; }
int cuptiSubscribe(size_t *subscriber, void *function, void *data) { return callback = function, 0; }
int cuptiUnsubscribe(size_t subscriber) { return callback = 0, 0; }
int cuptiEnableCallback(uint32_t on, size_t subscriber, uint32_t domain, uint32_t id) { return domain == DRIVER_DOMAIN ? wanted[id] = on, 0 : 0; }
int cuptiGetCallbackName(uint32_t domain, uint32_t id, char **name) { return (*name = names[id]) ? 0 : NOT_FOUND; }
int cuptiGetDeviceId(void *context, uint32_t *device) { return *device = 0; }
int cuptiGetGraphNodeId(void *node, uint64_t *id) { return NOT_FOUND; }
int cuptiActivityRegisterTimestampCallback(void *function) { return now = function, 0; }
int cuptiActivityRegisterCallbacks(void *first, void *second) { return request = first, complete = second, 0; }
int cuptiActivityEnable(uint32_t kind) { return kinds[kind] = 1, 0; }
int cuptiActivityDisable(uint32_t kind) { return kinds[kind] = 0; }
int cuptiActivityFlushAll(uint32_t flags) { return 0; }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) { return *count = 0; }
int cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, uint8_t **record)
{
    *record = *record ? *record + sizes[**record] : buffer;
    return *record < buffer + used ? 0 : NOT_FOUND;
}

static DISTINCT void make_call(uint32_t id, uint32_t correlation)
{
    uint64_t word = 0;
    uint32_t status = 0;
    struct { uint32_t is_exit; void *function, *arguments, *status, *symbol, *context; uint32_t context_id; void *word; uint32_t correlation; }
        call = { .status = &status, .word = &word, .correlation = correlation };
    for (; wanted[id] && call.is_exit < 2; call.is_exit++)
        callback(0, DRIVER_DOMAIN, id, &call);
}

void play(const char *path, int crashes)
{
    FILE *tape = fopen(path, "r");
    char line[4096], name[1024], hex[2048];
    unsigned id, correlation;
    while (fgets(line, sizeof line, tape))
        if (sscanf(line, "call %u %1023s", &id, name) == 2)
            names[id] = strdup(name);
    ((int (*)(void))dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection"))();
    uint8_t *buffer;
    size_t size, most, used = 0;
    request(&buffer, &size, &most);
    uint64_t shift = 0, last = 0;
    for (rewind(tape); fgets(line, sizeof line, tape);) {
        if (sscanf(line, "call %u %*s %u", &id, &correlation) == 2)
            make_call(id, correlation);
        if (sscanf(line, "record %2047s %1023s", hex, name) != 2)
            continue;
        uint8_t *record = buffer + used;
        for (size_t at = 0; hex[2 * at]; at++)
            sscanf(hex + 2 * at, "%2hhx", record + at);
        uint64_t *times = (uint64_t *)(record + TIMES_AT);
        shift = shift ? shift : now() - times[0];
        times[0] += shift, last = times[1] += shift;
        if (*record == KERNEL)
            *(char **)(record + NAME_AT) = strdup(name);
        used += kinds[*record] ? sizes[*record] = strlen(hex) / 2 : 0;
    }
    if (crashes)
        raise(SIGKILL);
    while (now() < last)
        usleep(1000);
    complete(0, 0, buffer, size, used);
}

static DISTINCT void before_launches(void) { spin(0.3); KEEP_FRAME(); }
static DISTINCT void after_launches(void) { spin(0.6); KEEP_FRAME(); }

/* After a tape: many launches at once, between two stretches of work. */
void hurry(void)
{
    uint32_t id = 0;
    while (!names[id] || strcmp(names[id], "cuLaunchKernel"))
        id++;
    before_launches();
    for (uint32_t launch = 0; launch < 20000; launch++)
        make_call(id, 1000000 + launch);
    usleep(200000);
    after_launches();
}

static void *idle(void *unused) { return pause(), unused; }

/* After a tape: opens and closes windows, and prints how many of those requests were undone.
 * Idle threads make the recorder slow to follow. */
void windows(void)
{
    pthread_t thread;
    for (int count = 0; count < 500; count++)
        pthread_create(&thread, 0, idle, 0);
    int undone = 0;
    for (int request = 1; request <= 100; request++) {
        make_call(request % 2 ? START : STOP, 0);
        usleep(10000 + rand() % 10000);
        undone += kinds[KERNEL] != request % 2;
    }
    printf("{\"undone\": %d}\n", undone);
}
#endif
