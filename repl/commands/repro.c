/* `repro`: a script that makes a stop's first bad value again, with nothing but PyTorch. */
#include <string.h>

#include "repl/analysis/tensor/values.h"
#include "repl/commands/handlers.h"
#include "repl/formats/whole_file.h"
#include "repl/report/format.h"

#define MAX_OPERANDS 256
#define MAX_DEPTH 4
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

struct reproducer {
	const struct stop *stop;
	struct evidence operands[MAX_OPERANDS];
	bool on_device[MAX_OPERANDS];
	size_t count;
	struct line call;
	const json_t *statistics; /* the numbers of the operands that a normalisation updates */
};

static size_t size_of(const struct evidence *operand)
{
	return (size_t)operand->numel * tcgd_dtype_size(operand->view.dtype);
}

static struct tcgd_error *damaged(void)
{
	return tcgd_error_new("the stop's description of the operation is damaged");
}

/** A dump may be anyone's, so nothing in it becomes code but dotted names, numbers and plain words. */
static bool add_name(struct line *line, const char *prefix, const char *name, const char *suffix)
{
	line_add(line, "%s%s%s", prefix, name, suffix);
	return name[strspn(name, NAME_LETTERS ".")] == '\0' && !strstr(name, "__");
}

static struct tcgd_error *add_operand(struct reproducer *reproducer, const json_t *argument)
{
	size_t number = reproducer->count;
	if (number == MAX_OPERANDS || tcgd_json_get_int(argument, "tensor") != (int64_t)number)
		return damaged();
	struct evidence *operand = &reproducer->operands[reproducer->count++];
	if (!stop_find_evidence(reproducer->stop, label_of("<origin>:in.%zu", number).text, false, operand) ||
	    operand->count < operand->numel)
		return tcgd_error_new(
			"the operation's input %zu was not kept whole; raise `set evidence`, and run again", number);
	reproducer->on_device[number] = tcgd_json_get_bool(argument, "cuda");
	line_add(&reproducer->call, "t%zu", number);
	return NULL;
}

static struct tcgd_error *add_argument(struct reproducer *reproducer, const json_t *argument, int depth)
{
	struct line *line = &reproducer->call;
	struct tcgd_error *error = NULL;
	bool is_sound = true;
	if (json_is_array(argument) && depth < MAX_DEPTH) {
		line_add(line, "[");
		for (size_t i = 0; !error && i < json_array_size(argument); i++) {
			line_add(line, i ? ", " : "");
			error = add_argument(reproducer, json_array_get(argument, i), depth + 1);
		}
		line_add(line, "]");
	} else if (json_object_get(argument, "tensor")) {
		error = add_operand(reproducer, argument);
	} else if (json_object_get(argument, "torch")) {
		is_sound = add_name(line, "torch.", tcgd_json_get_text(argument, "torch"), "");
	} else if (json_object_get(argument, "float")) {
		const char *text = tcgd_json_get_text(argument, "float");
		is_sound = add_name(line, *text == '-' ? "-float(\"" : "float(\"", text + (*text == '-'), "\")");
	} else if (json_is_string(argument) && strcmp(json_string_value(argument), "cuda") == 0) {
		line_add(line, "gpu");
	} else if (json_is_string(argument)) {
		is_sound = add_name(line, "\"", json_string_value(argument), "\"");
	} else if (json_is_number(argument)) {
		TCGD_AUTO_FREE char *text = json_dumps(argument, JSON_ENCODE_ANY);
		line_add(line, "%s", text);
	} else {
		line_add(line, json_is_true(argument) ? "True" : json_is_false(argument) ? "False" : "None");
		is_sound = json_is_boolean(argument) || json_is_null(argument);
	}
	return error ?: is_sound ? NULL : damaged();
}

static struct tcgd_error *add_call(struct reproducer *reproducer, const json_t *call)
{
	const char *operator_name = tcgd_json_get_text(call, "operator"), *comma = "";
	if (strncmp(operator_name, "aten.", 5) != 0)
		return tcgd_error_new("the operator %s is not PyTorch's own, so a script would need its code",
				      operator_name);
	struct tcgd_error *error = add_name(&reproducer->call, "torch.ops.", operator_name, "(") ? NULL : damaged();
	FOR_EACH_ITEM(i, argument, json_object_get(call, "arguments")) {
		line_add(&reproducer->call, "%s", comma);
		error = error ?: add_argument(reproducer, argument, 0);
		comma = ", ";
	}
	FOR_EACH_MEMBER(name, argument, json_object_get(call, "keywords")) {
		error = error ?: add_name(&reproducer->call, comma, name, "=") ? NULL : damaged();
		error = error ?: add_argument(reproducer, argument, 0);
		comma = ", ";
	}
	line_add(&reproducer->call, ")");
	return error;
}

