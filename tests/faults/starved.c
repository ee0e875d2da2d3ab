/* The loop, short of memory or of space. */
#include "tests/faults/starving.h"

int main(void)
{
	static char buffer[BUFSIZ];
	REQUIRE(setvbuf(stdout, buffer, _IOFBF, sizeof(buffer)) == 0);
	starve();
	return loop_print(loop_run(NULL));
}
