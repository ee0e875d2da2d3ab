/* Memory in a program that is or was probed: asking for points, and reading those that it has taken. */
#include <string.h>

#include "repl/commands/memory/request.h"
#include "repl/formats/memory/snapshot.h"
#include "runtime/base/text.h"

#define PATIENCE_SECONDS 5
#define POLL_MILLISECONDS 20
#define LISTED_IN_A_STOP 5

struct tcgd_error *do_set_memory_history(struct session *session, const struct call *call)
{
	for (int history = TCGD_HISTORY_AUTO; history <= TCGD_HISTORY_FULL; history++) {
		if (strcmp(call->words[0], tcgd_history_name(history)) == 0) {
			session->config.memory.history = history;
			session_apply(session);
			return NULL;
		}
	}
	return tcgd_error_new("expected off, state, full or auto, not '%s'", call->words[0]);
}

static uint64_t marks_pending(const struct session *session, const struct target *target)
{
	uint64_t asked = session->config.memory.marks,
		 taken = target->board.header ? target->board.header->marks_taken : asked;
	return taken < asked ? asked - taken : 0;
}

struct tcgd_error *do_mark(struct session *session, const struct call *call)
{
	struct tcgd_memory_request *request = &session->config.memory;
	if (!*call->words[0] || strlen(call->words[0]) >= TCGD_LABEL_SIZE)
		return tcgd_error_new("a label has from 1 to %d bytes", TCGD_LABEL_SIZE - 1);
	if (session->dry)
		return NULL;
	if (!session_has_live_process(session))
		return nothing_to_do(session, call, "there is no running program");
	for (size_t i = 0; i < session->run.target_count; i++)
		if (marks_pending(session, session->run.targets[i]) >= TCGD_MARK_QUEUE)
			return tcgd_error_new("%d marks are waiting for the program to go on", TCGD_MARK_QUEUE);
	tcgd_text_copy(request->labels[request->marks++ % TCGD_MARK_QUEUE], TCGD_LABEL_SIZE, call->words[0]);
	session_apply(session);
	confirm(session,
		session_is_at_stop(session)
			? "Marked '%s'."
			: "'%s' will be marked when the program next calls its model or ends a step.",
		call->words[0]);
	return NULL;
}

static bool is_running(const struct target *target)
{
	return target_is_alive(target) && !target_is_waiting(target);
}

static bool awaits_answer(const struct session *session)
{
	for (size_t i = 0; i < session->run.target_count; i++) {
		const struct target *target = session->run.targets[i];
		if (is_running(target) && target->board.header->memory_answered != session->config.memory.queries)
			return true;
	}
	return false;
}

void memory_ask_program(struct session *session)
{
	/* A program that gives the command has just taken a point, and one that gdb has halted cannot. */
	if (session->run.state == RUN_ACTIVE && !session->for_program && !session->looking &&
	    session->front != FRONT_GDB && !session_is_at_stop(session)) {
		session->config.memory.queries++;
		session_apply(session);
		for (double deadline = tcgd_now() + PATIENCE_SECONDS;
		     awaits_answer(session) && tcgd_now() < deadline && !session_is_interrupted(session);)
			session_poll(session, POLL_MILLISECONDS);
		if (awaits_answer(session))
			say(&session->err,
			    "tcgd: the program has not called its model or ended a step in %d s, so it has taken no "
			    "new point",
			    PATIENCE_SECONDS);
	}
	run_refresh(&session->run);
}

static struct tcgd_error *add_point(struct memory_run *run, const struct target *target, size_t index,
				    const char *repeat_as)
{
	TCGD_AUTO_FREE char *bytes = NULL;
	struct tcgd_error *error =
		stored_points_load(&target->memory, index, &bytes)
			?: snapshot_run_add_noted(run, repeat_as, &bytes, target->memory.items[index].size);
	return error ? tcgd_error_wrap(error, "%s: memory point %zu of %s", run->path, index, target->part) : NULL;
}

struct tcgd_error *memory_read_target(struct memory_store *store, const struct run *source, const struct target *target,
				      const char *path, size_t most, struct memory_run **run)
{
	*run = snapshot_run_start(store, path, basename(path));
	json_object_set_new((*run)->header, "rank", tcgd_json_optional(target->snapshot.rank));
	json_object_set((*run)->header, "group_id", json_object_get((*run)->header, "name"));
	json_object_set_new((*run)->header, "complete",
			    json_boolean(source->state != RUN_ACTIVE && !source->incomplete && !source->stored));
	struct tcgd_error *error = NULL;
	for (size_t count = target->memory.count, i = count > most ? count - most : 0; !error && i < count; i++)
		error = add_point(*run, target, i, NULL);
	return error;
}

struct tcgd_error *memory_add_marks(const struct session *session, const struct target *target, struct memory_run *run)
{
	const struct tcgd_memory_request *request = &session->config.memory;
	uint64_t pending = target_is_waiting(target) ? marks_pending(session, target) : 0;
	struct tcgd_error *error = NULL;
	for (uint64_t i = request->marks - (pending < TCGD_MARK_QUEUE ? pending : TCGD_MARK_QUEUE);
	     !error && i < request->marks; i++)
		error = add_point(run, target, target->memory.count - 1, request->labels[i % TCGD_MARK_QUEUE]);
	return error;
}

/** A stop is kept and printed whole, so it gets only the head of each list. */
static void shorten(json_t *oom)
{
	json_t *segments = json_object_get(oom, "pinned_segments"), *holders = json_object_get(oom, "holders");
	while (json_array_size(segments) > LISTED_IN_A_STOP)
		json_array_remove(segments, json_array_size(segments) - 1);
	while (json_array_size(holders) > LISTED_IN_A_STOP)
		json_array_remove(holders, json_array_size(holders) - 1);
	FOR_EACH_ITEM(i, segment, segments)
		json_object_del(segment, "blocks");
}

void memory_explain_stop(struct run *run, struct stop *stop)
{
	if (!stop || !tcgd_json_is(stop->json, "reason", "oom") || json_object_get(stop->json, "oom"))
		return;
	AUTO_STORE store = memory_store_make();
	struct memory_run *points = NULL;
	json_t *oom = NULL;
	target_refresh(run, stop->target);
	struct tcgd_error *error = memory_read_target(&store, run, stop->target, "the program", 1, &points);
	if (!error && points->point_count)
		error = memory_explain_oom(points->points[0], &oom);
	run_note_failure(run, error);
	shorten(oom);
	json_object_set_new(stop->json, "oom", oom);
}
