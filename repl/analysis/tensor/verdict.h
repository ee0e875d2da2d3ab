/* What a run amounts to: its coverage, its verdict and the report that scripts read. */
#pragma once

#include "repl/analysis/tensor/ledger.h"
#include "repl/target/run.h"

/** The exit statuses. */
enum verdict {
	VERDICT_CLEAN,
	VERDICT_STOPPED,
	VERDICT_ERROR,
	VERDICT_INCONCLUSIVE,
	VERDICT_PROGRAM_FAILED,
	VERDICT_COUNT
};

/**
 * The report, from up-to-date snapshots.
 * @param mistakes, doubts The messages of commands that failed, and what else rules out `clean`. Either may be null.
 */
json_t *verdict_report(const struct run *run, const struct tcgd_config *config, const json_t *mistakes, json_t *doubts);
enum verdict verdict_of(const json_t *report);
/** The keys of a stop that scripts may rely on. */
json_t *verdict_public_stop(const struct stop *stop);

/* coverage.c */

/** What the run's processes have paired with the reference. */
struct ledger coverage_pairs(const struct run *run);
/** How much was probed, and what was not. */
json_t *coverage_report(const struct run *run);
/** A sentence on the probes whose NaN or Inf was let pass, or NULL if there are none. */
json_t *coverage_let_pass(const struct run *run);
/** Whether some of the process's compiled code has probes inside. */
bool coverage_has_probed_code(const struct snapshot *snapshot);
/** A sentence if the pattern matches a module in compiled code that has no probes for it, else NULL. */
json_t *coverage_out_of_reach(const struct run *run, const char *pattern);
/** A sentence with near names if no probe matches the pattern, else NULL. */
json_t *coverage_unmatched(const struct run *run, const char *pattern);
/** A rule's counters over all processes. @return Whether any process has taken up the rule. */
bool coverage_rule_counters(const struct run *run, uint32_t id, struct tcgd_rule_counters *counters);
