/* The ranks that keep the others waiting in collectives. */
#include <math.h>

#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/order.h"
#include "repl/analysis/trace/tally.h"
#include "runtime/base/text.h"

/** A straggler waits less than the other ranks by at least this percentage of its time on the device. */
#define LEAST_LEAD 2

/** One rank's figures. `last` is how often it arrived last. */
struct rank_waits {
	json_int_t collectives, last;
	int64_t waited, first_start, last_end;
	bool straggles;
};

/** Each entry's group stands for a step, a kernel's name and a process group; its time is the place of its rank. */
static void find_collectives(struct study *study, struct rank_waits *ranks, struct order *kernels)
{
	AUTO_TALLIES kinds = { 0 };
	FOR_EACH_TRACE(trace, &study->set) {
		struct rank_waits *waits = &ranks[trace - study->set.traces];
		*waits = (struct rank_waits){ .first_start = INT64_MAX };
		FOR_EACH_EVENT(event, trace) {
			if (!event->is_work || !event->selected)
				continue;
			waits->first_start = earlier(waits->first_start, event->start);
			waits->last_end = later(waits->last_end, event_end(event));
			if (event->type != WORK_COMMUNICATION)
				continue;
			TCGD_AUTO_FREE char *key = tcgd_text_format("%d %s %s", event->step,
								    trace_arg_text(trace, event, "Process Group Name"),
								    event_name(trace, event));
			struct tally *kind = tally_of_text(&kinds, key, event);
			const struct trace_event *launch = event_launch(trace, event);
			order_add(kernels, (struct entry){ kind - kinds.items, trace - study->set.traces,
							   (launch ? launch : event)->start, event });
		}
	}
	order_sort(kernels);
}

/** A collective ends on all ranks together, so the shortest kernel is that of the last to arrive. No clock is shared.
 */
static void compare_ranks(struct rank_waits *ranks, const struct entry *kernels, size_t count)
{
	size_t each = 1;
	while (each < count && kernels[each].time == kernels[0].time)
		each++;
	bool pairs_up = each < count && count % each == 0;
	for (size_t i = 1; pairs_up && i < count; i++)
		pairs_up = (kernels[i].time == kernels[i - 1].time) == (i % each != 0);
	for (size_t turn = 0; pairs_up && turn < each; turn++) {
		const struct entry *last = &kernels[turn];
		for (size_t i = turn; i < count; i += each)
			last = kernels[i].event->duration < last->event->duration ? &kernels[i] : last;
		ranks[last->time].last++;
		for (size_t i = turn; i < count; i += each) {
			ranks[kernels[i].time].collectives++;
			ranks[kernels[i].time].waited += kernels[i].event->duration - last->event->duration;
		}
	}
}

/** How much less a rank waited than the median of the others. */
static int64_t lead_of(const struct trace_set *set, const struct rank_waits *ranks, size_t rank)
{
	AUTO_ORDER others = { 0 };
	for (size_t i = 0; ranks[rank].collectives && i < set->count; i++)
		if (i != rank && ranks[i].collectives)
			order_add(&others, (struct entry){ .time = ranks[i].waited, .event = set->traces[i].events });
	order_sort(&others);
	return others.count ? others.entries[others.count / 2].time - ranks[rank].waited : 0;
}

static void judge_by_waits(struct study *study, struct rank_waits *ranks, json_t *table)
{
	AUTO_ORDER kernels = { 0 };
	bool any = false;
	find_collectives(study, ranks, &kernels);
	for (size_t first = 0, end; first < kernels.count; first = end) {
		end = order_group_end(&kernels, first);
		compare_ranks(ranks, &kernels.entries[first], end - first);
	}
	for (size_t i = 0; i < study->set.count; i++) {
		const struct rank_waits *waits = &ranks[i];
		int64_t lead = later(lead_of(&study->set, ranks, i), 0), span = waits->last_end - waits->first_start;
		ranks[i].straggles = lead && lead >= span / 100 * LEAST_LEAD;
		any |= waits->collectives > 0;
		row_extend(study, json_array_get(table, i), "{sI sI so so so}", "collectives", waits->collectives,
			   "arrived_last", waits->last, "waited_us", micros(waits->waited), "delay_us", micros(lead),
			   "delay_percent", percent(lead, span));
	}
	if (!any)
		study_warn(study, "no collective's kernels are on two ranks or more, so no straggler can be found");
}

