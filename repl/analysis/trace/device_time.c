/* How a rank's time on its devices divides into computing, communicating, moving memory and idling. */
#include <stdio.h>

#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/order.h"

#define MIXES (1 << WORK_OTHER)

struct covers {
	struct cover all, of_type[WORK_TYPES];
};

static void covers_clear(struct covers *covers)
{
	cover_clear(&covers->all);
	for (int type = 0; type < WORK_TYPES; type++)
		cover_clear(&covers->of_type[type]);
}

static void cover_work(struct study *study, const struct trace *trace, struct covers *covers)
{
	AUTO_ORDER work = { 0 };
	study_expects_work(study, trace);
	FOR_EACH_EVENT(event, trace)
		if (event->is_work && event->selected)
			order_add(&work, (struct entry){ .time = event->start, .event = event });
	order_sort(&work);
	for (size_t i = 0; i < work.count; i++) {
		const struct trace_event *event = work.entries[i].event;
		cover_add(&covers->all, event);
		cover_add(&covers->of_type[event->type], event);
	}
}

void analyse_temporal(struct study *study, const struct trace *trace, json_t *rank)
{
	TCGD_CLEANUP(covers_clear) struct covers covers = { 0 };
	cover_work(study, trace, &covers);
	const struct cover *all = &covers.all;
	int64_t span = all->count ? all->parts[all->count - 1].end - all->parts[0].start : 0;
	int64_t busy = cover_length(all), compute = cover_length(&covers.of_type[WORK_COMPUTE]);
	row_extend(study, rank, "{so so so so so so so}", "idle_us", micros(span - busy), "compute_us", micros(compute),
		   "non_compute_us", micros(busy - compute), "span_us", micros(span), "idle_percent",
		   percent(span - busy, span), "compute_percent", percent(compute, span), "non_compute_percent",
		   percent(busy - compute, span));
}

/** For each set of types, as a bit mask, the time in which exactly those ran. */
static void measure_mixes(const struct covers *covers, int64_t *times)
{
	size_t next[WORK_OTHER] = { 0 };
	for (int64_t now = INT64_MIN, until; now != INT64_MAX; now = until) {
		unsigned mix = 0;
		until = INT64_MAX;
		for (int type = 0; type < WORK_OTHER; type++) {
			const struct cover *cover = &covers->of_type[type];
			while (next[type] < cover->count && cover->parts[next[type]].end <= now)
				next[type]++;
			if (next[type] == cover->count)
				continue;
			const struct interval *part = &cover->parts[next[type]];
			mix |= (unsigned)(part->start <= now) << type;
			until = earlier(until, part->start <= now ? part->end : part->start);
		}
		if (mix)
			times[mix] += until - now;
	}
}

static json_t *mix_name(unsigned mix)
{
	char name[64];
	int length = 0;
	for (int type = 0; type < WORK_OTHER; type++)
		if (mix & 1U << type)
			length += snprintf(name + length, sizeof(name) - (size_t)length, "%s%s", length ? " and " : "",
					   work_type_names[type]);
	return json_stringn(name, (size_t)length);
}

void analyse_overlap(struct study *study, const struct trace *trace, json_t *rank)
{
	TCGD_CLEANUP(covers_clear) struct covers covers = { 0 };
	int64_t times[MIXES] = { 0 }, busy = 0, hidden = 0;
	cover_work(study, trace, &covers);
	measure_mixes(&covers, times);
	for (unsigned mix = 1; mix < MIXES; mix++) {
		busy += times[mix];
		hidden += mix & 1U << WORK_COMPUTE && mix & 1U << WORK_COMMUNICATION ? times[mix] : 0;
	}
	int64_t communication = cover_length(&covers.of_type[WORK_COMMUNICATION]);
	row_extend(study, rank, "{so so so so}", "communication_us", micros(communication), "overlapped_us",
		   micros(hidden), "exposed_us", micros(communication - hidden), "overlap_percent",
		   percent(hidden, communication));
	json_t *table = table_add(study, rank, "types");
	for (unsigned mix = 1; mix < MIXES; mix++)
		if (times[mix])
			row_add(study, table, "{so so so}", "type", mix_name(mix), "total_us", micros(times[mix]),
				"percent", percent(times[mix], busy));
	table_sort(table, "total_us");
}
