/* Preloaded, it makes each write to a file take a fifth of a second. */
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int file, const void *bytes, size_t length)
{
    struct stat about;
    if (!fstat(file, &about) && S_ISREG(about.st_mode))
        usleep(200000);
    return syscall(SYS_write, file, bytes, length);
}
