// Two functions that take equally long, of which the second can be made slower.
//
//     two_halves ROUNDS PERCENT_SLOWER [clock]
//
// A round is a fixed amount of work. With `clock` it is a millisecond of CPU time in each function,
// however busy the machine is.
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static volatile uint64_t sink;
static int by_clock;

static int64_t cpu_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

__attribute__((noipa)) static void spin(int percent) {
    // perf cannot unwind out of the vDSO, so the runs that are compared with it read no clock.
    int64_t end = by_clock ? cpu_microseconds() + 10 * percent : 0;
    for (int done = 0; by_clock ? cpu_microseconds() < end : done < percent; done++) {
        uint64_t state = sink;
        for (int step = 0; step < 8000; step++) state = state * 6364136223846793005u + 1;
        sink = state;
    }
}

__attribute__((noipa)) static void steady_half(void) {
    spin(100);
    sink++;
}

__attribute__((noipa)) static void changing_half(int percent_slower) {
    spin(100 + percent_slower);
    sink++;
}

int main(int count, char **arguments) {
    if (count < 3) return 2;
    by_clock = count > 3;
    for (int round = atoi(arguments[1]); round > 0; round--) {
        steady_half();
        changing_half(atoi(arguments[2]));
    }
    return 0;
}
