/* Burns a known amount of CPU time under a known name. */
#include <time.h>

#define DISTINCT __attribute__((noipa))
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")

static inline double seconds(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static __attribute__((unused)) DISTINCT void spin(double length)
{
    for (double end = seconds(CLOCK_THREAD_CPUTIME_ID) + length; seconds(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int i = 0; i < 50000; i++)
            KEEP_FRAME();
}

/* Defines a function that spins for so many seconds. */
#define SPINNER(name, length)                                                                      \
    DISTINCT void name(void)                                                                       \
    {                                                                                              \
        spin(length);                                                                              \
        KEEP_FRAME();                                                                              \
    }
