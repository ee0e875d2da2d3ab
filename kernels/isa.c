/* Choosing the inner loops at run time. */
#include "kernels/isa.h"

#include <stdatomic.h>

static const struct tcgd_isa *_Atomic current;

const struct tcgd_isa *tcgd_isa_best(void)
{
	return &tcgd_isa_portable;
}

const struct tcgd_isa *tcgd_isa_current(void)
{
	const struct tcgd_isa *isa = atomic_load_explicit(&current, memory_order_relaxed);
	if (!isa) {
		isa = tcgd_isa_best();
		tcgd_isa_select(isa);
	}
	return isa;
}

void tcgd_isa_select(const struct tcgd_isa *isa)
{
	atomic_store_explicit(&current, isa, memory_order_relaxed);
}
