/* The loop alone. Before step $WAIT_STEP it prints its process id and reads a line; before $CLOSE_STEP it closes every
 * descriptor. */
#include <sys/prctl.h>

#include "tests/faults/loop.h"

static void before(long step)
{
	if (step == setting("CLOSE_STEP", -1))
		for (int fd = 3; fd < 1024; fd++)
			close(fd);
	if (step == setting("WAIT_STEP", -1)) {
		printf("waiting %d\n", getpid());
		REQUIRE(fflush(stdout) == 0 && getchar() == '\n');
	}
}

int main(void)
{
	/* Under Yama, a gdb that is not its parent could not attach otherwise. */
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	return loop_print(loop_run(before));
}
