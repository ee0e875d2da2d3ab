/* A hit: a stop while it is being put together, before the debugger has it. */
#ifndef TCGD_PROBE_HIT_H
#define TCGD_PROBE_HIT_H

#include "runtime/probe/journal.h"
#include "runtime/probe/reference.h"

/** An observation on its way through the rules. */
struct sighting {
	const struct event *event;
	struct probe *probe;
	struct tcgd_view view;
	bool readable; /* the host has all its values, in `view` */
	struct tcgd_observation observation;
	struct pairing pairing;
	uint64_t fired, provisional; /* masks of rules */
	uint64_t nonfinite;          /* those that its NaN or Inf would fire */
	bool excused;                /* it came into the call with those */
	enum tcgd_pause pause;
};

/** The elements of a sighting that one rule judges. */
struct part {
	struct tcgd_window window;
	struct tcgd_view view;
};

/** What is known of the culprit's inputs. The worst of them counts. */
enum input_state {
	INPUTS_NONE,
	INPUTS_GOOD,
	INPUTS_UNCHECKED,
	INPUTS_BAD
};

struct hit {
	json_t *stop;
	struct tcgd_observation observation;
	struct tcgd_rule rule; /* that gives the reason */
	int kind;              /* of that rule, or TCGD_RULE_KIND_COUNT for a pause */
	uint32_t rule_ids[TCGD_MAX_RULES];
	int rule_count;
	int64_t step;
	uint64_t turn;

	int role, call;
	int culprit;
	enum input_state inputs;
	const void *data; /* of the tensor itself, to tell an input that it has overwritten */

	char *evidence;
	size_t evidence_size, evidence_limit;
	bool evidence_lost; /* or some key of `stop` */

	bool halts, provisional;
	bool passing;     /* the program goes on, and the same rule may halt it yet */
	bool untraced;    /* the autograd graph does not tell whose code lies behind the gradient */
	bool late;        /* the program has gone on since */
	bool all_checked; /* every earlier tensor of the step was held to the same rule */
	bool concluded;   /* the culprit is in the stop */
	bool published;
};

/* slices.c */

/** @return False if the rule's slice does not fit the tensor. */
bool tcgd_part_select(const struct tcgd_rule *rule, const struct tcgd_view *view, struct part *part);
/** Digest a rule's slice. @return What the rule has now seen of this probe, or NULL if the slice does not fit. */
const struct sliced *tcgd_slice_observe(struct runtime *runtime, const struct sighting *sighting,
					const struct tcgd_rule *rule, const struct tcgd_sample *whole);
struct sliced *tcgd_slice_find(const struct probe *probe, uint32_t rule_id);

/* expect.c */

void tcgd_expectation_load(struct runtime *runtime, int rule);
void tcgd_expectation_free(struct expectation *expectation);
/**
 * Hold a sighting against a rule's expected values.
 * @param[out] pairing Its `values` are the expectation's, so it must not be cleared.
 * @return Whether it fails.
 */
bool tcgd_expectation_judge(struct runtime *runtime, int rule, const struct sighting *sighting,
			    struct pairing *pairing);

/* origin.c */

/** The operation that first made the bad values under a key, or NULL. The caller releases it. */
json_t *tcgd_origin_describe(struct maker *makers, int key, bool only_bad);

/* overflow.c */

/** Follow the -Inf that a sighting has been allowed. */
void tcgd_overflow_note(struct runtime *runtime, const struct sighting *sighting, const struct tcgd_sample *sample);
/** If the culprit was handed an overflow, blame the maker of that. */
void tcgd_overflow_blame(const struct runtime *runtime, struct hit *hit);

/* inquiry.c */

/** In the child that runs a culprit again, the hit that it is about; otherwise NULL. */
const struct hit *tcgd_inquiry_hit(void);
/** Wait for that child, and give what it found. */
json_t *tcgd_inquiry_await(const struct runtime *runtime, pid_t child, int fd, const char *obstacle);

/* checks.c */

/** Keep the first failure of a check. */
void tcgd_check_note_failure(struct runtime *runtime, const struct hit *hit);

/* hit.c */

/** Each opens a hit on this thread. @return False if it could not. */
bool tcgd_hit_open(struct runtime *runtime, struct sighting *sighting);
bool tcgd_hit_open_missing(struct runtime *runtime, const char *name, const struct pairing *pairing, uint64_t rules);
bool tcgd_hit_open_hazard(struct runtime *runtime, const char *name, uint64_t rules);
/** Open one at an observation that has been judged before. @return NULL if it could not. */
struct hit *tcgd_hit_open_past(struct runtime *runtime, const struct probe *probe, const struct tcgd_sample *sample,
			       uint64_t rules);
/** This thread's open hit, or NULL. */
struct hit *tcgd_hit_current(void);
struct hit *tcgd_hit_take(void);
void tcgd_hit_reopen(struct hit *hit);
void tcgd_hit_free(struct hit *hit);
/** A stop is made of hundreds of small allocations. If errno says that one has failed, mark the open hit. */
void tcgd_hit_note_losses(void);

/* evidence.c */

/**
 * Copy a tensor, or as much around element `focus` as `share` of the room that is left allows.
 * @param held What a device has sent of its values, or NULL to read them through `view`.
 */
void tcgd_evidence_add(struct hit *hit, const char *name, enum tcgd_evidence_kind kind, const struct tcgd_view *view,
		       const struct tcgd_held *held, const struct tcgd_summary *summary, int64_t focus, double share);
/** Which indices of the first dimension hold bad elements, or NULL if that says nothing. */
json_t *tcgd_evidence_rows(const struct tcgd_view *view, enum tcgd_leniency leniency);

/* culprit.c */

int tcgd_culprit_of(const struct runtime *runtime, const struct probe *probe, int caller);
/** The culprit for a probe that only the reference has. */
int tcgd_culprit_of_missing(const struct runtime *runtime, const char *name);
/** Weigh one of the culprit's inputs. `summary` is null if it cannot be scanned. */
void tcgd_culprit_weigh_input(struct hit *hit, const struct probe *probe, const struct tcgd_view *view,
			      const struct tcgd_summary *summary);
/** Weigh them by their probes alone. */
void tcgd_culprit_weigh_probes(const struct runtime *runtime, struct hit *hit);
/** Weigh a parameter, buffer or attribute that the culprit has read. */
void tcgd_culprit_weigh_member(struct hit *hit, const char *name, const struct tcgd_view *view,
			       const struct tcgd_summary *summary);
/** Weigh the state with which an optimizer began to update that parameter. */
void tcgd_culprit_weigh_state(const struct runtime *runtime, struct hit *hit, const struct probe *updated);
/** Write the conclusion into the stop. */
void tcgd_culprit_conclude(const struct runtime *runtime, struct hit *hit);

#endif
