/*
 * A hit: a stop while it is being put together, before the debugger has it.
 *
 * A hook that returns true has opened one on the calling thread. That thread must add what it knows, such as evidence,
 * and call tcgd_hook_commit(). Only then is the hit turned into JSON, by stop/json.c.
 */
#pragma once

#include "runtime/compare/blame.h"
#include "runtime/probe/stop/scan.h"

/**
 * What became of a tensor. A positive answer means that it will be judged later: that is its event's number times
 * TCGD_EVENT_UNIT, plus flags. The hooks keep the event's call and stack for as long as they are needed.
 */
enum tcgd_outcome {
	TCGD_NOTHING = 0,
	TCGD_HIT_OPEN = -1,
	TCGD_HIT_COMPLETE = -2,   /* open too, and to be committed with an empty context */
	TCGD_WAIT_AND_RETRY = -3, /* judge all that is waiting or make room on its device, and show it again */
	TCGD_EVENT_URGENT = 1,    /* judge it before the program goes on */
	TCGD_EVENT_CAPTURED = 2,  /* it is part of the graph that tcgd_hook_capturing() gives */
	TCGD_EVENT_UNIT = 4
};

enum tcgd_evidence_kind {
	TCGD_EVIDENCE_VALUE,
	TCGD_EVIDENCE_REFERENCE,
	TCGD_EVIDENCE_INPUT,
	TCGD_EVIDENCE_PARAMETER,
	TCGD_EVIDENCE_BUFFER,
	TCGD_EVIDENCE_ATTRIBUTE,
	TCGD_EVIDENCE_RNG,
	TCGD_EVIDENCE_REQUESTED, /* by the debugger, at the stop */
	TCGD_EVIDENCE_OPERAND,   /* of the operation that `why` has named */
	TCGD_EVIDENCE_KIND_COUNT
};

#define SUSPECT_COUNT 3
#define ROWS_LISTED 8

/** A tensor that explains a stop. `count` of its elements, from number `start` on, are at `offset` in the evidence. */
struct kept_tensor {
	char *name;
	enum tcgd_evidence_kind kind;
	struct tcgd_view view; /* its data may not be read */
	struct tcgd_summary summary;
	int64_t start, count, focus;
	size_t offset;
	bool overwritten; /* an input that is also the output */
	bool later;       /* it was read after the program had gone on */
};

/** Which indices of the first dimension hold bad elements. */
struct bad_rows {
	int64_t count; /* or -1 if that says nothing */
	int64_t first[ROWS_LISTED];
};

/** What the tensor was compared with. */
struct counterpart {
	enum {
		COUNTERPART_NONE,
		COUNTERPART_EXPECTED, /* by `check --expect` */
		COUNTERPART_RECORDED,
		COUNTERPART_MISSING /* recorded, and this run lacks the tensor */
	} kind;
	struct tcgd_pairing pairing; /* without its values */
	int64_t step;                /* in the reference */
	bool held;                   /* the stop was put off until later tensors had confirmed it */
	char *probe;                 /* its name there, if that is another */
	char *skipped;               /* an earlier probe that only the reference has, or null */
	json_t *changed_settings, *changed_libraries;
	json_t *given;   /* what the runs were given that differs */
	bool is_resumed; /* the run has just begun, from a later step of the reference */
	bool has_value;
	struct tcgd_value value; /* at the first bad element */
};

struct hit {
	struct tcgd_rule rule; /* that gives the reason */
	int kind;              /* of that rule, or TCGD_RULE_KIND_COUNT for a pause */
	char *rule_text;
	uint32_t rule_ids[TCGD_MAX_RULES];
	int rule_count;

	int rank, device; /* the device is -1 for the host */
	int64_t step, order;
	uint64_t turn;
	uint32_t graph; /* or 0 */
	double clock;

	char *probe;                         /* null if the hit is at none */
	struct tcgd_observation observation; /* its dtype is -1 if the hit is at no tensor */
	const void *data;                    /* of the tensor itself, to tell an input that it has overwritten */
	bool has_digest, has_value, has_address;
	int64_t first_index, bad_count; /* or -1 */
	struct tcgd_value value;        /* at the first */
	struct bad_rows rows;
	struct padding padding; /* to which NaN had kept until here, under --padding */
	/* Samples without a sequence number are absent. */
	struct tcgd_sample slice, previous, suspects[SUSPECT_COUNT];
	bool has_suspects;
	struct counterpart counterpart;
	struct tcgd_blame blame;
	char *remote_culprit; /* the path of one that is a module of another rank, or null */
	int *others; /* the sites that may be to blame instead; null unless the autograd graph has been searched */
	size_t other_count;
	char *source;                /* the parameter, buffer or state that brought the bad value in, or null */
	struct tcgd_sample overflow; /* the -Inf that the NaN came of, if it has a sequence number */
	bool recomputation;          /* only one of the two runs recomputes, so their calls do not line up */
	bool compiled, certain;      /* as blame.h has them, once the hit is concluded */
	int skipped_updates;         /* by a loss scaler before the overflow became a stop, or -1 */

	struct kept_tensor *tensors;
	size_t tensor_count;
	char *evidence;
	size_t evidence_size, evidence_limit;
	/* What is only shown. Nothing reads these back. */
	json_t *origin, *details;

	bool halts;
	bool provisional; /* something later may yet excuse it */
	bool passing;     /* the program goes on, and the same rule may halt it yet */
	bool late;        /* the program has gone on since */
	bool synchronous; /* but only as far as to wait for it */
	bool later;       /* tensors that are read from now on may have changed since */
	bool assembled;   /* its tensor is put together from the pieces of ranks or micro-batches */
	bool replayable;  /* the culprit can be run again */
	bool deliberate;  /* no operation computed the NaN of this input */
	bool computed;    /* one did, so that it is not what new memory held */
	bool concluded;   /* it has its context and its blame */
	bool published;
	unsigned failed_allocations; /* the thread's count at its opening, and once it is concluded those since */
};

/**
 * Open a hit on this thread. @return NULL if out of memory, which has been reported, or if the thread is muted.
 * @param name, observation Null if it is at no probe, or at no tensor.
 */
struct hit *tcgd_hit_open(struct runtime *runtime, const char *name, const struct tcgd_observation *observation,
			  uint64_t rules);
/** The index of the rule that gives the reason, or -1. */
int tcgd_leading_rule(const struct runtime *runtime, uint64_t rules);
/** This thread's open hit, or NULL. */
struct hit *tcgd_hit_current(void);
struct hit *tcgd_hit_take(void);
void tcgd_hit_reopen(struct hit *hit);
void tcgd_hit_free(struct hit *hit);
/** Add a key of a feature's own to the stop. It takes over the value. */
void tcgd_hit_detail(struct hit *hit, const char *key, json_t *value);
/** Whether the open hit was put off, so that it has its context and evidence already. */
bool tcgd_hook_is_complete(void);
/** While a thread runs the user's Python at a stop, it observes and judges nothing, so that its hit stays open. */
void tcgd_hook_mute(bool muted);
bool tcgd_is_muted(void);
