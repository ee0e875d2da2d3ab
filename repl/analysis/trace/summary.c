/* One screen on a job: where the time went, and which analysis to ask next. It is drawn from their answers. */
#include <math.h>

#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/order.h"
#include "repl/analysis/trace/tally.h"

/** What is worth a look, when its percentage reaches `least` on some rank. */
enum topic {
	STRAGGLER,
	EXPOSED,
	STARVED,
	COPYING,
	SHORT_KERNELS,
	FULL_QUEUE,
	SYNCHRONISING,
	ONE_KERNEL,
	ONE_OPERATOR,
	GRAPHED,
	TOPICS
};

static const struct {
	double least;
	const char *command, *meaning;
} topics[TOPICS] = {
	[STRAGGLER] = { 0, "trace stragglers", "of the time, other ranks wait for this one" },
	[EXPOSED] = { 10, "trace overlap", "of the time is communication that no computation hides" },
	[STARVED] = { 20, "trace idle", "of the time, the GPU has nothing to do" },
	[COPYING] = { 10, "trace bandwidth", "of the time is copies that nothing hides" },
	[SHORT_KERNELS] = { 30, "trace launches", "of launches take longer than their work" },
	[FULL_QUEUE] = { 5, "trace queue", "of the time a launch queue is full: the GPU sets the pace" },
	[SYNCHRONISING] = { 10, "trace critical-path", "of the time, the host waits for the GPU" },
	[ONE_KERNEL] = { 30, "trace kernels", "of the GPU's work is one kernel" },
	[ONE_OPERATOR] = { 20, "trace stacks", "of the operators' time is in one of them" },
	[GRAPHED] = { 0, "trace graphs", "of the GPU's work is launched through graphs" },
};

struct summary {
	struct study *study;
	struct tallies kernels, operators;
	struct {
		double percent;
		int64_t rank;
	} worst[TOPICS];
};

static void note(struct summary *summary, enum topic topic, int64_t rank, double percentage)
{
	if (isfinite(percentage) && percentage > summary->worst[topic].percent) {
		summary->worst[topic].percent = percentage;
		summary->worst[topic].rank = rank;
	}
}

static json_t *ask(struct study *study, rank_analysis *analysis, const struct trace *trace)
{
	json_t *answer = json_object();
	analysis(study, trace, answer);
	return answer;
}

/** The largest of a column in a table, among the rows whose `key` is `text` if one is given. */
static double largest(const json_t *answer, const char *table, const char *column, const char *key, const char *text)
{
	double most = 0;
	FOR_EACH_ITEM(i, row, json_object_get(answer, table))
		if (!key || tcgd_json_is(row, key, text))
			most = fmax(most, tcgd_json_get_real(row, column));
	return most;
}

/** Add a rank's rows to those of the job, by name. Times are kept in `mean`, which cannot overflow. */
static void merge(struct tallies *names, const json_t *rows, const char *column)
{
	FOR_EACH_ITEM(i, row, rows) {
		struct tally *tally = tally_of_text(names, tcgd_json_get_text(row, "name"), NULL);
		tally->count += tcgd_json_get_int(row, "count");
		tally->mean += tcgd_json_get_real(row, column);
	}
}

static void look_at_devices(struct summary *summary, const struct trace *trace, json_t *rank)
{
	struct study *study = summary->study;
	analyse_temporal(study, trace, rank);
	double scale = 100 / tcgd_json_get_real(rank, "span_us");
	json_auto_t *overlap = ask(study, analyse_overlap, trace), *kernels = ask(study, analyse_kernels, trace);
	json_auto_t *launches = ask(study, analyse_launches, trace), *queue = ask(study, analyse_queue, trace);
	json_auto_t *graphs = ask(study, analyse_graphs, trace);
	merge(&summary->kernels, json_object_get(kernels, "kernels"), "total_us");
	note(summary, STARVED, trace->rank, tcgd_json_get_real(rank, "idle_percent"));
	note(summary, EXPOSED, trace->rank, scale * tcgd_json_get_real(overlap, "exposed_us"));
	note(summary, COPYING, trace->rank, scale * largest(overlap, "types", "total_us", "type", "memory"));
	note(summary, SHORT_KERNELS, trace->rank,
	     100 * tcgd_json_get_real(launches, "short_kernels") / tcgd_json_get_real(launches, "count"));
	note(summary, FULL_QUEUE, trace->rank, largest(queue, "streams", "blocked_percent", NULL, NULL));
	note(summary, ONE_KERNEL, trace->rank, largest(kernels, "kernels", "percent", "type", "compute"));
	note(summary, GRAPHED, trace->rank, tcgd_json_get_real(graphs, "time_percent"));
}

