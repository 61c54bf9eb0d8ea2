/* Preloaded, it makes each read at an offset of a file in /proc take a twentieth of a second. */
#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

ssize_t pread64(int file, void *bytes, size_t length, off_t offset)
{
    struct statfs about;
    if (!fstatfs(file, &about) && about.f_type == PROC_SUPER_MAGIC)
        usleep(50000);
    return syscall(SYS_pread64, file, bytes, length, offset);
}
