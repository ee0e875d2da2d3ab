/*
 * The work of every program in this folder: each step shows tcgd the tensors a, b and c, of 24 floats each.
 * From step $NAN_STEP on, element 5 of b is NaN; from $DRIFT_STEP on, it is off by a half.
 */
#ifndef TCGD_TESTS_FAULTS_LOOP_H
#define TCGD_TESTS_FAULTS_LOOP_H

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tcgd.h>
#include <unistd.h>

#define CELLS 24
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))

static inline void give_up(const char *condition)
{
	dprintf(STDERR_FILENO, "expected %s\n", condition);
	_exit(1);
}

static inline long setting(const char *name, long otherwise)
{
	const char *text = getenv(name);
	return text ? strtol(text, NULL, 10) : otherwise;
}

/** @return A sum of the step's values, taken after tcgd has seen them. */
static inline double loop_step(long step)
{
	static const char *const names[] = { "a", "b", "c" };
	float values[CELLS];
	double sum = 0;
	for (int layer = 0; layer < 3; layer++) {
		for (int i = 0; i < CELLS; i++)
			values[i] = (float)(step * 100 + (long)layer * CELLS + i);
		if (layer == 1)
			values[5] += step >= setting("NAN_STEP", LONG_MAX)     ? NAN
				     : step >= setting("DRIFT_STEP", LONG_MAX) ? 0.5F
									       : 0;
		errno = EDOM;
		tcgd_probe(names[layer], &(struct tcgd_tensor){ values, "float32", 2, (int64_t[]){ 4, 6 }, NULL }, 0);
		REQUIRE(errno == EDOM);
		for (int i = 0; i < CELLS; i++)
			sum += isnan(values[i]) ? -1 : values[i];
	}
	tcgd_step(NULL);
	REQUIRE(errno == EDOM);
	return sum;
}

/** Do $STEPS steps, or 5, calling `before` ahead of each if it is given. @return Their sum. */
static inline double loop_run(void (*before)(long step))
{
	double sum = 0;
	for (long step = 0; step < setting("STEPS", 5); step++) {
		if (before)
			before(step);
		sum += loop_step(step);
	}
	return sum;
}

static inline int loop_print(double sum)
{
	return printf("sum %.1f\n", sum) < 0 || fflush(stdout);
}

#endif
