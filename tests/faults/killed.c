/* The loop without end, until SIGKILL comes $NANOSECONDS after it has met its debugger. It prints a dot for each step
 * that is over. */
#include <signal.h>
#include <time.h>

#include "tests/faults/loop.h"

int main(void)
{
	timer_t timer;
	REQUIRE(tcgd_command("info rules", NULL) == 0);
	REQUIRE(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){ .sigev_signo = SIGKILL }, &timer));
	REQUIRE(!timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = setting("NANOSECONDS", 1) }, NULL));
	for (long step = 0;; step++) {
		loop_step(step);
		REQUIRE(write(STDOUT_FILENO, ".", 1) == 1);
	}
}
