/* The AVX2 set of inner loops, and whether this processor runs it. */
#include "kernels/avx2.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <pthread.h>

#include "kernels/avx2_sketch.h"

static const struct tcgd_isa isa = {
	.name = "avx2",
	.tally = tcgd_avx2_tally,
	.digest = tcgd_avx2_digest,
	.compare = tcgd_avx2_compare,
	.transpose = tcgd_avx2_transpose,
};

/* Not every compiler's __builtin_cpu_supports() knows this one. */
static bool has_f16c(void)
{
	unsigned eax, ebx, ecx, edx;
	return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static bool is_supported(void)
{
	__builtin_cpu_init();
	return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
	       __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt") && has_f16c();
}

const struct tcgd_isa *tcgd_isa_avx2(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	return is_supported() && pthread_once(&once, tcgd_avx2_signs_fill) == 0 ? &isa : NULL;
}

#endif
