/* CUPTI's hardware counters, with the operators that launched each kernel. */
#include <fnmatch.h>

#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/tree.h"

/** How many floating-point operations one count of a counter stands for. */
static int operations_per_count(const char *counter)
{
	static const char *const patterns[] = { "smsp__sass_thread_inst_executed_op_[fhd]add_pred_on.sum",
						"smsp__sass_thread_inst_executed_op_[fhd]mul_pred_on.sum",
						"smsp__sass_thread_inst_executed_op_[fhd]fma_pred_on.sum" };
	for (size_t i = 0; i < TCGD_LENGTH(patterns); i++)
		if (fnmatch(patterns[i], counter, 0) == 0)
			return strstr(counter, "fma") ? 2 : 1;
	return 0;
}

/** A launch through the runtime may show again as the driver's call inside it. */
static void find_launches(const struct trace *trace, const struct tree *tree, struct order *launches)
{
	FOR_EACH_EVENT(event, trace) {
		const struct trace_event *parent = tree_parent(trace, tree, event);
		if (event->category == CATEGORY_CALL && is_kernel_launch(event_name(trace, event)) &&
		    !(parent && parent->category == CATEGORY_CALL))
			order_add_span(launches, 0, event);
	}
	order_sort(launches);
}

static json_t *operators_over(const struct trace *trace, const struct tree *tree, const struct trace_event *event)
{
	json_t *names = json_array();
	for (; event; event = tree_parent(trace, tree, event))
		if (event->category == CATEGORY_OPERATOR)
			json_array_insert_new(names, 0, name_json(trace, event));
	return names;
}

static void add_kernel(struct study *study, const struct trace *trace, const struct trace_event *event, json_t *stack,
		       json_t *table, json_t *sums)
{
	json_t *counters = json_object();
	double operations = 0;
	bool counts_operations = false;
	for (uint32_t i = event->first_arg; i < event->first_arg + event->arg_count; i++) {
		const struct trace_arg *arg = &trace->args[i];
		json_auto_t *key = tcgd_json_text(trace->keys.items[arg->key].text);
		const char *name = json_string_value(key);
		if (arg->kind < TOKEN_INTEGER || arg->kind > TOKEN_NONFINITE)
			continue;
		double value = trace_arg_number(arg);
		json_object_set_new(counters, name, trace_arg_json(trace, arg));
		json_object_set_new(sums, name, amount_json(json_number_value(json_object_get(sums, name)) + value));
		operations += operations_per_count(name) * value;
		counts_operations |= operations_per_count(name) > 0;
	}
	row_add(study, table, "{sI so sO? sO? so so so}", "index", (json_int_t)event->index, "name",
		name_json(trace, event), "outer_operator", json_array_get(stack, 0), "inner_operator",
		json_array_get(stack, json_array_size(stack) - 1), "operators", stack, "flops",
		counts_operations ? amount_json(operations) : json_null(), "counters", counters);
}

void analyse_counters(struct study *study, const struct trace *trace, json_t *rank)
{
	AUTO_TREE tree = { 0 };
	AUTO_ORDER ranges = { 0 };
	AUTO_ORDER launches = { 0 };
	json_auto_t *sums = json_object();
	json_t *totals = table_add(study, rank, "totals"), *kernels = table_add(study, rank, "kernels");
	FOR_EACH_EVENT(event, trace)
		if (event->category == CATEGORY_COUNTERS)
			order_add_span(&ranges, 0, event);
	if (!ranges.count) {
		study_warn(study, "%s has no CUPTI counters: they come from profiler_metrics in an _ExperimentalConfig",
			   trace->path);
		return;
	}
	tree_build(study, trace, &tree);
	order_sort(&ranges);
	find_launches(trace, &tree, &launches);
	for (size_t i = 0; i < ranges.count; i++) {
		const struct trace_event *event = ranges.entries[i].event, *launch = event_launch(trace, event);
		if (!launch && launches.count == ranges.count)
			launch = launches.entries[i].event;
		if (!launch)
			study_warn(study,
				   "%s has counters for %zu kernels but %zu launches, so their operators are unknown",
				   trace->path, ranges.count, launches.count);
		/* A range has no link and no true time, so it also passes the filters through its launch. */
		if (event->selected || (launch && launch->selected && !study->question->filter.has_name))
			add_kernel(study, trace, event, operators_over(trace, &tree, launch), kernels, sums);
	}
	FOR_EACH_MEMBER(name, sum, sums)
		row_add(study, totals, "{ss sO}", "counter", name, "total", sum);
	table_sort(kernels, "flops");
}
