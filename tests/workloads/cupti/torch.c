/* Stands in for the two functions of PyTorch that the agent hooks, and for its thread of the backward pass.
 * As a program, with -DPLAYER and replay.c's library: torch TAPE. */
#define _GNU_SOURCE
#include "../spin.h"
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>

void report(uintptr_t block, int64_t change, size_t allocated, size_t reserved, uint16_t device)
    __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void execute(void (*work)(void), long, long, long, long, long, long, long is_nested)
    __asm__("_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_");

#ifdef PLAYER
enum { CPU, GPU };
void play(const char *path, int crashes);
static const char *tape;

static DISTINCT void launch(void) { play(tape, 0); KEEP_FRAME(); }
static DISTINCT void activation(void) { report(0x1000, 100, 0, 0, GPU); report(0x2000, 5, 0, 0, CPU); KEEP_FRAME(); }
static DISTINCT void gradient(void) { report(0x3000, 1000, 0, 0, GPU); report(0x3000, -1000, 0, 0, GPU); KEEP_FRAME(); }
static DISTINCT void checkpoint(void) { execute(gradient, 0, 0, 0, 0, 0, 0, 1); gradient(); KEEP_FRAME(); }
static DISTINCT void *loader(void *unused) { gradient(); KEEP_FRAME(); return 0; }

static DISTINCT void first_backward(void) { execute(launch, 0, 0, 0, 0, 0, 0, 0); KEEP_FRAME(); }
static DISTINCT void plain_backward(void) { execute(gradient, 0, 0, 0, 0, 0, 0, 0); KEEP_FRAME(); }
static DISTINCT void nested_backward(void) { execute(checkpoint, 0, 0, 0, 0, 0, 0, 0); KEEP_FRAME(); }

int main(int argc, char **argv)
{
    pthread_t thread;
    tape = argv[1];
    first_backward();
    for (int step = 0; step < 10; step++) {
        activation();
        plain_backward();
        nested_backward();
        report(0x1000, -100, 0, 0, GPU);
    }
    pthread_create(&thread, 0, loader, 0);
    return pthread_join(thread, 0);
}
#else

static sem_t begun, done;
static void (*task)(void);

static void *autograd(void *unused)
{
    pthread_setname_np(pthread_self(), "pt_autograd_0");
    for (;; sem_post(&done)) {
        while (sem_wait(&begun)) { }
        task();
    }
    return 0;
}

void report(uintptr_t block, int64_t change, size_t allocated, size_t reserved, uint16_t device) { }

void execute(void (*work)(void), long b, long c, long d, long e, long f, long g, long is_nested)
{
    static pthread_t thread;
    if (is_nested)
        return work();
    if (!thread)
        pthread_create(&thread, 0, autograd, 0);
    task = work;
    sem_post(&begun);
    while (sem_wait(&done)) { }
}
#endif
