/* A claim is a lock on the file that shows tcgd to be in a process, so it ends with the debugger. */
#include "repl/target/claims.h"

#include <fcntl.h>

#include "repl/target/process.h"

static void claim(struct claims *claims, pid_t pid)
{
	TCGD_AUTO_CLOSE int fd = process_open_marker(pid);
	struct flock lock = { .l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = pid, .l_len = 1 };
	if (fd < 0 || fcntl(fd, F_OFD_SETLK, &lock))
		return;
	int *slot = tcgd_array_extend(&claims->fds, claims->count, sizeof(*slot));
	if (slot) {
		*slot = tcgd_take_fd(&fd);
		claims->count++;
	}
}

void claims_renew(struct claims *claims, const pid_t *pids)
{
	struct claims old = *claims;
	*claims = (struct claims){ 0 };
	for (const pid_t *pid = pids; pid && *pid; pid++)
		claim(claims, *pid);
	for (size_t i = 0; i < old.count; i++)
		close(old.fds[i]);
	free(old.fds);
}
