/* TensorBoard's event files. A failed write is left for ferror() or fclose() to find. */
#pragma once

#include <stdio.h>

#include "runtime/base/base.h"

#define TENSORBOARD_MAX_BINS 64

struct tensorboard_histogram {
	double min, max, count, sum, sum_of_squares;
	const double *counts; /* of equal bins from `min` to `max` */
	size_t bins;
};

void tensorboard_begin(FILE *file);
/** The tag is `name`, a slash and `field`. */
void tensorboard_scalar(FILE *file, int64_t step, const char *name, const char *field, double value);
void tensorboard_histogram(FILE *file, int64_t step, const char *name, const char *field,
			   const struct tensorboard_histogram *histogram);
