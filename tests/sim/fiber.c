#include "fiber.h"

#include <stdint.h>
#include <xmmintrin.h>

#define SAVED_REGISTERS 6

__asm__(".pushsection .text\n"
	".globl fiber_switch\n"
	".type fiber_switch, @function\n"
	"fiber_switch:\n"
	"push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
	"mov %rsp, (%rdi)\n"
	"mov (%rsi), %rsp\n"
	"pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
	"ret\n"
	".size fiber_switch, . - fiber_switch\n"
	".popsection\n");

void fiber_start(struct fiber *fiber, void *top, void (*function)(void))
{
	uintptr_t *stack = top;
	/* A null return address ends a debugger's backtrace. */
	*--stack = 0;
	*--stack = (uintptr_t)function;
	fiber->stack_pointer = stack - SAVED_REGISTERS;
}

unsigned fiber_set_float_mode(unsigned mode)
{
	unsigned old = _mm_getcsr();
	_mm_setcsr(mode);
	return old;
}
