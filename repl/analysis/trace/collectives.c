/* Collectives by kind, with their sizes and the bandwidth that they reached. */
#include <string.h>

#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/order.h"
#include "repl/analysis/trace/tally.h"

/* Larger counts are damage, and their sums could overflow. */
#define MOST_ELEMENTS (INT64_C(1) << 36)

enum sum {
	IN_ELEMENTS,
	OUT_ELEMENTS,
	MOVED_ELEMENTS
};

/** Of PyTorch's scalar types; 0 if it is not known. */
static int element_size(const char *dtype)
{
	static const struct {
		const char *prefix;
		int size;
	} types[] = { { "Float8", 1 }, { "Float4", 1 }, { "Float", 4 },        { "BFloat16", 2 },      { "Half", 2 },
		      { "Double", 8 }, { "Long", 8 },   { "Int", 4 },          { "Short", 2 },         { "Byte", 1 },
		      { "Char", 1 },   { "Bool", 1 },   { "ComplexFloat", 8 }, { "ComplexDouble", 16 } };
	for (size_t i = 0; i < TCGD_LENGTH(types); i++)
		if (starts_with(dtype, types[i].prefix))
			return types[i].size;
	return 0;
}

/** The share of a message that crosses each rank's link, as nccl-tests reckon their bus bandwidth. */
static double bus_factor(const char *collective, int64_t size)
{
	double others = size > 0 ? (double)(size - 1) / (double)size : 0;
	if (strcasestr(collective, "allreduce") || strcasestr(collective, "all_reduce"))
		return 2 * others;
	return strcasestr(collective, "gather") || strcasestr(collective, "scatter") ||
			       strcasestr(collective, "all_to_all") || strcasestr(collective, "alltoall")
		       ? others
		       : 1;
}

static int64_t elements_of(const struct trace *trace, const struct trace_event *event, const char *key)
{
	int64_t count = trace_arg_integer(trace, event, key, 0);
	return count < 0 || count > MOST_ELEMENTS ? 0 : count;
}

static json_t *text_or_null(const char *text)
{
	return *text ? tcgd_json_text(text) : json_null();
}

/** Older traces tell only the kernel's name. */
static json_t *describe_kind(const struct trace *trace, const struct trace_event *event)
{
	const char *collective = trace_arg_text(trace, event, "Collective name");
	TCGD_AUTO_FREE char *name = short_name(event_name(trace, event));
	return json_pack("{so ss so so so}", "collective", tcgd_json_text(*collective ? collective : name), "side",
			 event->is_work ? "device" : "host", "dtype",
			 text_or_null(trace_arg_text(trace, event, "dtype")), "group",
			 text_or_null(trace_arg_text(trace, event, "Process Group Name")), "group_size",
			 tcgd_json_optional(trace_arg_integer(trace, event, "Group size", NONE)));
}

static json_t *describe_traffic(const struct tally *tally, const json_t *kind)
{
	double bytes = (double)tally->sums[MOVED_ELEMENTS] * element_size(tcgd_json_get_text(kind, "dtype"));
	double rate = tally->event->is_work && tally->total > 0 ? bytes / (double)tally->total : 0;
	double factor = bus_factor(tcgd_json_get_text(kind, "collective"), tcgd_json_get_int(kind, "group_size"));
	bool has_sizes = *tcgd_json_get_text(kind, "dtype");
	return json_pack("{sI so so so so so so}", "count", (json_int_t)tally->count, "total_us", micros(tally->total),
			 "in_elements", tcgd_json_optional(has_sizes ? tally->sums[IN_ELEMENTS] : NONE), "out_elements",
			 tcgd_json_optional(has_sizes ? tally->sums[OUT_ELEMENTS] : NONE), "bytes",
			 bytes ? amount_json(bytes) : json_null(), "gb_per_s", rate ? json_real(rate) : json_null(),
			 "bus_gb_per_s", rate ? json_real(rate * factor) : json_null());
}

void analyse_collectives(struct study *study, const struct trace *trace, json_t *rank)
{
	AUTO_TALLIES kinds = { 0 };
	FOR_EACH_EVENT(event, trace) {
		if (!event->selected || !((event->is_work && event->type == WORK_COMMUNICATION) ||
					  *trace_arg_text(trace, event, "Collective name")))
			continue;
		json_auto_t *kind = describe_kind(trace, event);
		TCGD_AUTO_FREE char *key = insist(json_dumps(kind, JSON_COMPACT));
		struct tally *tally = tally_of_text(&kinds, key, event);
		int64_t in = elements_of(trace, event, "In msg nelems"),
			out = elements_of(trace, event, "Out msg nelems");
		tally_add(tally, event->duration);
		tally->sums[IN_ELEMENTS] += in;
		tally->sums[OUT_ELEMENTS] += out;
		tally->sums[MOVED_ELEMENTS] += later(in, out);
	}
	if (!kinds.count)
		study_warn(study, "%s has no collectives", trace->path);
	json_t *table = table_add(study, rank, "collectives");
	for (size_t i = 0; i < kinds.count; i++) {
		json_t *row = row_add(study, table, "o", describe_kind(trace, kinds.items[i].event));
		row_extend(study, row, "o", describe_traffic(&kinds.items[i], row));
	}
	table_sort(table, "total_us");
}