static struct tcgd_error *write_tensors(FILE *file, const void *argument)
{
	const struct reproducer *reproducer = argument;
	for (size_t i = 0; i < reproducer->count; i++)
		if (reproducer->operands[i].numel)
			fwrite(reproducer->operands[i].view.data, 1, size_of(&reproducer->operands[i]), file);
	return NULL;
}

static struct tcgd_error *write_script(FILE *file, const void *argument)
{
	const struct reproducer *reproducer = argument;
	fputs("\"\"\"One operation that makes a bad value. Its inputs are in the .bin file of the same name.\"\"\"\n\n"
	      "import io\nimport pathlib\n\nimport torch\n\n"
	      "data = io.BytesIO(pathlib.Path(__file__).with_suffix(\".bin\").read_bytes())\n"
	      "gpu = \"cuda\" if torch.cuda.is_available() else \"cpu\"\n\n\n"
	      "def read(dtype, *shape):\n"
	      "    tensor = torch.empty(shape, dtype=dtype)\n"
	      "    if tensor.numel():\n"
	      "        tensor.view(-1).copy_(torch.frombuffer(bytearray(data.read(tensor.nbytes)), dtype=dtype))\n"
	      "    return tensor\n\n\n",
	      file);
	for (size_t i = 0; i < reproducer->count; i++) {
		const struct tcgd_view *view = &reproducer->operands[i].view;
		fprintf(file, "t%zu = read(torch.%s", i, tcgd_dtype_name(view->dtype));
		for (int dimension = 0; dimension < view->ndim; dimension++)
			fprintf(file, ", %jd", (intmax_t)view->sizes[dimension]);
		fputs(reproducer->on_device[i] ? ").to(gpu)\n" : ")\n", file);
	}
	fprintf(file, "result = %s\n", line_text(&reproducer->call));
	fputs("results = list(result) if isinstance(result, (tuple, list)) else [result]\n", file);
	FOR_EACH_ITEM(i, number, reproducer->statistics)
		fprintf(file, "results.append(t%jd)  # a running statistic, which it has updated\n",
			(intmax_t)json_integer_value(number));
	fputs("for tensor in results:\n"
	      "    if isinstance(tensor, torch.Tensor):\n"
	      "        print(f\"{tensor.isnan().sum()} NaN and {tensor.isinf().sum()} Inf in {list(tensor.shape)}\")\n",
	      file);
	return NULL;
}

static struct tcgd_error *write_both(struct session *session, struct reproducer *reproducer, const json_t *call,
				     const char *script, const char *tensors)
{
	struct tcgd_error *error = add_call(reproducer, call)
		?: whole_file_write(tensors, write_tensors, reproducer) ?: whole_file_write(script, write_script, reproducer);
	if (error)
		return error;
	size_t size = 0;
	for (size_t i = 0; i < reproducer->count; i++)
		size += size_of(&reproducer->operands[i]);
	say(&session->out, "Wrote %s, which calls %s, and %s, which holds its %s: %s.", short_path(script),
	    tcgd_json_get_text(call, "operator"), short_path(tensors),
	    count_label((int64_t)reproducer->count, "input tensor").text, count_label((int64_t)size, "byte").text);
	return NULL;
}

struct tcgd_error *do_repro(struct session *session, const struct call *call)
{
	char script[PATH_MAX];
	struct tcgd_error *error = parse_path(call->words[0], script);
	if (error)
		return error;
	size_t length = strlen(script);
	if (length < 4 || strcmp(script + length - 3, ".py") != 0 || script[length - 4] == '/')
		return tcgd_error_new("%s must be a name that ends in .py", call->words[0]);
	AUTO_LINE tensors = { 0 };
	line_add(&tensors, "%.*s.bin", (int)length - 3, script);
	bool force = call_option(call, "--force"), pending = false;
	if ((error = whole_file_check(script, force) ?: whole_file_check(line_text(&tensors), force)))
		return error;
	const struct stop *stop = session->run.current;
	if (!stop)
		return no_stop(session, call);
	if ((error = why_ask(session, call, &pending)) || pending)
		return error;
	const json_t *answer = json_object_get(stop->json, "why"), *operation = json_object_get(answer, "call");
	if (json_object_get(answer, "obstacle"))
		return tcgd_error_new("the operation cannot be run again: %s", tcgd_json_get_text(answer, "obstacle"));
	if (!operation)
		return tcgd_error_new(
			!answer ? "no operation was run again at this stop; a dump needs `why` or `repro` before it"
			: json_object_get(answer, "origin") ? "the operation's inputs could not be kept"
							    : "no operation was found to make this value; see `why`");
	struct reproducer *reproducer = new_array(1, sizeof(*reproducer));
	reproducer->stop = stop;
	reproducer->statistics = json_object_get(operation, "statistics");
	error = write_both(session, reproducer, operation, script, line_text(&tensors));
	line_clear(&reproducer->call);
	free(reproducer);
	return error;
}
