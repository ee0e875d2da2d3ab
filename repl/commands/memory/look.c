/* pools, blocks, whatis and leaks. */
#include <errno.h>
#include <string.h>

#include "repl/commands/memory/request.h"

/** The point to look at. If that is a process's, say which: it may not be its present state. */
static struct tcgd_error *open_point(struct memory_request *request, struct memory_point **point)
{
	request->most_points = request->labels[LABEL_AT] ? SIZE_MAX : TCGD_MEMORY_SLOTS;
	struct tcgd_error *error = request_open_point(request, point);
	const json_t *metadata = *point ? json_object_get((*point)->entry, "metadata") : NULL;
	if (!error && *point && json_object_get(metadata, "kind") && !call_option(request->call, "--json"))
		say_in(&request->session->out, STYLE_FAINT, "At the point '%s', in step %jd:", (*point)->label,
		       (intmax_t)tcgd_json_get_int(metadata, "step"));
	return error;
}

struct tcgd_error *do_pools(struct session *session, const struct call *call)
{
	AUTO_REQUEST(request);
	struct memory_point *point = NULL;
	json_auto_t *report = NULL;
	struct tcgd_error *error = request_from_call(&request, session, call);
	if (error || session->dry || (error = open_point(&request, &point)) || !point)
		return error;
	return memory_pools(point, &report) ?: request_show(&request, report, report_pools);
}

static struct tcgd_error *parse_query(const struct call *call, struct block_query *query)
{
	const char *pool = call_option(call, "--pool"), *stream = call_option(call, "--stream"),
		   *size = call_option(call, "--min-size");
	const int active = BLOCK_INACTIVE + 1; /* its place below */
	int order = BLOCKS_BY_SIZE, state = active;
	*query = (struct block_query){ .key = { MEMORY_ANY, { MEMORY_ANY, MEMORY_ANY }, MEMORY_ANY },
				       .pattern = call_option(call, "--match") };
	struct tcgd_error *error =
		parse_word(call_option(call, "--sort"), "--sort", WORDS("size", "address", "waste"), &order)
			?: parse_word(call_option(call, "--state"), "--state",
				      WORDS(block_state_names[0], block_state_names[1], block_state_names[2], "active",
					    "all"),
				      &state);
	if (error || (stream && (error = parse_integer(stream, "--stream", 0, INT64_MAX, &query->key.stream))))
		return error;
	query->order = order;
	query->states = state <= BLOCK_INACTIVE ? 1U << state
			: state != active       ? ~0U
						: 1U << BLOCK_ALLOCATED | 1U << BLOCK_AWAITING_FREE;
	if (pool && !parse_pool_id(pool, query->key.pool))
		return tcgd_error_new("--pool takes a pool's id, such as 1,0; not '%s'", pool);
	char *end = NULL;
	double least = size ? read_size(size, &end) : 0;
	if (size && (end == size || *end || !(least >= 0 && least < 1e18)))
		return tcgd_error_new("--min-size takes a size, such as 16M; not '%s'", size);
	query->least_size = (int64_t)least;
	return NULL;
}

struct tcgd_error *do_blocks(struct session *session, const struct call *call)
{
	AUTO_REQUEST(request);
	struct memory_point *point = NULL;
	struct block_query query;
	json_auto_t *report = NULL;
	struct tcgd_error *error = request_from_call(&request, session, call) ?: parse_query(call, &query);
	if (error || session->dry || (error = open_point(&request, &point)) || !point)
		return error;
	return memory_blocks(point, &query, &report) ?: request_show(&request, report, report_blocks);
}

struct tcgd_error *do_whatis(struct session *session, const struct call *call)
{
	AUTO_REQUEST(request);
	struct memory_point *point = NULL;
	json_auto_t *report = NULL;
	struct tcgd_error *error = request_from_call(&request, session, call);
	const char *word = call->words[--request.file_count];
	if (error || session->dry || (error = open_point(&request, &point)) || !point)
		return error;
	char *end;
	errno = 0;
	int64_t address = strtoll(word, &end, strncasecmp(word, "0x", 2) == 0 ? 16 : 10);
	const json_t *stop = request.file_count || !session->run.current ? NULL : session->run.current->json;
	if (tcgd_json_is(stop, "probe", word) && tcgd_json_get_int(stop, "address") > 0 && session_is_at_stop(session))
		address = tcgd_json_get_int(stop, "address");
	else if (end == word || *end || errno || address < 0)
		error = memory_tensor_address(point, word, &address);
	return error ?: memory_whatis(point, address, &report) ?: request_show(&request, report, report_whatis);
}

struct tcgd_error *do_leaks(struct session *session, const struct call *call)
{
	AUTO_REQUEST(request);
	struct memory_run *run = NULL;
	json_auto_t *report = NULL;
	int64_t steps = 0;
	struct tcgd_error *error =
		request_from_call(&request, session, call) ?: parse_count(call, "--interval", INT32_MAX, &steps);
	if (error || session->dry || (error = request_open(&request, 0, request.file_count, &run)) || !run ||
	    (error = memory_leaks(run, steps, &report)))
		return error;
	if (request.trial.cond)
		memory_try_leaks(&request.trial, report);
	return request_show(&request, report, report_leaks);
}
