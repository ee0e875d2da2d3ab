/* How much of each step's work was launched through graphs. */
#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/order.h"

struct shares {
	json_int_t launches, kernels, graph_kernels;
	int64_t time, graph_time;
};

static void count_event(struct shares *shares, const struct trace *trace, const struct trace_event *event)
{
	if (!event->is_work) {
		shares->launches++;
		return;
	}
	bool is_kernel = event->type != WORK_MEMORY, from_graph = is_from_graph(trace, event);
	shares->kernels += is_kernel;
	shares->graph_kernels += is_kernel && from_graph;
	shares->time += event->duration;
	shares->graph_time += from_graph ? event->duration : 0;
}

static json_t *shares_json(const struct shares *shares)
{
	return json_pack("{sI sI sI so so so so}", "graph_launches", shares->launches, "kernels", shares->kernels,
			 "graph_kernels", shares->graph_kernels, "kernel_percent",
			 percent(shares->graph_kernels, shares->kernels), "gpu_us", micros(shares->time), "graph_us",
			 micros(shares->graph_time), "time_percent", percent(shares->graph_time, shares->time));
}

void analyse_graphs(struct study *study, const struct trace *trace, json_t *rank)
{
	AUTO_ORDER events = { 0 };
	struct shares all = { 0 };
	study_expects_work(study, trace);
	FOR_EACH_EVENT(event, trace) {
		bool is_launch = event->category == CATEGORY_CALL && is_graph_launch(event_name(trace, event));
		if (event->selected && (is_launch || (event->is_work && event->type != WORK_OTHER)))
			order_add(&events, (struct entry){ .group = event->step, .event = event });
	}
	order_sort(&events);
	json_t *table = table_add(study, rank, "steps");
	for (size_t i = 0; i < events.count;) {
		struct shares shares = { 0 };
		json_t *row = row_add(study, table, "{so}", "step", tcgd_json_optional(events.entries[i].group));
		for (size_t end = order_group_end(&events, i); i < end; i++) {
			count_event(&shares, trace, events.entries[i].event);
			count_event(&all, trace, events.entries[i].event);
		}
		row_extend(study, row, "o", shares_json(&shares));
	}
	row_extend(study, rank, "o", shares_json(&all));
}
