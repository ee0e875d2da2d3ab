/* The options of the commands for traces, as a question. */
#include <math.h>

#include "repl/analysis/trace/study.h"
#include "repl/commands/trace/trace.h"

#define LONGEST_US 4e15

/** N, A:B, A: or :B. It cuts `text` at the colon. */
static struct tcgd_error *parse_range(char *text, const char *what, struct range *range)
{
	const char *first = strsep(&text, ":");
	*range = (struct range){ .end = INT64_MAX };
	struct tcgd_error *error = *first || !text ? parse_integer(first, what, 0, MAX_STEP, &range->first) : NULL;
	if (!error && !text)
		range->end = range->first + 1;
	else if (!error && *text && (error = parse_integer(text, "its end", range->first + 1, MAX_STEP, &range->end)))
		return tcgd_error_wrap(error, "%s leaves out the end of a range", what);
	return error;
}

static struct tcgd_error *parse_choice(const struct call *call, const char *option, struct choice *choice)
{
	const char *text = call_option(call, option);
	TCGD_AUTO_FREE char *copy = text ? strdup(text) : NULL;
	struct tcgd_error *error = NULL;
	for (char *rest = copy, *item; !error && (item = strsep(&rest, ","));) {
		struct range *range = APPEND(choice->ranges, choice->count);
		range->is_place = *item == '@';
		error = range->is_place ? parse_integer(item + 1, "a place after @", -MAX_STEP, MAX_STEP, &range->first)
					: parse_range(item, option, range);
	}
	return error;
}

static struct tcgd_error *parse_micros(const char *text, const char *what, int64_t *nanoseconds)
{
	double value;
	struct tcgd_error *error = parse_amount(text, what, &value);
	*nanoseconds = error ? 0 : llround(fmin(value, LONGEST_US) * MICROSECOND);
	return error;
}

static struct tcgd_error *parse_time(const char *text, struct trace_filter *filter)
{
	const char *colon = strchr(text, ':');
	TCGD_AUTO_FREE char *first = colon ? strndup(text, (size_t)(colon - text)) : NULL;
	if (!first)
		return tcgd_error_new("--time takes A:B, A: or :B in microseconds, not '%s'", text);
	filter->has_time = true;
	filter->from = INT64_MIN;
	filter->until = INT64_MAX;
	struct tcgd_error *error;
	if ((*first && (error = parse_micros(first, "the start of --time, in microseconds,", &filter->from))) ||
	    (colon[1] && (error = parse_micros(colon + 1, "the end of --time, in microseconds,", &filter->until))))
		return error;
	return filter->until < filter->from ? tcgd_error_new("--time %s ends before it starts", text) : NULL;
}

static struct tcgd_error *parse_name(const char *text, struct trace_filter *filter)
{
	char message[128];
	int code = regcomp(&filter->name, text, REG_EXTENDED | REG_NOSUB);
	filter->has_name = code == 0;
	if (!code)
		return NULL;
	regerror(code, &filter->name, message, sizeof(message));
	return tcgd_error_new("--name takes a regular expression, and '%s' is none: %s", text, message);
}

/** An @ that no number follows is part of the name. */
static void parse_operator(const char *text, struct operator_choice *choice)
{
	if (!text)
		return;
	const char *at = strrchr(text, '@');
	struct tcgd_error *error = at ? parse_integer(at + 1, "", -MAX_STEP, MAX_STEP, &choice->place) : NULL;
	choice->has_place = at && !error;
	tcgd_error_free(error);
	choice->name = choice->has_place ? strndup(text, (size_t)(at - text)) : strdup(text);
}

static struct tcgd_error *parse_filter(const struct call *call, struct trace_filter *filter)
{
	const char *time = call_option(call, "--time"), *name = call_option(call, "--name");
	int side = -1;
	parse_operator(call_option(call, "--operator"), &filter->inside);
	parse_operator(call_option(call, "--after"), &filter->after);
	parse_operator(call_option(call, "--before"), &filter->before);
	struct tcgd_error *error;
	if ((error = parse_word(call_option(call, "--side"), "--side", WORDS("host", "device"), &side)) ||
	    (error = parse_choice(call, "--rank", &filter->ranks)) ||
	    (error = parse_choice(call, "--step", &filter->steps)) || (time && (error = parse_time(time, filter))))
		return error;
	filter->side = side < 0 ? SIDE_BOTH : side ? SIDE_DEVICE : SIDE_HOST;
	return name ? parse_name(name, filter) : NULL;
}

static struct tcgd_error *parse_hta(const struct call *call, struct question *question)
{
	const char *kept = call_option(call, "--hta-keep");
	question->hta = kept || call_option(call, "--hta");
	if (!kept)
		return NULL;
	bool both = strcmp(kept, "last-step,ns") == 0 || strcmp(kept, "ns,last-step") == 0;
	question->keep_last_step = both || strcmp(kept, "last-step") == 0;
	question->keep_nanoseconds = both || strcmp(kept, "ns") == 0;
	if (question->keep_last_step || question->keep_nanoseconds)
		return NULL;
	return tcgd_error_new("--hta-keep takes last-step, ns or last-step,ns, not '%s'", kept);
}

static struct tcgd_error *parse_instances(const char *text, struct question *question)
{
	TCGD_AUTO_FREE char *copy = strdup(text);
	if (!question->annotation)
		return tcgd_error_new("--instance needs --annotation");
	return parse_range(copy, "--instance", &question->instances);
}

struct tcgd_error *question_parse(const struct call *call, struct question *question)
{
	const char *gap = call_option(call, "--gap"), *instances = call_option(call, "--instance");
	*question = (struct question){ .args = call_option(call, "--args"),
				       .short_names = call_option(call, "--short"),
				       .annotation = call_option(call, "--annotation"),
				       .data_loading = call_option(call, "--data-loading"),
				       .gap = 30 * MICROSECOND,
				       .length = 3,
				       .candidates = 2,
				       .instances = { .end = 1 } };
	struct tcgd_error *error;
	if ((error = parse_filter(call, &question->filter)) || (error = parse_hta(call, question)) ||
	    (gap && (error = parse_micros(gap, "--gap", &question->gap))) ||
	    (instances && (error = parse_instances(instances, question))) ||
	    (error = parse_count(call, "--capacity", INT32_MAX, &question->queue_limit)) ||
	    (error = parse_count(call, "--length", INT32_MAX, &question->length)))
		return error;
	if (call_option(call, "--candidates") && !question->hta)
		return tcgd_error_new(
			"--candidates needs --hta: without it, each rank is judged by how long the others wait");
	return parse_count(call, "--candidates", INT32_MAX, &question->candidates);
}

void question_clear(struct question *question)
{
	struct trace_filter *filter = &question->filter;
	free(filter->ranks.ranges);
	free(filter->steps.ranges);
	free(filter->inside.name);
	free(filter->after.name);
	free(filter->before.name);
	if (filter->has_name)
		regfree(&filter->name);
}
