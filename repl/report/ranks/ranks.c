#include "repl/report/ranks/ranks.h"

#define RANGES_SHOWN 8

static intmax_t rank_at(const json_t *ranks, size_t index)
{
	return json_integer_value(json_array_get(ranks, index));
}

void add_ranks(struct line *line, const json_t *ranks)
{
	size_t count = json_array_size(ranks), i = 0;
	line_add(line, count == 1 ? "rank" : "ranks");
	for (int shown = 0; i < count && shown < RANGES_SHOWN; shown++) {
		size_t last = i;
		while (last + 1 < count && (uintmax_t)rank_at(ranks, last + 1) == (uintmax_t)rank_at(ranks, last) + 1)
			last++;
		line_add(line, "%s %jd", i ? "," : "", rank_at(ranks, i));
		if (last > i + 1)
			line_add(line, " to %jd", rank_at(ranks, i = last));
		i++;
	}
	if (i < count)
		line_add(line, " and %zu more", count - i);
}

void add_drift(struct line *line, const json_t *stop)
{
	const json_t *drift = json_object_get(stop, "drift");
	line_add(line, " on ");
	add_ranks(line, json_object_get(drift, "odd"));
	line_add(line, " differs from ");
	add_ranks(line, json_object_get(drift, "agreeing"));
}

void report_drift(const struct output *output, const json_t *stop)
{
	const json_t *drift = json_object_get(stop, "drift");
	if (!drift)
		return;
	if (tcgd_json_get_bool(drift, "tied"))
		say(output,
		    "  No value has a majority, so the lowest rank's is taken as right. It may be the wrong one.");
	if (json_object_get(stop, "seen_by"))
		say(output, "  Rank %jd saw this. The odd rank did not stop here, so there are no values.",
		    (intmax_t)tcgd_json_get_int(stop, "seen_by"));
	say(output, "  Look for a learning rate, gradient, optimizer state or write to it that depends on the rank.");
}

static void add_pieces(struct line *line, int64_t pieces, int64_t ranks)
{
	if (pieces == 1)
		line_add(line, "one tensor");
	else if (ranks == 1)
		line_add(line, "the pieces of %jd calls", (intmax_t)pieces);
	else
		line_add(line, "%jd pieces on %jd ranks", (intmax_t)pieces, (intmax_t)ranks);
}

bool add_layout(struct line *line, const json_t *layout)
{
	if (tcgd_json_get_int(layout, "pieces") <= 1 && tcgd_json_get_int(layout, "reference_pieces") <= 1)
		return false;
	line_add(line, "  This is ");
	add_pieces(line, tcgd_json_get_int(layout, "pieces"), tcgd_json_get_int(layout, "ranks"));
	line_add(line, " against ");
	add_pieces(line, tcgd_json_get_int(layout, "reference_pieces"), tcgd_json_get_int(layout, "reference_ranks"));
	line_add(line, tcgd_json_get_bool(layout, "by_statistics")
			       ? "; only their statistics were compared, so the distance may be larger."
			       : ".");
	return true;
}

const char *common_factor_cause(const json_t *stop)
{
	return tcgd_json_get_bool(json_object_get(stop, "layout"), "in_all_gradients")
		       ? "The other gradients have that factor too, so look at the scale of the loss, and at whether "
			 "gradients are summed or averaged"
		       : NULL;
}

void report_layout(const struct output *output, const json_t *stop)
{
	const json_t *layout = json_object_get(stop, "layout");
	AUTO_LINE line = { 0 };
	if (add_layout(&line, layout))
		say(output, "%s", line_text(&line));
	if (json_object_get(layout, "judged_by"))
		say(output, "  The step was compared at its end, by rank %jd, so there are no values.",
		    (intmax_t)tcgd_json_get_int(layout, "judged_by"));
	else if (layout)
		say(output, "  The step was compared at its end, so there are no values.");
}

static void add_state(struct line *line, const json_t *rows, const char *state, const char *label)
{
	json_auto_t *ranks = json_array();
	FOR_EACH_ITEM(i, row, rows) {
		if (!tcgd_json_is(row, "state", state) || tcgd_json_get_bool(row, "current"))
			continue;
		int64_t first = tcgd_json_get_int(row, "rank"), end = first + tcgd_json_get_int(row, "count");
		for (int64_t rank = first; rank < end; rank++)
			json_array_append_new(ranks, json_integer(rank));
	}
	if (!json_array_size(ranks))
		return;
	line_add(line, line->length ? "; " : "  Others: ");
	add_ranks(line, ranks);
	line_add(line, " %s", label);
}

void report_other_ranks(const struct output *output, const json_t *rows, int64_t timeout, const char *remedy)
{
	AUTO_LINE line = { 0 };
	add_state(&line, rows, "stopped", "stopped too");
	add_state(&line, rows, "paused", "paused");
	add_state(&line, rows, "running", "not halted, perhaps in a collective");
	add_state(&line, rows, "ended", "ended");
	add_state(&line, rows, "missing", "not probed here");
	if (line.length)
		say(output, "%s.", line_text(&line));
	AUTO_LINE time = { 0 };
	if (timeout >= 7200)
		line_add(&time, "after %jd h", (intmax_t)timeout / 3600);
	else if (timeout >= 120)
		line_add(&time, "after %jd min", (intmax_t)timeout / 60);
	else if (timeout > 0)
		line_add(&time, "after %jd s", (intmax_t)timeout);
	else
		line_add(&time, "in the end");
	say_in(output, STYLE_FAINT, "  A rank that waits for this one in a collective times out %s%s%s%s.",
	       line_text(&time), remedy ? "; " : "", remedy ? remedy : "", remedy ? " lengthens that" : "");
}
