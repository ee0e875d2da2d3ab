/* A condition, in both vocabularies. What compiles must pass the runtime's check, and is evaluated. */
#include "kernels/variables.h"
#include "runtime/base/allocator.h"
#include "tests/fuzz/fuzz.h"

FUZZ_TARGET(condition)
{
	static const struct tcgd_summary summary = { .parts = TCGD_PART_ALL, .numel = 9, .nan = 1, .min = -2, .l2 = 3 };
	static const struct tcgd_facts facts[TCGD_SOURCE_COUNT] = { { &summary, 7, 0, -1, 1 },
								    { &summary, 6, 0, 2, 1 } };
	static const double now[MEMORY_FACT_COUNT] = { 4096, 512, __builtin_nan("") },
			    before[MEMORY_FACT_COUNT] = { 1 };
	TCGD_AUTO_FREE char *text = fuzz_text(data, size);
	struct tcgd_cond cond;
	bool of_digests = fuzz_ok(cond_compile(text, 1, &cond));
	if (of_digests)
		FUZZ_EXPECT(cond.count && tcgd_cond_is_valid(&cond) &&
			    tcgd_cond_evaluate(&cond, facts) <= TCGD_UNKNOWN);
	bool of_memory = fuzz_ok(cond_compile_memory(text, 1, &cond));
	if (of_memory)
		FUZZ_EXPECT(cond.count && tcgd_cond_is_valid(&cond) &&
			    tcgd_cond_evaluate_variables(&cond, now, before, MEMORY_FACT_COUNT) <= TCGD_UNKNOWN);
	return of_digests || of_memory;
}
