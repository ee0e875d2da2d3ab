/* Fibers for x86-64. Unlike swapcontext, a switch makes no system call. */
#ifndef SIM_FIBER_H
#define SIM_FIBER_H

/* Round to nearest, with denormals, and no traps. */
#define FLOAT_MODE_DEFAULT 0x1f80

struct fiber {
	void *stack_pointer;
};

/* `top` is aligned to 16 bytes. `function` may not return. */
void fiber_start(struct fiber *fiber, void *top, void (*function)(void));
void fiber_switch(struct fiber *from, const struct fiber *to);
/* All fibers share the thread's floating-point mode. Gives the old one. */
unsigned fiber_set_float_mode(unsigned mode);

#endif
