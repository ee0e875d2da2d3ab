/* What two runs were given that differs, and the libraries that have changed, for stops and for comparisons. */
#include "repl/report/format.h"
#include "repl/report/report.h"

static void add_how(struct line *line, const json_t *given)
{
	const json_t *value = json_object_get(given, "value"), *was = json_object_get(given, "was");
	line_add(line, "%s", tcgd_json_get_text(given, "probe"));
	if (value) {
		int digits = digits_to_tell_apart(value, was);
		line_add(line, " is ");
		add_value(line, value, digits);
		line_add(line, ", and was ");
		add_value(line, was, digits);
		line_add(line, " in the reference");
	} else if (tcgd_json_get_bool(given, "absent")) {
		line_add(line, " is absent, and the reference had it");
	} else if (json_object_get(given, "factor")) {
		line_add(line, " is %.7g times the reference's", tcgd_json_get_real(given, "factor"));
	} else {
		line_add(line, " differs from the reference's");
		if (json_object_get(given, "rel_l2"))
			line_add(line, " (relative L2 about %.2g)", tcgd_json_get_real(given, "rel_l2"));
	}
}

void add_given_source(struct line *line, const json_t *given, bool is_resumed)
{
	const json_t *source = json_array_get(json_object_get(given, "first"), 0);
	line_add(line, "The source is %s: ",
		 tcgd_json_is(source, "kind", "weight")   ? "a weight"
		 : tcgd_json_is(source, "kind", "state")  ? "the optimizer's state"
		 : tcgd_json_is(source, "kind", "labels") ? "an input of the loss"
		 : tcgd_json_is(source, "kind", "rng")    ? "the random number generator"
							  : "a hyperparameter");
	add_how(line, source);
	if (is_resumed && !tcgd_json_is(source, "kind", "labels"))
		line_add(line, ", so it%s was not restored",
			 tcgd_json_is(source, "kind", "hyperparameter") ? " or its schedule" : "");
	line_add(line, ".");
}

bool add_other_givens(struct line *line, const json_t *given, bool has_source)
{
	const json_t *listed = json_object_get(given, "first");
	int64_t more = tcgd_json_get_int(given, "count") - (int64_t)json_array_size(listed);
	if (json_array_size(listed) <= has_source)
		return false;
	line_add(line, has_source ? "These differ too: " : "These differ, and are not known to be the cause: ");
	for (size_t i = has_source; i < json_array_size(listed); i++)
		line_add(line, "%s%s", i > has_source ? ", " : "",
			 tcgd_json_get_text(json_array_get(listed, i), "probe"));
	if (more > 0)
		line_add(line, " and %jd more", (intmax_t)more);
	line_add(line, ".");
	return true;
}

void add_changed_library(struct line *line, const json_t *change)
{
	line_add(line, "The library %s is %s, and was %s in the reference.", tcgd_json_get_text(change, "name"),
		 tcgd_json_get_text(change, "now"), tcgd_json_get_text(change, "was"));
}
