/* The operation behind a bad value, and the answer to `why`. */
#include "repl/report/format.h"
#include "repl/report/report.h"

/** "aten.div.Tensor at train.py:20" */
static void add_op(struct line *line, const json_t *op)
{
	line_add(line, "%s", tcgd_json_get_text(op, "name"));
	if (json_object_get(op, "file"))
		line_add(line, "%s %s:%jd", tcgd_json_get_bool(op, "backward") ? ", the backward of" : " at",
			 short_path(tcgd_json_get_text(op, "file")), (intmax_t)tcgd_json_get_int(op, "line"));
}

static void say_op(const struct output *output, enum style style, const char *words, const json_t *op)
{
	AUTO_LINE line = { 0 };
	line_add(&line, "%s", words);
	add_op(&line, op);
	line_say(&line, output, style);
	if (*tcgd_json_get_text(op, "code"))
		say(output, "      %s", tcgd_json_get_text(op, "code"));
}

static void say_operand(const struct output *output, const char *label, const json_t *operand)
{
	AUTO_LINE line = { 0 };
	const json_t *stats = json_object_get(operand, "stats");
	line_add(&line, "    %s ", label);
	add_tensor_type(&line, operand);
	line_add(&line, ": ");
	add_stats(&line, stats);
	if (tcgd_json_get_int(stats, "zeros") > 0)
		line_add(&line, ", %s", count_at(stats, "zeros", "zero").text);
	if (json_object_get(operand, "from")) {
		line_add(&line, "; from ");
		add_op(&line, json_object_get(operand, "from"));
	}
	line_say(&line, output, STYLE_PLAIN);
}

static bool has_count(const json_t *operand, const char *key)
{
	return tcgd_json_get_int(json_object_get(operand, "stats"), key) > 0;
}

static const char *describe_origin(const json_t *origin)
{
	const json_t *result = json_object_get(origin, "result");
	if (!tcgd_json_get_bool(origin, "bad"))
		return "  The tensor was made by ";
	if (tcgd_json_get_bool(origin, "inherited"))
		return "  An input was already bad when it reached ";
	if (tcgd_json_get_bool(origin, "in_slice"))
		return "  The first bad value in the slice was made by ";
	/* An infinity that may be a mask's is not held to be bad, but it is listed below. */
	bool masked = false;
	FOR_EACH_ITEM(i, input, json_object_get(origin, "inputs"))
		masked |= has_count(input, "neg_inf") || has_count(input, "pos_inf");
	if (masked && has_count(result, "nan"))
		return "  The first NaN was made by ";
	if (masked && has_count(result, "pos_inf"))
		return "  The first +Inf was made by ";
	return "  The first bad value was made by ";
}

/** "at [5, 0]: div(0, 0) = nan" */
static void say_element(const struct output *output, const json_t *origin)
{
	const json_t *element = json_object_get(origin, "element");
	if (!element)
		return;
	AUTO_LINE line = { 0 };
	const json_t *shape = json_object_get(json_object_get(origin, "result"), "shape");
	line_add(&line, "    ");
	if (json_array_size(shape)) {
		line_add(&line, "at ");
		add_index(&line, shape, tcgd_json_get_int(element, "index"));
		line_add(&line, ": ");
	}
	line_add(&line, "%s(", tcgd_json_get_text(element, "operator"));
	FOR_EACH_ITEM(i, argument, json_object_get(element, "arguments")) {
		line_add(&line, i ? ", " : "");
		add_value(&line, argument, 6);
	}
	line_add(&line, ") = ");
	add_value(&line, json_object_get(element, "value"), 6);
	line_say(&line, output, STYLE_PLAIN);
}

static void say_origin(const struct output *output, const json_t *origin)
{
	say_op(output, STYLE_STRONG, describe_origin(origin), json_object_get(origin, "op"));
	FOR_EACH_ITEM(i, input, json_object_get(origin, "inputs"))
		say_operand(output, "input ", input);
	say_operand(output, "result", json_object_get(origin, "result"));
	say_element(output, origin);
	if (json_object_get(origin, "then"))
		say_op(output, STYLE_PLAIN, "  It turned into NaN in ", json_object_get(origin, "then"));
}

void report_operation(const struct output *output, const json_t *stop)
{
	if (json_object_get(stop, "rerun"))
		say(output, "  %s", tcgd_json_get_text(stop, "rerun"));
	if (json_object_get(stop, "origin"))
		say_origin(output, json_object_get(stop, "origin"));
	else if (json_object_get(stop, "op"))
		say_op(output, STYLE_STRONG, "  The operation is ", json_object_get(stop, "op"));
}

void report_why(const struct output *output, const json_t *why)
{
	const json_t *commands = json_object_get(why, "commands");
	say(output, "%s", tcgd_json_get_text(why, "explanation"));
	report_operation(output, why);
	if (json_array_size(commands) && tcgd_json_get_bool(why, "may_be_data"))
		say(output, "No operation is to blame if it came from the data. If the script computed it, this run "
			    "says where:");
	else if (json_array_size(commands))
		say(output,
		    json_array_size(commands) == 1
			    ? "This run names the operation:"
			    : "These runs name the operation. Start those that record as the good run was started:");
	report_sentences(output, "  ", commands);
}
