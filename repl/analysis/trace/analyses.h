/* The analyses of traces. Each fills in the study's answer; docs/traces.md defines what they compute. */
#pragma once

#include "repl/analysis/trace/study.h"

/* Of one rank at a time, for study_each_rank(). */
rank_analysis analyse_annotations, analyse_bandwidth, analyse_collectives, analyse_counters, analyse_critical_path,
	analyse_events, analyse_graphs, analyse_idle, analyse_kernels, analyse_launches, analyse_memory,
	analyse_overlap, analyse_queue, analyse_sequences, analyse_stacks, analyse_temporal, analyse_validity;

/* Of the ranks together. */
void analyse_summary(struct study *study);
void analyse_stragglers(struct study *study);
/** The answer is put in `reference`. */
void analyse_diff(struct study *reference, struct study *candidate);

/** An answer of analyse_events() whose one row has every argument that a row of the real one will have. */
json_t *events_specimen(struct study *study);
/** Time on the host by name, of operators and calls alone. */
void list_operators(struct study *study, const struct trace *trace, json_t *table);
/** The length of its stream's queue just after each call and each start of work, or NONE. The caller frees it. */
int32_t *queue_lengths(struct study *study, const struct trace *trace);
