/* The facts that blame needs, from the probes of this process and the tensors at a stop. */
#pragma once

#include "runtime/probe/stop/hit.h"

struct tcgd_tree tcgd_culprit_tree(const struct runtime *runtime);
/** Set the culprit and the role for an event's tensor. */
void tcgd_culprit_find(const struct runtime *runtime, const struct event *event, struct tcgd_blame *blame);
/** On a device, other modules' terms of a parameter's gradient are events that come before the sum. */
void tcgd_culprit_note_term(const struct event *term);
/** Blame the module whose term has spoiled this gradient, if that is not its owner. */
void tcgd_culprit_weigh_terms(struct hit *hit, const struct event *sum);
/** Weigh one of the culprit's inputs. `summary` is null if it cannot be scanned, and `part` unless the slice carries
 * over. */
void tcgd_culprit_weigh_input(struct hit *hit, const struct probe *probe, const struct tcgd_view *view,
			      const struct tcgd_summary *summary, const struct tcgd_summary *part);
/** Weigh them by their probes alone. */
void tcgd_culprit_weigh_probes(const struct runtime *runtime, struct hit *hit);
/** Weigh a parameter, buffer or attribute that the culprit has read. */
void tcgd_culprit_weigh_member(struct hit *hit, const char *name, const struct tcgd_view *view,
			       const struct tcgd_summary *summary);
/** Weigh the state with which an optimizer began to update that parameter. */
void tcgd_culprit_weigh_state(const struct runtime *runtime, struct hit *hit, const struct probe *updated);
void tcgd_culprit_conclude(const struct runtime *runtime, struct hit *hit);

/** The site that is to blame for the open hit, as far as the probes can tell. */
int tcgd_hook_culprit(void);
/**
 * Replace the culprit of a gradient by the sites whose code lies between it and the last good gradients.
 * TCGD_SITE_UNKNOWN alone says that they cannot be told.
 */
void tcgd_hook_candidates(const int *sites, int count);
