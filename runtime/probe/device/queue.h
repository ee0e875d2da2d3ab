/*
 * The queue of events that wait to be judged.
 *
 * A device works behind the host, so its digests come late. Events are judged in the order in which the host made them,
 * whatever their streams; while any is waiting, those of the host's own tensors and of steps queue behind it.
 */
#pragma once

#include "runtime/probe/device/event.h"

extern const struct feature tcgd_queue_feature;

/** Queue a copy of an event, which takes over its job and values. @return Its serial number, or 0. */
int64_t tcgd_queue_add(struct runtime *runtime, struct event *event);
/** The first event if it is ready to be judged, or NULL. The caller releases and frees it. */
struct event *tcgd_queue_take(struct runtime *runtime);
/** The event of that serial number if it is still waiting, or NULL. */
struct event *tcgd_queue_find(int64_t serial);
bool tcgd_queue_is_empty(void);
bool tcgd_queue_has_capture(void);
/** Whether a backward pass or an update is among the events that wait. */
bool tcgd_queue_has_training(void);
/** A number that no other event has. */
int64_t tcgd_queue_next_number(void);
/** Say whether a hit is held back, which like a waiting tensor would go unjudged if the process ended now. */
void tcgd_queue_note_held(struct runtime *runtime, bool held);

/* These take the lock themselves. */

/** The number of the first event that is still waiting, or one more than the last. */
int64_t tcgd_hook_oldest(void);
int64_t tcgd_hook_newest(void);
/** If NaN or +Inf has been found behind events that wait for another stream, which may hang, give those up. */
void tcgd_hook_pass_over(void);
/** Wait a little for the first, which is then no longer held. @return False once it has taken so many seconds. */
bool tcgd_queue_await(int patience);
