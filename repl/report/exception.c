/* The report of a stop at an exception. */
#include <string.h>

#include "repl/report/format.h"
#include "repl/report/report.h"

#define TENSORS_SHOWN 8

void add_exception_headline(struct line *line, const json_t *stop)
{
	const json_t *exception = json_object_get(stop, "exception");
	const char *message = tcgd_json_get_text(exception, "message");
	const char *hint = strstr(message, " Hint: ");
	size_t length = strcspn(message, "\n");
	length = hint && hint < message + length ? (size_t)(hint - message) : length;
	line_add(line, "Stop %jd, exception: %s%s%.*s", (intmax_t)tcgd_json_get_int(stop, "number"),
		 tcgd_json_get_text(exception, "type"), length ? ": " : "", (int)length, message);
}

static void say_tensors(const struct output *output, const json_t *tensors)
{
	AUTO_LINE line = { 0 };
	FOR_EACH_ITEM(i, tensor, tensors) {
		if (i == TENSORS_SHOWN) {
			line_add(&line, ", and %zu more", json_array_size(tensors) - i);
			break;
		}
		line_add(&line, "%s%s is ", i ? ", " : "", tcgd_json_get_text(tensor, "name"));
		add_tensor_type(&line, tensor);
	}
	if (line.length)
		say(output, "  %s.", line_text(&line));
}

static void say_index(const struct output *output, const json_t *index)
{
	AUTO_LINE line = { 0 };
	int64_t size = tcgd_json_get_int(index, "size"), more = tcgd_json_get_int(index, "count") - 1;
	line_add(&line, "  %s has %jd at ", tcgd_json_get_text(index, "name"),
		 (intmax_t)tcgd_json_get_int(index, "value"));
	add_index(&line, json_object_get(index, "shape"), tcgd_json_get_int(index, "first_index"));
	line_add(&line, ", which is out of range");
	if (size >= 0)
		line_add(&line, " for a size of %jd", (intmax_t)size);
	if (more > 0)
		line_add(&line, "; so %s %jd more", more == 1 ? "is" : "are", (intmax_t)more);
	say(output, "%s.", line_text(&line));
}

static void say_overwritten(const struct output *output, const json_t *overwritten)
{
	const json_t *stacks = json_object_get(overwritten, "changed_at");
	const char *name = tcgd_json_get_text(overwritten, "name");
	say(output, "  %s needs %s, which has been changed in place%s", tcgd_json_get_text(overwritten, "node"),
	    *name ? name : "a tensor",
	    !json_array_size(stacks)                      ? " by code that tcgd does not follow."
	    : tcgd_json_get_bool(overwritten, "inferred") ? ". Going by the graph and the source, it was"
							  : ". It was");
	FOR_EACH_ITEM(i, stack, stacks)
		report_frame(output, i ? "  or at" : "  changed at", stack);
}

/** The host raises wherever it next uses the device, so the stack says little. */
static void say_device_fault(const struct output *output, const json_t *fault, const json_t *exception)
{
	const json_t *indices = json_object_get(fault, "indices"), *stats = json_object_get(indices, "stats");
	const char *after = tcgd_json_get_text(fault, "after");
	int64_t rows = tcgd_json_get_int(exception, "rows");
	say(output, "  It had %s%s%snot reached %s; the exception came later.", *after ? "passed " : "", after,
	    *after ? ", and " : "", tcgd_json_get_text(fault, "before"));
	if (!indices)
		return;
	AUTO_LINE line = { 0 };
	line_add(&line, "  %s has values from ", tcgd_json_get_text(indices, "probe"));
	add_value(&line, json_object_get(stats, "min"), 17);
	line_add(&line, " to ");
	add_value(&line, json_object_get(stats, "max"), 17);
	if (rows >= 0)
		line_add(&line, ", and the table has %s", count_label(rows, "row").text);
	say(output, "%s.", line_text(&line));
}

void report_exception(const struct output *output, const json_t *stop)
{
	const json_t *exception = json_object_get(stop, "exception");
	if (json_object_get(stop, "device_fault"))
		say_device_fault(output, json_object_get(stop, "device_fault"), exception);
	if (json_object_get(exception, "index"))
		say_index(output, json_object_get(exception, "index"));
	if (json_object_get(exception, "overwritten"))
		say_overwritten(output, json_object_get(exception, "overwritten"));
	say_tensors(output, json_object_get(exception, "tensors"));
}
