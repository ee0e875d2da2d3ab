/* Keeping a rerun from reaching files, other processes and the program, and waiting for one in a forked child. */
#pragma once

#include <stdbool.h>

/** In a forked child: cut it off from its parent's signals, shared memory, and every file and socket but `fd`. */
bool tcgd_hook_rerun_detach(int fd);
/**
 * Until this thread ends, it and those that it starts get EROFS when they would change a file by name, and EPERM when
 * they would start, signal or connect to a process. @return False if the kernel cannot do that.
 * @param uses_device Let it open an existing file with O_RDWR, as a GPU's driver does.
 */
bool tcgd_hook_rerun_confine(int uses_device);
/** In the stopped process. @return "" once the child has ended; or why it had to be killed. */
const char *tcgd_hook_rerun_await(int child);