static void look_at_host(struct summary *summary, const struct trace *trace, json_t *rank)
{
	struct study *study = summary->study;
	AUTO_ORDER waits = { 0 };
	AUTO_COVER waiting = { 0 };
	struct tally steps = { 0 };
	struct interval all = { INT64_MAX, 0 };
	json_int_t count = 0;
	FOR_EACH_EVENT(event, trace) {
		if (!event->selected)
			continue;
		count++;
		all = (struct interval){ earlier(all.start, event->start), later(all.end, event_end(event)) };
		if (event->category == CATEGORY_CALL && is_synchronisation(event_name(trace, event)))
			order_add_span(&waits, 0, event);
		if (event->category < CATEGORY_KERNEL && step_named(event_name(trace, event)) != NONE)
			tally_add(&steps, event->duration);
	}
	order_sort(&waits);
	for (size_t i = 0; i < waits.count; i++)
		cover_add(&waiting, waits.entries[i].event);
	note(summary, SYNCHRONISING, trace->rank, 100 * (double)cover_length(&waiting) / (double)(all.end - all.start));
	row_extend(study, rank, "{ss? sI sI so}", "vendor", trace_vendor(trace, study->question->hta), "spans", count,
		   "steps", (json_int_t)steps.count, "step_us",
		   steps.count ? micros(steps.total / steps.count) : json_null());
	json_auto_t *operators = json_array();
	list_operators(study, trace, operators);
	merge(&summary->operators, operators, "self_us");
}

/** @return The percentage of the first row. */
static double list_merged(struct study *study, const struct tallies *names, const char *key, const char *column)
{
	json_t *table = table_add(study, study->answer, key);
	double total = 0;
	for (size_t i = 0; i < names->count; i++)
		total += names->items[i].mean;
	for (size_t i = 0; i < names->count; i++) {
		const struct tally *tally = &names->items[i];
		row_add(study, table, "{ss sI so so}", "name", names->keys.items[i].text, "count",
			(json_int_t)tally->count, column, amount_json(tally->mean), "percent",
			total > 0 ? json_real(100 * tally->mean / total) : json_null());
	}
	table_sort(table, column);
	return tcgd_json_get_real(json_array_get(table, 0), "percent");
}

static void look_at_stragglers(struct summary *summary)
{
	analyse_stragglers(summary->study);
	FOR_EACH_ITEM(i, rank, json_object_get(summary->study->answer, "ranks"))
		if (tcgd_json_get_bool(rank, "straggler"))
			note(summary, STRAGGLER, tcgd_json_get_int(rank, "rank"),
			     tcgd_json_get_real(rank, "delay_percent"));
}

static bool communicates(const struct trace_set *set)
{
	FOR_EACH_TRACE(trace, set)
		FOR_EACH_EVENT(event, trace)
			if (event->is_work && event->selected && event->type == WORK_COMMUNICATION)
				return true;
	return false;
}

void analyse_summary(struct study *study)
{
	struct summary summary = { .study = study };
	if (study->set.count > 1 && !study->question->hta && communicates(&study->set))
		look_at_stragglers(&summary);
	json_t *ranks = table_add(study, study->answer, "ranks");
	FOR_EACH_TRACE(trace, &study->set) {
		json_t *rank = row_add(study, ranks, "{sI}", "rank", (json_int_t)trace->rank);
		look_at_host(&summary, trace, rank);
		if (study_expects_work(study, trace))
			look_at_devices(&summary, trace, rank);
	}
	list_merged(study, &summary.kernels, "kernels", "total_us");
	double first = list_merged(study, &summary.operators, "operators", "self_us");
	if (!summary.kernels.count)
		note(&summary, ONE_OPERATOR, study->set.traces[0].rank, first);
	json_t *findings = table_add(study, study->answer, "findings");
	for (int i = 0; i < TOPICS; i++)
		if (summary.worst[i].percent > 0 && summary.worst[i].percent >= topics[i].least)
			row_add(study, findings, "{sI sf ss ss}", "rank", (json_int_t)summary.worst[i].rank, "percent",
				summary.worst[i].percent, "finding", topics[i].meaning, "command", topics[i].command);
	tallies_clear(&summary.kernels);
	tallies_clear(&summary.operators);
}
