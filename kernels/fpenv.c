/* Saving and restoring the floating-point environment. */
#include "kernels/fpenv.h"

#ifdef __x86_64__

/* The kernels use no x87 arithmetic, and <fenv.h> would spend most of a small scan saving its state. */
#include <xmmintrin.h>

void tcgd_fpenv_enter(tcgd_fpenv *saved)
{
	*saved = _mm_getcsr();
	if ((*saved & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK)
		_mm_setcsr(_MM_MASK_MASK);
}

void tcgd_fpenv_leave(const tcgd_fpenv *saved)
{
	if (_mm_getcsr() != *saved)
		_mm_setcsr(*saved);
}

#else

void tcgd_fpenv_enter(tcgd_fpenv *saved)
{
	fegetenv(saved);
	fesetenv(FE_DFL_ENV);
}

void tcgd_fpenv_leave(const tcgd_fpenv *saved)
{
	fesetenv(saved);
}

#endif
