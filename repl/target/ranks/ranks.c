#include "repl/target/ranks/ranks.h"

/* A board or a file may say anything. */
#define MAX_RANKS (1 << 20)

struct tcgd_world run_world(const struct run *run)
{
	for (size_t i = run->target_count; i--;) {
		const struct target *target = run->targets[i];
		struct tcgd_world world = target->board.header ? target->board.header->world : target->snapshot.world;
		if (world.size > 1 && world.size <= MAX_RANKS)
			return world;
	}
	return (struct tcgd_world){ 0 };
}

static int rank_of(const struct target *target)
{
	return target->board.header ? target->board.header->rank : target->snapshot.rank;
}

struct target *run_find_rank(const struct run *run, int64_t rank)
{
	struct target *found = NULL;
	for (size_t i = 0; i < run->target_count; i++) {
		struct target *target = run->targets[i];
		if (rank_of(target) == rank && (!found || target->held || (!found->held && !target_is_alive(found))))
			found = target;
	}
	return found;
}

json_t *run_missing_ranks(const struct run *run)
{
	int size = run_world(run).size;
	json_t *missing = json_array();
	TCGD_AUTO_FREE bool *present = calloc((size_t)size + 1, sizeof(bool));
	for (size_t i = 0; present && i < run->target_count; i++) {
		int rank = rank_of(run->targets[i]);
		present[rank >= 0 && rank < size ? rank : size] = true;
	}
	for (int rank = 0; present && rank < size; rank++)
		if (!present[rank])
			json_array_append_new(missing, json_integer(rank));
	return missing;
}

bool run_is_shared(const struct run *run)
{
	struct tcgd_world world = run_world(run);
	json_auto_t *missing = world.local_size < world.size ? run_missing_ranks(run) : NULL;
	return json_array_size(missing);
}

static bool comes_first(const struct run *run, struct stop *a, struct stop *b)
{
	if (stop_is_pause(a) != stop_is_pause(b))
		return stop_is_pause(b);
	if (stop_is_pause(a) && (a->target == run->chosen || b->target == run->chosen))
		return a->target == run->chosen;
	return stop_compare(&a, &b) < 0;
}

struct stop *run_first_held(const struct run *run)
{
	struct stop *first = NULL;
	for (size_t i = 0; i < run->target_count; i++) {
		struct stop *held = run->targets[i]->held;
		if (held && (!first || comes_first(run, held, first)))
			first = held;
	}
	return first;
}

void run_choose_earliest(struct run *run)
{
	struct stop *first = NULL;
	for (size_t i = 0; i < run->stop_count; i++)
		if (!stop_is_pause(run->stops[i]) && (!first || stop_compare(&run->stops[i], &first) < 0))
			first = run->stops[i];
	run->current = first ? first : run->current;
}

bool run_is_halted(const struct run *run)
{
	for (size_t i = 0; i < run->target_count; i++) {
		const struct stop *held = run->targets[i]->held;
		if (held && held->reported && stop_is_present(held))
			return true;
	}
	return false;
}

void run_add_remote_stop(struct run *run, json_t *stop)
{
	if (!run->remote_stops)
		run->remote_stops = json_array();
	json_array_append(run->remote_stops, stop);
}

static bool is_own_drift(const json_t *stop)
{
	return json_object_get(stop, "drift") && !json_object_get(stop, "seen_by");
}

json_t *run_remote_stops(const struct run *run)
{
	json_t *news = json_array();
	bool told = false;
	for (size_t i = 0; i < run->stop_count; i++)
		told |= is_own_drift(run->stops[i]->json);
	FOR_EACH_ITEM(i, stop, run->remote_stops)
		told |= is_own_drift(stop);
	FOR_EACH_ITEM(i, stop, run->remote_stops) {
		bool seen = json_object_get(stop, "seen_by");
		if (seen && told)
			continue;
		if (seen)
			json_object_set_new(
				stop, "number",
				json_integer((json_int_t)run->stops_seen + (json_int_t)run->exceptions + 1));
		json_array_append(news, stop);
		told |= seen;
	}
	return news;
}
