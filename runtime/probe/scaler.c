/* Loss scalers overflow gradients on purpose. The first overflow of each round waits for the scaler's decision. */
#include "runtime/probe/graphs.h"

#define MAX_SKIPS_IN_A_ROW 20

bool tcgd_scaler_excuses(const struct runtime *runtime)
{
	return runtime->scaler.open && !runtime->scaler.inexcusable;
}

static int64_t submit(struct runtime *runtime, enum event_kind kind, const struct tcgd_hook_tensor *tensor)
{
	struct event event = { .kind = kind, .flags = TCGD_HOOK_RETRY, .gap = TCGD_GAP_DTYPE };
	if (tensor)
		tcgd_event_locate(&event, tensor);
	return tcgd_journal_submit(runtime, &event);
}

int64_t tcgd_hook_scaler_open(const struct tcgd_hook_tensor *loss)
{
	LOCK_RUNTIME(runtime);
	const struct graph *graph = tcgd_graph_current(runtime);
	runtime->scaler.armed |= !graph || !(graph->flags & TCGD_GRAPH_BARE);
	return submit(runtime, EVENT_LOSS, loss);
}

bool tcgd_hook_scaler_is_open(void)
{
	LOCK_RUNTIME(runtime);
	return runtime->scaler.armed;
}

int64_t tcgd_hook_scaler_flag(const struct tcgd_hook_tensor *found_inf)
{
	LOCK_RUNTIME(runtime);
	return runtime->journal.first || runtime->scaler.overflow || runtime->graphs.open
		       ? submit(runtime, EVENT_FOUND_INF, found_inf)
		       : TCGD_NOTHING;
}

int64_t tcgd_hook_scaler_decide(void)
{
	LOCK_RUNTIME(runtime);
	runtime->scaler.armed = false;
	return submit(runtime, EVENT_DECISION, NULL);
}

static bool decide(struct runtime *runtime)
{
	struct hit *overflow = runtime->scaler.overflow;
	bool skipped = overflow && runtime->scaler.skipped;
	int skips = skipped ? runtime->scaler.skips_in_a_row + 1 : 0;
	runtime->scaler =
		(struct scaler){ .armed = runtime->scaler.armed, .skips_in_a_row = skips % MAX_SKIPS_IN_A_ROW };
	if (!overflow)
		return false;
	runtime->board.header->skipped_updates += skipped;
	if (skipped && skips < MAX_SKIPS_IN_A_ROW) {
		tcgd_hit_free(overflow);
		return false;
	}
	json_object_set_new(overflow->stop, "skipped_updates", json_integer(skips));
	json_object_del(overflow->stop, "replayable");
	tcgd_hit_reopen(overflow);
	return true;
}

bool tcgd_scaler_judge(struct runtime *runtime, const struct event *event, const struct tcgd_summary *summary)
{
	struct scaler *scaler = &runtime->scaler;
	if (event->kind == EVENT_LOSS) {
		scaler->open = true;
		/* No smaller scale mends a loss that is not finite to begin with. */
		scaler->inexcusable |= tcgd_judge_nonfinite(summary, TCGD_ALLOW_NOTHING) == TCGD_HIT;
	} else if (event->kind == EVENT_FOUND_INF) {
		/* A flag that could not be read must not make a stop of an ordinary overflow. */
		scaler->skipped |= !summary->parts || summary->zeros < summary->numel;
	}
	return event->kind == EVENT_DECISION && decide(runtime);
}
