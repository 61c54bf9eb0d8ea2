// Heap calls with known totals, for a recording with uprobes. See scripts/record-heap-probes.
//
// allocations 105, bytes 70,800, releases 105, lost requests 1, guessed releases 1, peak 61,600,
// leaked 5,000; and one size that overflows.
#include <stdint.h>
#include <stdlib.h>

static volatile size_t huge = SIZE_MAX / 2;

int main(void) {
    for (int round = 0; round < 100; round++) free(malloc(32));
    void *zeroed = calloc(100, 6);
    void *grown = realloc(NULL, 1000);
    void *fence = malloc(1000);
    grown = realloc(grown, 60000);
    if (realloc(grown, huge) || calloc(huge, 4)) return 1;
    free(grown);
    free(fence);
    free(zeroed);
    free(NULL);
    // The recording leaves out requests of this size, and has no probe on the next function.
    free(malloc(777));
    free(aligned_alloc(4096, 4096));
    return malloc(5000) == NULL;
}
