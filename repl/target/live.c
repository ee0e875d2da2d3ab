/* Processes that are alive: configuring them, and taking their stops and log lines. */
#include <stdio.h>
#include <string.h>

#include "repl/target/process.h"
#include "repl/target/ranks/ranks.h"

/** The same process gets the same name in every run, so that it meets its own part of a reference. */
static void name_part(const struct run *run, const struct tcgd_board_header *header, char *part)
{
	int length = snprintf(part, TCGD_PART_NAME_SIZE, "rank-%u", (unsigned)header->rank);
	if (header->worker)
		length += sprintf(part + length, ".%u", (unsigned)header->worker);
	for (unsigned repeat = 1; run_find_part(run, part); repeat++)
		sprintf(part + length, ".0.%u", repeat);
}

struct tcgd_error *run_admit(struct run *run, struct tcgd_board *board, const struct tcgd_config *config,
			     enum tcgd_pause pause)
{
	struct tcgd_board_header *header = board->header;
	char part[TCGD_PART_NAME_SIZE] = { 0 };
	name_part(run, header, part);
	struct target *target = run_add_target(run, part);
	if (!target) {
		tcgd_board_close(board);
		return tcgd_error_memory();
	}
	target->board = *board;
	target->holder = tcgd_board_holder(board, TCGD_LOCK_RUNTIME);
	target->snapshot.rank = header->rank;
	target->ring_read = atomic_load(&header->ring_written);
	target->stops_taken = atomic_load(&header->stop.number);
	target->looking = !config;
	if (!config) {
		target->stops_taken -= atomic_load(&header->stop.waiting) != 0;
		return NULL;
	}
	memcpy(header->control.part, part, sizeof(part));
	atomic_store(&header->control.ring_read, target->ring_read);
	tcgd_board_request_pause(&target->board, pause);
	tcgd_board_write_config(&target->board, config);
	/* A debugger that has just died may have left it at a stop. */
	target_release(target);
	return NULL;
}

static bool is_ours(const struct target *target)
{
	return target->board.header && !target->looking;
}

void run_detach(struct run *run)
{
	static const struct tcgd_config nothing;
	run_refresh(run);
	run_configure(run, &nothing);
	run_request_pause(run, TCGD_PAUSE_NONE);
	for (size_t i = 0; i < run->target_count; i++) {
		target_release(run->targets[i]);
		tcgd_board_close(&run->targets[i]->board);
	}
	run->state = RUN_ENDED;
	run->detached = true;
	run->exit_status = -1;
}

void run_dismiss(struct run *run)
{
	static const struct tcgd_config nothing;
	for (size_t i = 0; i < run->target_count; i++)
		if (is_ours(run->targets[i]))
			tcgd_board_request_exit(&run->targets[i]->board);
	run_configure(run, &nothing);
	for (size_t i = 0; i < run->target_count; i++) {
		target_release(run->targets[i]);
		tcgd_board_close(&run->targets[i]->board);
	}
}

void run_configure(struct run *run, const struct tcgd_config *config)
{
	static struct tcgd_config own;
	for (size_t i = 0; i < run->target_count; i++) {
		if (!is_ours(run->targets[i]))
			continue;
		own = *config;
		own.first_only |= run->targets[i]->unheld;
		tcgd_board_write_config(&run->targets[i]->board, &own);
	}
}

void run_request_pause(struct run *run, enum tcgd_pause pause)
{
	for (size_t i = 0; i < run->target_count; i++)
		if (is_ours(run->targets[i]))
			tcgd_board_request_pause(&run->targets[i]->board, pause);
}

/** A damaged board is given up, which also lets its process go on. */
static bool check(struct run *run, struct target *target, struct tcgd_error *error)
{
	if (!error)
		return true;
	run_note_failure(run, tcgd_error_wrap(error, "%s", target->part));
	tcgd_board_close(&target->board);
	target->held = NULL;
	return false;
}

void target_refresh(struct run *run, struct target *target)
{
	if (target->board.header && check(run, target, tcgd_board_refresh(&target->board)))
		check(run, target,
		      snapshot_read_board(&target->snapshot, &target->board)
			      ?: stored_points_read_board(&target->memory, &target->board));
}

