#include "repl/commands/memory/request.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#define MAX_HITS_SHOWN 10

struct memory_request request_make(void)
{
	return (struct memory_request){ .options = { .stack_depth = MEMORY_DEFAULT_STACK_DEPTH,
						     .limit = MEMORY_DEFAULT_LIMIT },
					.view = { .limit = MEMORY_DEFAULT_LIMIT,
						  .stack_depth = MEMORY_DEFAULT_STACK_DEPTH,
						  .depth = TREE_STREAM },
					.rank = MEMORY_ANY,
					.most_points = SIZE_MAX,
					.store = memory_store_make() };
}

void request_clear(struct memory_request *request)
{
	free(request->options.maps);
	json_decref(request->trial.hits);
	memory_store_clear(&request->store);
}

/** A whole number, and then `end`; a NUL there stands for anything. The cursor moves only if both are found. */
static bool take_number(const char **at, char end, int64_t *value)
{
	char *after;
	errno = 0;
	int64_t number = strtoll(*at, &after, 10);
	if (!isdigit((unsigned char)**at) || errno || (end && *after != end))
		return false;
	*value = number;
	*at = after + (end != '\0');
	return true;
}

bool parse_pool_id(const char *text, int64_t pool[2])
{
	return take_number(&text, ',', &pool[0]) && take_number(&text, '\0', &pool[1]) && !*text;
}

static bool take_key(const char **at, bool of_pool, char end, struct memory_key *key)
{
	*key = (struct memory_key){ 0, { MEMORY_ANY, MEMORY_ANY }, MEMORY_ANY };
	if (!of_pool)
		return take_number(at, end, &key->device);
	return take_number(at, ':', &key->device) && take_number(at, ',', &key->pool[0]) &&
	       take_number(at, end, &key->pool[1]);
}

static struct tcgd_error *add_maps(struct memory_options *options, const char *text, bool of_pools)
{
	const char *at = text;
	do {
		struct memory_mapping *map = APPEND(options->maps, options->map_count);
		map->rank = MEMORY_ANY;
		take_number(&at, '@', &map->rank);
		if (!take_key(&at, of_pools, '=', &map->from) || !take_key(&at, of_pools, '\0', &map->to) ||
		    (*at && *at != '+'))
			return tcgd_error_new("'%s' is not a map, such as %s", text,
					      of_pools ? "0:1,0=0:2,0 for DEVICE:POOL=DEVICE:POOL" : "0=1");
	} while (*at++);
	return NULL;
}

static struct tcgd_error *set_devices(struct memory_request *request, const char *text)
{
	request->has_devices = strcmp(text, "all") != 0;
	for (const char *at = text; request->has_devices; at++) {
		int64_t device;
		if (!take_number(&at, '\0', &device) || device > MEMORY_MAX_DEVICE || (*at && *at != ','))
			return tcgd_error_new("--device takes indices, such as 0,2, or `all`; not '%s'", text);
		request->devices[device] = true;
		if (!*at)
			break;
	}
	return NULL;
}

