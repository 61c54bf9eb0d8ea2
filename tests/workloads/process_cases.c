/* Ways to start children and to end: process_cases NAME. Each marks its work with an allocation. */
#define _GNU_SOURCE
#include "spin.h"
#include <dlfcn.h>
#include <signal.h>
#include <spawn.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void *volatile kept;

static DISTINCT void work(void)
{
    spin(0.05);
    kept = malloc(1000);
}

/* Starts nine children, each of which works. */
static void children(char *self)
{
    char *arguments[] = { self, "work", 0 }, *nothing[] = { 0 }, command[4096];
    pid_t pid;
    snprintf(command, sizeof command, "%s work", self);
    if (!fork())
        work(), _exit(0);
    if (!fork())
        execl(self, self, "work", NULL);
    if (!fork())
        execve(self, arguments, nothing);
    if (!vfork())
        execv(self, arguments), _exit(1);
    if (!fork())
        close_range(0, ~0, 0), clearenv(), chdir("/") || execvp(self, arguments);
    if (posix_spawn(&pid, self, 0, 0, arguments, environ) || posix_spawnp(&pid, self, 0, 0, arguments, nothing))
        exit(1);
    if (system(command) || pclose(popen(command, "r")))
        exit(1);
    while (wait(0) > 0) {}
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    if (!strcmp(name, "children"))
        return children(argv[0]), 0;
    /* The library is found through this program's RUNPATH, so only if the call is seen to be ours. */
    if (!strcmp(name, "dlopen"))
        return !dlopen("plugin", RTLD_NOW);
    if (!strcmp(name, "descriptors"))
        return printf("%d\n", dup(1)) < 0;
    work();
    if (!strcmp(name, "exit"))
        exit(3);
    if (!strcmp(name, "_exit"))
        _exit(4);
    if (!strcmp(name, "segfault"))
        *(volatile int *)kept = *(volatile int *)(long)argc;
    if (!strcmp(name, "signal"))
        raise(atoi(argv[2]));
    /* Says that it runs, and allocates until its input ends. */
    /* Prints its id. Then until its input ends, it leaks 64 KiB every 10 ms and prints the time. */
    if (!strcmp(name, "tick")) {
        printf("%d\n", getpid()), fflush(stdout);
        for (struct timespec now; !poll(&(struct pollfd){0, POLLIN}, 1, 10); fflush(stdout)) {
            kept = malloc(1 << 16), clock_gettime(CLOCK_MONOTONIC, &now);
            printf("%ld.%09ld\n", now.tv_sec, now.tv_nsec);
        }
    }
    /* Overwrites random words of the profiler's shared memory, past its settings. The seed is the argument. */
    if (!strcmp(name, "scribble")) {
        char line[512];
        FILE *maps = fopen("/proc/self/maps", "r");
        while (fgets(line, sizeof line, maps) && !strstr(line, "memfd:emberline"))
            ;
        unsigned long *words = (unsigned long *)(strtoul(line, 0, 16) + (64 << 10));
        srand(atoi(argv[2]));
        for (int i = 0; i < 200000; i++) {
            free(kept = malloc(i % 100));
            if (i % 20 == 0)
                words[rand() % (1 << 17)] = ((unsigned long)rand() << 33 ^ rand()) >> rand() % 64;
        }
        puts("scribbled");
    }
    if (!strcmp(name, "serve")) {
        puts("serving"), fflush(stdout);
        while (getchar() != EOF)
            for (int i = 0; i < 2000000; i++)
                free(kept = malloc(i % 100));
        puts("served");
    }
    return 0;
}
