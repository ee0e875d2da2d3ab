/* Choosing the inner loops at run time. */
#include "kernels/isa.h"

#include <stdatomic.h>

#include "kernels/avx2.h"

static const struct tcgd_isa *_Atomic current;

const struct tcgd_isa *tcgd_isa_best(void)
{
#ifdef __x86_64__
	const struct tcgd_isa *avx2 = tcgd_isa_avx2();
	if (avx2)
		return avx2;
#endif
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
