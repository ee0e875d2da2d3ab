/* One tensor on its way through the rules: its digest, its counterpart in the reference, and what has fired. */
#ifndef TCGD_PROBE_STOP_SCAN_H
#define TCGD_PROBE_STOP_SCAN_H

#include "runtime/bundle/divergence.h"
#include "runtime/probe/device/event.h"

enum tcgd_lookup {
	TCGD_LOOKUP_FOUND,
	TCGD_LOOKUP_ABSENT,   /* the recorded run had no such observation in that step */
	TCGD_LOOKUP_EXCLUDED, /* the recording leaves this probe out */
	TCGD_LOOKUP_BEFORE,   /* the recording starts after that step */
	TCGD_LOOKUP_AFTER,    /* it ends too soon to tell */
	TCGD_LOOKUP_FAR,      /* the order differs by more than can be held in memory */
	TCGD_LOOKUP_UNPAIRED  /* none of its passes has had these inputs */
};

/** An observation's counterpart. Release it with tcgd_pairing_clear(). */
struct pairing {
	enum tcgd_lookup lookup;
	struct tcgd_observation recorded; /* if found */
	struct tcgd_limits limits;
	bool judged;
	struct tcgd_difference difference;
	void *values; /* the recorded elements, if they were needed */
};

static inline void tcgd_pairing_clear(struct pairing *pairing)
{
	free(pairing->values);
}

struct scan {
	const struct event *event;
	struct probe *probe;
	struct tcgd_view view;
	bool readable; /* the host has all its values, in `view` */
	struct tcgd_observation observation;
	struct pairing pairing;
	uint64_t fired;       /* the rules that stop here */
	uint64_t provisional; /* those that do unless something later excuses it */
	uint64_t nonfinite;   /* those that its NaN or Inf would fire */
	bool excused;         /* it came into the call with those */
	enum tcgd_pause pause;
};

#endif
