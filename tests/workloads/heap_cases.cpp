// Allocates in every way and at awkward moments. Each function asks for a size of its own.
#include "spin.h"
#include <atomic>
#include <cstdlib>
#include <malloc.h>
#include <new>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

static void *volatile kept;
#define ALLOCATES(name, call) extern "C" DISTINCT void name() { kept = (call); }

struct alignas(256) Wide { char bytes[512]; };

ALLOCATES(by_new, new long)
ALLOCATES(by_new_array, new char[101])
ALLOCATES(by_nothrow_new, new (std::nothrow) char[102])
ALLOCATES(by_aligned_new, new Wide)
ALLOCATES(by_memalign, memalign(64, 103))
ALLOCATES(by_valloc, valloc(104))
ALLOCATES(by_reallocarray, reallocarray(nullptr, 5, 21))
ALLOCATES(before_main, malloc(106))
ALLOCATES(in_tls_destructor, malloc(107))
ALLOCATES(after_fork, malloc(108))
ALLOCATES(after_main, malloc(109))

static struct Early {
    Early() { before_main(); }
    ~Early() { after_main(); }
} early;

struct Late {
    ~Late() { in_tls_destructor(); }
};

extern "C" DISTINCT void deletes() {
    delete (long *)(kept = new long);
    delete[] (char *)(kept = new char[3]);
    delete (Wide *)(kept = new Wide);
}

// Ends with 3 pages of 8 that it mapped, and 6 that were 2.
extern "C" DISTINCT void maps() {
    auto map = [](size_t pages) { return (char *)mmap(0, pages << 12, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); };
    munmap(map(8) + (2 << 12), 5 << 12);
    kept = mremap(map(2), 2 << 12, 6 << 12, MREMAP_MAYMOVE);
}

// GCC can find this frame's caller only through a word that it saves in the frame.
extern "C" DISTINCT void realigned(int extra) {
    alignas(128) char wide[128];
    void *volatile locals[] = {wide, __builtin_alloca(extra)};
    kept = malloc(locals[0] ? 110 : 0);
}

// Each block is released by another thread than its own, and its address soon comes back.
extern "C" DISTINCT void exchanges(std::atomic<void *> *slot) {
    for (int i = 0; i < 100000; i++)
        free(slot->exchange(malloc(48)));
}

int main() {
    for (auto allocate : {by_new, by_new_array, by_nothrow_new, by_aligned_new, by_memalign, by_valloc, by_reallocarray, deletes, maps})
        allocate();
    for (int extra : {16, 400, 16})
        realigned(extra);
    std::thread([] { thread_local Late late; }).join();
    std::atomic<void *> slot{};
    std::vector<std::thread> threads;
    for (int i = 0; i < 3; i++)
        threads.emplace_back(exchanges, &slot);
    for (int i = 0; i < 10; i++)
        if (!fork())
            after_fork(), _exit(0);
    for (auto &thread : threads)
        thread.join();
    while (wait(nullptr) > 0) {}
    try {
        kept = new char[(size_t)kept << 12 | 1ul << 60];
    } catch (std::bad_alloc &) {
        return 0;
    }
    return 1;
}
