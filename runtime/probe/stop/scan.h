/* One tensor on its way through the rules: its digest, its counterpart in the reference, and what has fired. */
#pragma once

#include "runtime/compare/matcher.h"
#include "runtime/probe/device/event.h"

/** A batch of so many rows, or 0 if there is none, and the first of them that is padding. */
struct padding {
	int64_t rows, from;
};

struct scan {
	const struct event *event;
	struct probe *probe;
	struct tcgd_view view;
	bool readable; /* the host has all its values, in `view` */
	struct tcgd_observation observation;
	struct tcgd_pairing pairing;
	uint64_t fired;         /* the rules that stop here */
	uint64_t provisional;   /* those that do unless something later excuses it */
	uint64_t nonfinite;     /* those that its NaN or Inf would fire */
	bool excused;           /* it came into the call with those */
	bool is_padded;         /* it has them only in its padding */
	struct padding padding; /* of its own batch, or else of one in the same call */
	enum tcgd_pause pause;
};
