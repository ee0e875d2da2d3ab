/*
 * `--rounding`: whether rounding explains a difference, given the error that has built up before it.
 *
 * It takes pairs in the order of execution and needs no tree of modules, so it serves any two structures.
 */
#pragma once

#include "runtime/compare/tolerance.h"

/** Start from all zeros, but for `tf32`. Errors are relative L2 distances. Release it with tcgd_rounding_clear(). */
struct tcgd_rounding {
	bool tf32;      /* a GPU may multiply float32 as TF32 in either run */
	double epsilon; /* of the coarsest dtype that either run has computed in */
	int64_t step;
	double forward;  /* the largest error that has passed, in an activation or a weight */
	double backward; /* the same in this step's gradients */
	double seen;     /* the largest in this step, passed or not */
	/* The sizes against which a tensor that is small by cancellation is judged. */
	double activation_rms, gradient_rms, largest_gradient_rms, weight_norm;
	json_t *gradients; /* by a parameter's path, the largest error of its gradient */
};

void tcgd_rounding_clear(struct tcgd_rounding *rounding);
/** Whether a run's environment lets a GPU multiply float32 as TF32. */
bool tcgd_rounding_allows_tf32(const json_t *environment);
/** The error that one module may add, in a dtype with this epsilon. */
double tcgd_rounding_own(double epsilon);
/** The largest distance that would pass now for an activation of these dtypes. */
double tcgd_rounding_band(const struct tcgd_rounding *rounding, int dtype, int reference_dtype);
/**
 * Take the next pair, as tcgd_difference_judge() has left it. Values that differ by what rounding explains become
 * TCGD_CLOSE, or TCGD_UNDECIDED where a fault would look the same.
 */
void tcgd_rounding_judge(struct tcgd_rounding *rounding, const char *name, const struct tcgd_observation *actual,
			 const struct tcgd_observation *reference, struct tcgd_difference *difference);
