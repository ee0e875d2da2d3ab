#include "repl/formats/growth.h"

struct tcgd_error *growth_check(uint64_t stored, uint64_t grown, uint64_t allowance, const char *verb)
{
	if (grown <= allowance || (grown - allowance) / GROWTH_RATIO <= stored)
		return NULL;
	bool large = allowance >> 30;
	return tcgd_error_new("%s to more than the limit, which is %d times its size plus %ju %s", verb, GROWTH_RATIO,
			      (uintmax_t)(allowance >> (large ? 30 : 20)), large ? "GiB" : "MiB");
}