const char *target_next_log(struct run *run, struct target *target, struct tcgd_sample *sample)
{
	while (is_ours(target)) {
		uint64_t written = atomic_load(&target->board.header->ring_written);
		if (written - target->ring_read > TCGD_RING_SIZE)
			target->ring_read = written - TCGD_RING_SIZE;
		atomic_store(&target->board.header->control.ring_read, target->ring_read);
		if (target->ring_read == written)
			break;
		if (!tcgd_board_read_ring(&target->board, target->ring_read++, sample) ||
		    !(sample->flags & TCGD_SAMPLE_LOGGED))
			continue;
		if (sample->probe >= target->snapshot.probe_count)
			target_refresh(run, target);
		if (sample->probe < target->snapshot.probe_count)
			return target->snapshot.probes[sample->probe].name;
	}
	return NULL;
}

struct stop *target_take_stop(struct run *run, struct target *target)
{
	uint32_t number = target->board.header ? atomic_load(&target->board.header->stop.number) : target->stops_taken;
	if (number == target->stops_taken)
		return NULL;
	target->stops_taken = number;
	target->held = NULL;
	struct stop *stop = NULL;
	if (!check(run, target, tcgd_board_refresh(&target->board)))
		return NULL;
	struct tcgd_error *error = stop_read_board(&target->board, &stop);
	/* A process that does not wait for us may have written its next stop over this one. */
	if (target->looking && (error || !target_is_waiting(target))) {
		tcgd_error_free(error);
		stop_free(stop);
		return NULL;
	}
	if (stop && json_object_get(stop->json, "seen_by")) {
		run_add_remote_stop(run, stop->json);
		stop_free(stop);
		target_release(target);
		return NULL;
	}
	if (!check(run, target, error) || !check(run, target, run_add_stop(run, target, stop)))
		return NULL;
	return target->held = stop;
}

void target_release(struct target *target)
{
	if (is_ours(target))
		tcgd_board_release(&target->board, target->stops_taken);
	target->held = NULL;
}

struct tcgd_error *target_ask(struct stop *stop, json_t *question)
{
	struct tcgd_board *board = &stop->target->board;
	if (!tcgd_board_has_answered(board))
		return tcgd_error_new("the program has yet to answer the last question");
	TCGD_AUTO_FREE char *text = tcgd_json_dump(question, JSON_COMPACT);
	struct tcgd_error *error =
		text ? tcgd_board_refresh(board) ?: tcgd_board_ask(board, text) : tcgd_error_memory();
	json_decref(stop->question);
	stop->question = error ? NULL : json_incref(question);
	return error;
}

json_t *target_take_answer(struct run *run, struct stop *stop)
{
	struct target *target = stop->target;
	struct stop *again = NULL;
	if (!stop->question || !target_is_waiting(target) || !tcgd_board_has_answered(&target->board) ||
	    !check(run, target, tcgd_board_refresh(&target->board)) ||
	    !check(run, target, stop_read_board(&target->board, &again)) || !again)
		return NULL;
	json_t *answer = json_object_get(again->json, "answer");
	answer = answer ? json_incref(answer) : json_object();
	json_decref(stop->question);
	stop->question = NULL;
	json_object_set(stop->json, "tensors", json_object_get(again->json, "tensors"));
	stop_drop_values(stop);
	stop->data = again->data;
	stop->size = again->size;
	again->data = NULL;
	stop_free(again);
	return answer;
}

bool target_is_waiting(const struct target *target)
{
	const struct tcgd_board_header *header = target->board.header;
	return header && atomic_load(&header->stop.waiting) && atomic_load(&header->stop.number) == target->stops_taken;
}

bool target_is_alive(const struct target *target)
{
	return target->board.header && tcgd_board_is_held(&target->board, TCGD_LOCK_RUNTIME);
}

void target_retire(struct run *run, struct target *target)
{
	bool was_open = target->board.header;
	target_refresh(run, target);
	if (target->board.header && !target->snapshot.finished && !target_is_alive(target) &&
	    process_maps_board(target->holder, &target->board))
		check(run, target,
		      tcgd_error_new("the program closed the descriptor of tcgd's shared memory, so the rest of it "
				     "went unwatched"));
	/* What was queued behind a stop is no loss. */
	if (was_open && !run->stops_seen)
		target->snapshot.gaps[TCGD_GAP_UNJUDGED] += target->snapshot.unjudged;
	tcgd_board_close(&target->board);
	target->held = NULL;
}