static int64_t mean_step_time(struct study *study)
{
	AUTO_TALLIES steps = { 0 };
	struct interval all = { INT64_MAX, 0 };
	FOR_EACH_TRACE(trace, &study->set) {
		FOR_EACH_EVENT(event, trace) {
			if (!event->selected || event->step == NONE)
				continue;
			tally_of_pair(&steps, event->step, 0, event);
			all = (struct interval){ earlier(all.start, event->start), later(all.end, event_end(event)) };
		}
	}
	return steps.count ? (all.end - all.start) / (int64_t)steps.count : 0;
}

/** The last long NCCL kernel of each stream and name (the group), step (the time) and rank (the tie). */
static void find_long_kernels(struct study *study, struct order *kernels)
{
	AUTO_TALLIES kinds = { 0 };
	int64_t least = mean_step_time(study) / 100;
	FOR_EACH_TRACE(trace, &study->set) {
		FOR_EACH_EVENT(event, trace) {
			if (!event->selected || event->stream <= 0 || event->step <= 0 || event->duration < least ||
			    !starts_with(event_name(trace, event), "nccl"))
				continue;
			TCGD_AUTO_FREE char *key =
				tcgd_text_format("%jd %s", (intmax_t)event->stream, event_name(trace, event));
			struct tally *kind = tally_of_text(&kinds, key, event);
			order_add(kernels,
				  (struct entry){ kind - kinds.items, event->step, trace - study->set.traces, event });
		}
	}
	order_sort(kernels);
	size_t kept = 0;
	for (size_t i = 0; i < kernels->count; i++)
		if (i + 1 == kernels->count ||
		    memcmp(&kernels->entries[i], &kernels->entries[i + 1], offsetof(struct entry, event)) != 0)
			kernels->entries[kept++] = kernels->entries[i];
	kernels->count = kept;
}

static size_t step_end(const struct order *kernels, size_t place)
{
	return order_search(kernels, kernels->entries[place].group, kernels->entries[place].time + 1);
}

/** The group whose durations differ most between ranks. */
static int64_t most_uneven(const struct order *kernels)
{
	int64_t best = NONE;
	double most = -1;
	for (size_t i = 0; i < kernels->count;) {
		int64_t group = kernels->entries[i].group;
		double deviations = 0, steps = 0;
		while (order_at(kernels, i, group)) {
			struct tally durations = { 0 };
			for (size_t end = step_end(kernels, i); i < end; i++)
				tally_add(&durations, kernels->entries[i].event->duration);
			deviations += durations.count > 1 ? sqrt(durations.squares / (double)(durations.count - 1)) : 0;
			steps += durations.count > 1;
		}
		if (steps && deviations / steps > most) {
			most = deviations / steps;
			best = group;
		}
	}
	return best;
}

/** As HolisticTraceAnalysis does: in each step, the ranks that start the most uneven collective last get a vote. */
static void judge_by_votes(struct study *study, struct rank_waits *ranks, json_t *table)
{
	AUTO_ORDER kernels = { 0 };
	find_long_kernels(study, &kernels);
	int64_t group = most_uneven(&kernels);
	for (size_t first = order_search(&kernels, group, 0), end; order_at(&kernels, first, group); first = end) {
		end = step_end(&kernels, first);
		for (size_t i = first; i < end; i++) {
			int64_t later_ranks = 0;
			for (size_t j = first; j < end; j++)
				later_ranks += kernels.entries[j].event->start > kernels.entries[i].event->start;
			ranks[kernels.entries[i].tie].last += later_ranks < study->question->candidates;
		}
	}
	for (size_t i = 0; i < study->set.count; i++) {
		json_int_t votes = ranks[i].last, ahead = 0;
		for (size_t j = 0; j < study->set.count; j++)
			ahead += ranks[j].last > votes || (ranks[j].last == votes && j < i);
		ranks[i].straggles = votes && ahead < study->question->candidates;
		row_extend(study, json_array_get(table, i), "{sI}", "arrived_last", votes);
	}
	if (group == NONE)
		study_warn(study,
			   "no long NCCL kernel of a step is on two ranks or more, so no straggler can be found");
}

void analyse_stragglers(struct study *study)
{
	TCGD_AUTO_FREE struct rank_waits *ranks = new_array(study->set.count, sizeof(*ranks));
	json_t *table = table_add(study, study->answer, "ranks");
	FOR_EACH_TRACE(trace, &study->set) {
		row_add(study, table, "{sI}", "rank", (json_int_t)trace->rank);
		study_expects_work(study, trace);
	}
	(study->question->hta ? judge_by_votes : judge_by_waits)(study, ranks, table);
	for (size_t i = 0; i < study->set.count; i++)
		row_extend(study, json_array_get(table, i), "{sb}", "straggler", ranks[i].straggles);
}
