/* A run at a glance: its points, its last state, and how its memory rose and fell on the way there. */
#include "repl/analysis/memory/parts.h"

#define CURVE_POINTS 1000

/** Bytes on one device, as its events go by. */
struct level {
	int64_t requested, reserved;
	size_t events;
};

static void apply(struct level *level, const struct memory_event *event, int direction)
{
	enum memory_action action = event->kind->action;
	int64_t size = event->size * direction;
	level->requested += action == ACTION_ALLOC ? size : action == ACTION_FREE_COMPLETED ? -size : 0;
	level->reserved += action == ACTION_SEGMENT_ALLOC || action == ACTION_SEGMENT_MAP    ? size
			   : action == ACTION_SEGMENT_FREE || action == ACTION_SEGMENT_UNMAP ? -size
											     : 0;
	level->events += direction;
}

static json_t *level_json(struct level level)
{
	return json_pack("[III]", (json_int_t)level.events, (json_int_t)level.requested, (json_int_t)level.reserved);
}

/** The curve of a long history keeps the highest point of each stretch. */
static json_t *history_json(const struct memory_point *point, const struct memory_window *history)
{
	struct memory_key key = device_key(history->device);
	struct memory_metrics end = total_of(point, &key);
	struct level level = { end.of[METRIC_REQUESTED], end.of[METRIC_RESERVED], history->count };
	for (size_t i = 0; i < history->count; i++)
		apply(&level, &history->events[i], -1);
	struct level peak = level, highest = { .requested = INT64_MIN };
	json_t *curve = json_pack("[o]", level_json(level));
	for (size_t i = 0, stretch = history->count / CURVE_POINTS + 1; i < history->count; i++) {
		apply(&level, &history->events[i], 1);
		if (level.requested > peak.requested)
			peak = (struct level){ level.requested, peak.reserved, level.events };
		peak.reserved = level.reserved > peak.reserved ? level.reserved : peak.reserved;
		highest = level.requested > highest.requested ? level : highest;
		if (level.events % stretch == 0 || level.events == history->count) {
			json_array_append_new(curve, level_json(highest));
			highest.requested = INT64_MIN;
		}
	}
	return merged(json_pack("{sI sI sI sI sI so}", "device", (json_int_t)history->device, "events",
				(json_int_t)history->count, "peak_requested_bytes", (json_int_t)peak.requested,
				"peak_reserved_bytes", (json_int_t)peak.reserved, "peak_event", (json_int_t)peak.events,
				"curve", curve),
		      origin_json(peak.events ? history->events[peak.events - 1].stack : NULL));
}

static struct tcgd_error *add_last_point(json_t *report, struct memory_point *point)
{
	json_t *pools;
	struct tcgd_error *error = memory_pools(point, &pools);
	if (error)
		return error;
	merged(merged(report, pools), json_pack("{s[]}", "history"));
	add_holders(report, point->state, MEMORY_ANY);
	for (int64_t device = 0, last = memory_last_device(point); !error && device <= last; device++) {
		struct memory_window history;
		if (!(error = memory_history(point, device, &history)) && history.count)
			put_item(report, "history", history_json(point, &history));
	}
	return error;
}

static json_t *point_row(const struct memory_point *point)
{
	AUTO_KEYS(pools);
	keys_gather(&pools, point, LEVEL_POOL);
	enum window_status status = point->window_count ? WINDOW_COMPLETE : WINDOW_DISABLED;
	for (size_t i = 0; i < point->window_count; i++)
		status = point->windows[i].status > status ? point->windows[i].status : status;
	return merged(point_json(point), json_pack("{sI so ss?}", "pool_count", (json_int_t)pools.count, "state",
						   metrics_json(total_of(point, &memory_scopes->key)), "history",
						   point->index ? window_status_names[status] : NULL));
}

json_t *memory_list_points(const struct memory_run *run, const struct memory_options *options)
{
	json_t *made = merged(report_start("summary", options), json_pack("{sO s[]}", "run", run->header, "points"));
	for (size_t i = 0; i < run->point_count; i++) {
		put_item(made, "points", point_row(run->points[i]));
		warn_as(made, "", run->points[i]->entry);
	}
	return made;
}

struct tcgd_error *memory_summary(struct memory_run *run, const struct memory_options *options, json_t **report)
{
	json_t *made = memory_list_points(run, options);
	return conclude(run->point_count ? add_last_point(made, run->points[run->point_count - 1]) : NULL, made,
			report);
}