struct tcgd_error *request_set(struct memory_request *request, const char *name, const char *value)
{
	struct memory_options *options = &request->options;
	const char **labels = request->labels;
	const struct {
		const char *name, **text;
		bool *flag;
		int64_t *number, least;
	} plain[] = {
		{ "--from", .text = &labels[LABEL_FROM] },
		{ "--to", .text = &labels[LABEL_TO] },
		{ "--candidate-from", .text = &labels[LABEL_CANDIDATE_FROM] },
		{ "--candidate-to", .text = &labels[LABEL_CANDIDATE_TO] },
		{ "--active-at", .text = &labels[LABEL_ACTIVE_AT] },
		{ "--born-by", .text = &labels[LABEL_BORN_BY] },
		{ "--at", .text = &labels[LABEL_AT] },
		{ "--output", .text = &request->output },
		{ "--stacks", .flag = &options->stacks },
		{ "--events", .flag = &options->events },
		{ "--lifetimes", .flag = &options->lifetimes },
		{ "--only-changed", .flag = &request->view.only_changed },
		{ "--force", .flag = &request->overwrite },
		{ "--limit", .number = &options->limit, .least = 1 },
		{ "--stack-depth", .number = &options->stack_depth, .least = 1 },
		{ "--rank", .number = &request->rank },
	};
	struct tcgd_error *error = NULL;
	for (size_t i = 0; i < TCGD_LENGTH(plain); i++) {
		if (strcmp(plain[i].name, name) != 0)
			continue;
		if (plain[i].text)
			*plain[i].text = value;
		else if (plain[i].flag)
			*plain[i].flag = true;
		else
			error = parse_integer(value, name, plain[i].least, INT32_MAX, plain[i].number);
	}
	request->view.limit = options->limit;
	request->view.stack_depth = options->stack_depth;
	if (strcmp(name, "--pool-map") == 0 || strcmp(name, "--device-map") == 0)
		return add_maps(options, value, strcmp(name, "--pool-map") == 0);
	if (strcmp(name, "--device") == 0)
		return set_devices(request, value);
	return strcmp(name, "--depth") == 0
		       ? parse_word(value, name, WORDS("device", "pool", "stream"), (int *)&request->view.depth)
		       : error;
}

struct tcgd_error *request_from_call(struct memory_request *request, struct session *session, const struct call *call)
{
	request->session = session;
	request->call = call;
	request->files = call->words;
	request->file_count = call->count;
	struct tcgd_error *error = NULL;
	for (int i = 0; !error && i < MAX_OPTIONS; i++)
		error = call->options[i] ? request_set(request, call->command->options[i].name, call->options[i])
					 : NULL;
	const char *condition = call_option(call, "--fail-if");
	if (error || !condition)
		return error;
	request->trial = (struct memory_trial){ .cond = &request->cond, .hits = json_array() };
	error = cond_compile_memory(condition, 1, &request->cond);
	return error ? tcgd_error_wrap(error, "--fail-if") : NULL;
}

static void tell_outcome(const struct memory_request *request, const char *condition)
{
	const struct output *err = &request->session->err;
	size_t count = json_array_size(request->trial.hits);
	for (size_t i = 0; i < count && i < MAX_HITS_SHOWN; i++) {
		const json_t *hit = json_array_get(request->trial.hits, i);
		int64_t rank = tcgd_json_get_int(hit, "rank");
		say_in(err, STYLE_BAD, "tcgd: %s holds at %s, on device %jd%s", condition,
		       tcgd_json_get_text(hit, "at"), (intmax_t)tcgd_json_get_int(hit, "device"),
		       rank < 0 ? "" : label_of(" of rank %jd", (intmax_t)rank).text);
	}
	if (count > MAX_HITS_SHOWN)
		say(err, "tcgd: those are %d of %zu places", MAX_HITS_SHOWN, count);
	if (!request->trial.judged)
		say(err, "tcgd: %s cannot be decided: what it asks about is not known here", condition);
	request->session->condition_held |= count > 0;
	request->session->condition_undecided |= !request->trial.judged;
}

struct tcgd_error *request_show(struct memory_request *request, const json_t *report, memory_reporter *reporter)
{
	const char *condition = call_option(request->call, "--fail-if");
	bool as_json = call_option(request->call, "--json");
	json_auto_t *whole = json_copy((json_t *)report);
	if (!whole)
		return tcgd_error_memory();
	if (condition)
		json_object_set_new(whole, "fail_if",
				    json_pack("{so sb sO}", "condition", tcgd_json_text(condition), "decided",
					      request->trial.judged > 0, "hits", request->trial.hits));
	struct page page = { as_json ? NULL : &request->session->out, NULL, request->view };
	if (as_json)
		say_json(&request->session->out, whole);
	else
		reporter(&page, whole);
	char path[PATH_MAX];
	struct tcgd_error *error = request->output
					   ? parse_path(request->output, path)
						     ?: report_folder_write(&page, whole, path, request->overwrite)
					   : NULL;
	if (!error && condition)
		tell_outcome(request, condition);
	return error;
}
