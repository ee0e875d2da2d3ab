/*
 * Heat spreads along a rod, under a time step that turns out to be too long.
 *
 *   cc solver.c $(pkg-config --cflags --libs tcgd) -o solver
 *   gdb -ex 'tcgd watch heat:out if absmax > 1' -ex run -ex 'tcgd trend' ./solver
 */
#include <stdio.h>
#include <string.h>
#include <tcgd.h>

#define CELLS 32

int main(void)
{
	float heat[CELLS] = { 0 }, next[CELLS] = { 0 };
	const int64_t sizes[] = { CELLS };
	const struct tcgd_tensor tensor = { heat, "float32", 1, sizes, NULL };
	heat[CELLS / 2] = 1;
	for (int step = 0; step < 1000; step++) {
		for (int i = 1; i < CELLS - 1; i++)
			next[i] = heat[i] + 0.55F * (heat[i - 1] - 2 * heat[i] + heat[i + 1]);
		memcpy(heat, next, sizeof(heat));
		if (tcgd_probe("heat", &tensor, 0))
			fprintf(stderr, "%s\n", tcgd_last_error());
		tcgd_step(NULL);
	}
	printf("in the middle: %g\n", heat[CELLS / 2]);
	return 0;
}
