/* Halting a job's other ranks once one has stopped. */
#include "repl/commands/ranks/ranks.h"
#include "repl/target/system.h"

#define NAP_MILLISECONDS 2
#define LONGEST_SECONDS 60

/** Seconds for which a rank may reach no probe: while it sleeps, as in a collective, and at all. */
static const struct patience {
	double asleep, busy;
} when_behind = { 3, 10 }, when_level = { 0.5, 2 };

/** Whether a rank has yet to make the observation before the stop's. */
static bool is_behind(const struct tcgd_board_header *header, const json_t *stop)
{
	int64_t step = tcgd_json_get_int(stop, "step"), order = tcgd_json_get_int(stop, "order");
	if (header->observations && header->observed_step >= step)
		return header->observed_step == step && header->order < order - 1;
	return header->step < step || order > 1;
}

static bool is_free(const struct target *target)
{
	return !target->held && !target->looking && target_is_alive(target) && target->board.header->world.size > 1;
}

static void ask_to_pause(struct target *target)
{
	if (!target->activity.asked)
		tcgd_board_request_pause(&target->board, TCGD_PAUSE_NEXT_PROBE);
	target->activity.asked = true;
}

static bool may_answer(struct target *target, const struct patience *patience)
{
	const struct tcgd_board_header *header = target->board.header;
	struct activity *activity = &target->activity;
	struct process_facts facts;
	double now = tcgd_now();
	if (activity->moved <= 0 || activity->observations != header->observations)
		activity->moved = activity->ran = now;
	else if (system_process_facts(header->pid, &facts) && (facts.state == 'R' || facts.state == 'D'))
		activity->ran = now;
	activity->observations = header->observations;
	return now - activity->ran < patience->asleep && now - activity->moved < patience->busy;
}

/** Whether some of this launcher's ranks may be about to make their first observation. */
static bool are_more_to_come(const struct run *run, const json_t *stop)
{
	struct tcgd_world world = run_world(run);
	return run->target_count < (size_t)(world.local_size > 0 ? world.local_size : world.size) &&
	       tcgd_json_get_int(stop, "step") == 0;
}

/** Stops are numbered as they come, but the earliest is shown first. */
static void number_first(const struct run *run, struct stop *first)
{
	for (size_t i = 0; first && !first->reported && !stop_is_pause(first) && i < run->stop_count; i++) {
		json_t *other = run->stops[i]->json;
		int64_t own = tcgd_json_get_int(first->json, "number"), theirs = tcgd_json_get_int(other, "number");
		if (!run->stops[i]->reported && theirs > 0 && theirs < own) {
			json_object_set_new(first->json, "number", json_integer(theirs));
			json_object_set_new(other, "number", json_integer(own));
		}
	}
}

void session_gather(struct session *session, const json_t *stop)
{
	struct run *run = &session->run;
	if (!run_world(run).size || session->looking)
		return;
	json_auto_t *goal = json_incref((json_t *)stop);
	/* `next`, `step` and `interrupt` have asked every rank already. */
	bool asked = tcgd_json_is(goal, "reason", "pause");
	for (size_t i = 0; i < run->target_count; i++)
		run->targets[i]->activity = (struct activity){ .asked = asked };
	double start = tcgd_now();
	for (bool waits = true; waits && tcgd_now() < start + LONGEST_SECONDS && !session_is_interrupted(session);) {
		waits = !asked && are_more_to_come(run, goal) && tcgd_now() < start + when_behind.asleep;
		for (size_t i = 0; i < run->target_count; i++) {
			struct target *target = run->targets[i];
			if (!is_free(target))
				continue;
			bool behind = !asked && is_behind(target->board.header, goal);
			if (!behind)
				ask_to_pause(target);
			waits |= may_answer(target, behind ? &when_behind : &when_level);
		}
		session_poll(session, waits ? NAP_MILLISECONDS : 0);
	}
	for (size_t i = 0; i < run->target_count; i++)
		if (is_free(run->targets[i]))
			ask_to_pause(run->targets[i]);
	number_first(run, run_first_held(run));
}
