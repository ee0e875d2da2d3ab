/*
 * Loss scalers overflow gradients on purpose. The first overflow of each round waits for the scaler's decision, and is
 * excused if the update is skipped, for as long as a lower scale may cure it.
 *
 * PyTorch's scalers say what they do. Any other shows in the factor on the loss: it has skipped an update when the next
 * factor is lower, and has not when a weight turns bad.
 */
#pragma once

#include "runtime/probe/stop/hit.h"

extern const struct feature tcgd_scaler_feature;

/* As the program runs. A device can hold judging back behind that. */

/** Note that a scaler has been given a loss, or has decided. */
void tcgd_scaler_arm(bool armed);
bool tcgd_scaler_is_armed(void);
/** Note that the program has float16 activations. */
void tcgd_scaler_note_half(void);
bool tcgd_hook_scaler_is_open(void);
/** Whether the next backward pass may be a scaled one: a scaler is open, or there has been a float16 activation. */
bool tcgd_hook_scaler_is_possible(void);

/* As events are judged. */

/** Whether an overflow may yet be excused. */
bool tcgd_scaler_excuses(void);
/** Whether what is open is a scaler that shows only in its factor. */
bool tcgd_scaler_is_by_hand(void);
/** Take over the hit at an overflow, until the scaler has decided. Only the first is kept. */
void tcgd_scaler_hold(struct hit *hit);
bool tcgd_scaler_holds(void);

/* Each of these returns whether the overflow is now the open hit. */

bool tcgd_scaler_judge(struct runtime *runtime, const struct event *event, const struct tcgd_summary *summary);
/** An overflow has reached a weight. */
bool tcgd_scaler_give_up(void);
bool tcgd_scaler_finish(struct runtime *runtime);
