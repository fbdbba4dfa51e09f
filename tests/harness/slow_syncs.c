/* For LD_PRELOAD: fsync and fdatasync wait for as long as the file that HOLD_SYNCS_WHILE names exists.
 * Each call that waits adds a byte to that file, so that a test can tell that the disk was missed.
 * They also take SLOW_SYNCS_BY_US microseconds longer, if that is set. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void wait_for_release(void) {
    const char *path = getenv("HOLD_SYNCS_WHILE");
    int control = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (control < 0) return;
    if (write(control, ".", 1) != 1) abort();
    close(control);
    while (access(path, F_OK) == 0) usleep(10000);
}

static void add_delay(void) {
    const char *microseconds = getenv("SLOW_SYNCS_BY_US");
    if (microseconds) usleep(atoi(microseconds));
}

int fsync(int file) {
    add_delay();
    wait_for_release();
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    add_delay();
    wait_for_release();
    return syscall(SYS_fdatasync, file);
}
