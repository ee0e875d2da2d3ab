/* The lines that scripts expect of `tcgd-memory summary`. */
#include "repl/report/cudagraph_debug/reports.h"
#include "repl/report/memory/page.h"

static struct label number_or_none(const json_t *object, const char *key)
{
	int64_t number = tcgd_json_get_int(object, key);
	return number < 0 ? label_of("None") : label_of("%jd", (intmax_t)number);
}

void report_plain_summary(const struct page *page, const json_t *report)
{
	const json_t *run = json_object_get(report, "run"), *points = json_object_get(report, "points");
	say(page->output, "Memory run '%s'", tcgd_json_get_text(run, "name"));
	say(page->output, "  complete=%s points=%zu rank=%s world_size=%s",
	    tcgd_json_get_bool(run, "complete") ? "True" : "False", json_array_size(points),
	    number_or_none(run, "rank").text, number_or_none(run, "world_size").text);
	FOR_EACH_ITEM(i, point, points) {
		const json_t *state = json_object_get(point, "state"), *warnings = json_object_get(point, "warnings");
		say(page->output,
		    "  [%zu] %s: observations=%s pools=%s allocated=%s reserved=%s active=%s requested=%s", i,
		    tcgd_json_get_text(point, "label"), number_or_none(point, "observation_count").text,
		    number_or_none(point, "pool_count").text, bytes_at(state, "allocated_bytes").text,
		    bytes_at(state, "reserved_bytes").text, bytes_at(state, "active_bytes").text,
		    bytes_at(state, "requested_bytes").text);
		FOR_EACH_ITEM(j, warning, warnings)
			say(page->output, "    warning: %s", json_string_value(warning));
	}
}
