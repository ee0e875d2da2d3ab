/* What was paired with what, and what that says of a divergence. */
#include "repl/report/format.h"
#include "repl/report/report.h"
#include "repl/report/tensor/tensors.h"

const struct column pair_columns[] = { { "probe", true }, { "reference_probe", true }, { "paired_by", true },
				       { "form", true },  { "count", false },          { 0 } };

void report_pairs(const struct output *output, const json_t *pairs)
{
	if (json_is_string(json_object_get(pairs, "summary")))
		say_in(output, STYLE_STRONG, "%s", tcgd_json_get_text(pairs, "summary"));
	else
		say_in(output, STYLE_STRONG, "%s paired, all by name and shape",
		       count_at(json_object_get(pairs, "counts"), "name", "tensor").text);
	if (json_array_size(json_object_get(pairs, "rows")))
		report_table(output, json_object_get(pairs, "rows"), pair_columns);
}

bool add_pairing(struct line *line, const json_t *pair, const char *partner)
{
	static const char *const forms[][2] = { { "reshaped", "reshaped" },
						{ "transposed", "transposed" },
						{ "fused", "and the tensors that are fused with it here" },
						{ "padded", "which has no padding" },
						{ "part", "of which it is a part" },
						{ "sum", "as a sum of two tensors" } };
	if (!json_is_string(json_object_get(pair, "paired_by")))
		return false;
	line_add(line, "  It is paired by %s with the reference's %s", tcgd_json_get_text(pair, "paired_by"), partner);
	for (size_t i = 0; i < TCGD_LENGTH(forms); i++)
		if (tcgd_json_is(pair, "form", forms[i][0]))
			line_add(line, ", %s", forms[i][1]);
	line_add(line, ".");
	return true;
}

bool add_lone_suspects(struct line *line, const json_t *suspects)
{
	static const char *const sides[][2] = { { "run", "this run" }, { "reference", "the reference" } };
	for (size_t side = 0; side < TCGD_LENGTH(sides); side++) {
		size_t count = 0;
		FOR_EACH_ITEM(i, suspect, suspects) {
			if (!tcgd_json_is(suspect, "only_in", sides[side][0]))
				continue;
			if (!count)
				line_add(line, "%sonly %s has",
					 line->length ? "; " : "  Suspects before it: ", sides[side][1]);
			line_add(line, "%s %s", count++ ? "," : "", tcgd_json_get_text(suspect, "probe"));
		}
	}
	if (line->length)
		line_add(line, ".");
	return line->length;
}
