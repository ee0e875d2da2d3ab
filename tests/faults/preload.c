/* A library for LD_PRELOAD that starves the debugger, but not the program that it starts. */
#include <pthread.h>

#include "tests/faults/starving.h"

static void disarm(void)
{
	armed = false;
}

__attribute__((constructor)) static void start(void)
{
	REQUIRE(unsetenv("LD_PRELOAD") == 0 && pthread_atfork(NULL, NULL, disarm) == 0);
	starve();
}
