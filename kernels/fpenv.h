/* Arithmetic in the default floating-point environment, whatever the probed program has set. */
#ifndef TCGD_KERNELS_FPENV_H
#define TCGD_KERNELS_FPENV_H

#ifdef __x86_64__
typedef unsigned tcgd_fpenv;
#else
#include <fenv.h>
typedef fenv_t tcgd_fpenv;
#endif

/**
 * Round to nearest, keep denormals and mask traps in this thread, until tcgd_fpenv_leave() puts back the program's
 * modes and exception flags. A compiler may move arithmetic on local variables across either call, so read the
 * operands from memory after the one, and store the results before the other.
 */
void tcgd_fpenv_enter(tcgd_fpenv *saved);
void tcgd_fpenv_leave(const tcgd_fpenv *saved);

#endif
