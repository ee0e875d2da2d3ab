#include "repl/target/run.h"

#include <string.h>

#include "runtime/base/text.h"

/* A watchpoint that is continued through for hours must not fill the debugger's memory. */
#define MAX_STOPS 1000
#define STOPS_WITH_VALUES 4

void run_clear(struct run *run)
{
	free(run->path);
	for (size_t i = 0; i < run->target_count; i++) {
		tcgd_board_close(&run->targets[i]->board);
		snapshot_clear(&run->targets[i]->snapshot);
		stored_points_clear(&run->targets[i]->memory);
		free(run->targets[i]);
	}
	for (size_t i = 0; i < run->stop_count; i++)
		stop_free(run->stops[i]);
	claims_renew(&run->claims, NULL);
	free(run->targets);
	free(run->stops);
	json_decref(run->failures);
	json_decref(run->outsider);
	json_decref(run->remote_stops);
	json_decref(run->stored);
	*run = (struct run){ 0 };
}

void run_note_failure(struct run *run, struct tcgd_error *error)
{
	if (!error)
		return;
	if (!run->failures)
		run->failures = json_array();
	json_array_append_new(run->failures, tcgd_json_text(tcgd_error_message(error)));
	tcgd_error_free(error);
}

struct target *run_add_target(struct run *run, const char *part)
{
	struct target **slot = tcgd_array_extend(&run->targets, run->target_count, sizeof(struct target *));
	if (!slot || !(*slot = calloc(1, sizeof(**slot))))
		return NULL;
	run->target_count++;
	tcgd_text_copy((*slot)->part, sizeof((*slot)->part), part);
	return *slot;
}

const struct target *run_find_part(const struct run *run, const char *part)
{
	for (size_t i = 0; i < run->target_count; i++)
		if (strcmp(run->targets[i]->part, part) == 0)
			return run->targets[i];
	return NULL;
}

/** Of the stops that are over, forget pauses, those beyond the limit, and the values of all but the first few. */
static void make_room(struct run *run)
{
	size_t kept = 0;
	for (size_t i = 0; i < run->stop_count; i++) {
		struct stop *stop = run->stops[i];
		bool done =
			(stop->reported || stop_is_pause(stop)) && stop->target->held != stop && stop != run->current;
		if (done && (stop_is_pause(stop) || kept + 1 >= MAX_STOPS)) {
			stop->target->latest = stop->target->latest == stop ? NULL : stop->target->latest;
			stop_free(stop);
			continue;
		}
		if (done && kept >= STOPS_WITH_VALUES)
			stop_drop_values(stop);
		run->stops[kept++] = stop;
	}
	run->stop_count = kept;
}

void run_count_stop(struct run *run, json_t *stop)
{
	++*(is_exception(stop) ? &run->exceptions : &run->stops_seen);
	json_object_set_new(stop, "number", json_integer((json_int_t)run->stops_seen + (json_int_t)run->exceptions));
}

struct tcgd_error *run_add_stop(struct run *run, struct target *target, struct stop *stop)
{
	/* Another process's stop does not take the place of the one at which the user is. */
	bool aside = stop_is_pause(stop) && run->chosen && run->chosen != target;
	if (run->current && !aside && (run->current->target == target || !stop_is_present(run->current)))
		run->current = NULL;
	make_room(run);
	struct stop **stops = reallocarray(run->stops, run->stop_count + 1, sizeof(struct stop *));
	if (!stops) {
		stop_free(stop);
		return tcgd_error_memory();
	}
	run->stops = stops;
	stops[run->stop_count++] = stop;
	run->current = run->current || aside ? run->current : stop;
	stop->target = target;
	target->latest = stop;
	if (!stop_is_pause(stop) && !json_object_get(stop->json, "number"))
		run_count_stop(run, stop->json);
	return NULL;
}

bool stop_is_present(const struct stop *stop)
{
	if (json_object_get(stop->json, "past"))
		return !tcgd_json_get_bool(stop->json, "past");
	return tcgd_json_get_bool(stop->json, "halts") && stop == stop->target->latest &&
	       target_is_waiting(stop->target);
}

void run_refresh(struct run *run)
{
	for (size_t i = 0; i < run->target_count; i++)
		target_refresh(run, run->targets[i]);
}

struct target *run_focus(const struct run *run)
{
	if (run->current)
		return run->current->target;
	if (run->chosen)
		return run->chosen;
	for (size_t i = 0; i < run->target_count; i++)
		if (run->targets[i]->snapshot.observations)
			return run->targets[i];
	return run->target_count ? run->targets[0] : NULL;
}
