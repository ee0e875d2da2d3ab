/* `check --expect`. The debugger has turned the user's file into a bundle; the name "*" there stands for any probe. */
#pragma once

#include "runtime/probe/stop/scan.h"

extern const struct feature tcgd_expect_feature;

/** Whether the expected values of the rule at that index could be read. */
bool tcgd_expectation_is_loaded(int rule);
/**
 * Hold a tensor against a rule's expected values.
 * @param[out] pairing Its `values` are the expectation's, so it must not be cleared.
 * @return Whether it fails.
 */
bool tcgd_expectation_judge(struct runtime *runtime, int rule, const struct scan *scan, struct tcgd_pairing *pairing);
