#include "repl/analysis/trace/kinds.h"

#include <ctype.h>

#include "repl/analysis/trace/study.h"

#define MTIA_LAUNCH "runFunction - job_prep_and_submit_for_execution"

const char *const work_type_names[WORK_TYPES] = { "compute", "communication", "memory", "other" };

static bool contains(const char *text, const char *part)
{
	return strstr(text, part);
}

static enum work_type type_for_hta(const char *name)
{
	if (ANY(starts_with, name, "nccl", "hip", "hccl") || contains(name, "ncclKernel"))
		return WORK_COMMUNICATION;
	if (ANY(starts_with, name, "Memcpy", "Memset", "dma"))
		return WORK_MEMORY;
	if (ANY(contains, name, "Memcpy", "Memset", "dma", "Sync") ||
	    ANY(starts_with, name, "Stream Wait Event", "runFunction", "job_exe", "packet", "pe_exe",
		"cpum_exe_subgraph", "collective_subgraph_execution") ||
	    (starts_with(name, "cuda") && contains(name, "LaunchKernel")))
		return WORK_OTHER;
	return WORK_COMPUTE;
}

static bool contains_in_any_case(const char *text, const char *part)
{
	return strcasestr(text, part);
}

/** Symmetric memory, and the collectives that inference engines bring along. Template arguments do not count. */
static bool is_custom_collective(const char *name)
{
	TCGD_AUTO_FREE char *function = short_name(name);
	/* Inductor names a kernel after the operations beside it, and FSDP copies a collective's tensors in and out. */
	if (ANY(starts_with, function, "triton_", "at::native::") || ANY(contains, function, "_copy_in", "_copy_out"))
		return false;
	return ANY(contains_in_any_case, function, "all_reduce", "allreduce", "all_gather", "allgather",
		   "reduce_scatter", "reducescatter", "all_to_all", "alltoall", "multimem_", "cross_device_reduce",
		   "quickreduce", "nvshmem", "rocshmem", "mscclpp", "deep_ep::", "userbuffers_");
}

/** MTIA has one category for all that a device does, so there only the name tells a copy or a wait. */
static enum work_type type_for_name(const char *name)
{
	if (ANY(starts_with, name, "nccl", "rccl", "hccl", "mscclKernel", "collective_subgraph_execution") ||
	    ANY(contains, name, "ncclKernel", "ncclDevKernel") || is_custom_collective(name))
		return WORK_COMMUNICATION;
	if (ANY(starts_with, name, "Memcpy ", "Memset ", "dma_request"))
		return WORK_MEMORY;
	return ANY(equals, name, "event_wait", "event_record") ? WORK_OTHER : WORK_COMPUTE;
}

static void classify_for_hta(const struct trace *trace, struct trace_event *event)
{
	event->is_work = event->stream != NONE;
	event->on_device = (event->stream >= 0 && event->correlation >= 0) ||
			   (event->category == CATEGORY_SYNC &&
			    ANY(equals, event_name(trace, event), "Event Sync", "Context Sync"));
}

static void classify(const struct trace *trace, struct trace_event *event)
{
	if (event->category == CATEGORY_OTHER && event->stream >= 0 && event->correlation >= 0)
		event->category = CATEGORY_KERNEL;
	event->on_device = event->category >= CATEGORY_KERNEL;
	event->duration = event->duration < 0 ? 0 : event->duration;
	if (!event->on_device || event->stream == UINT32_MAX)
		event->stream = NONE;
	if (is_stream_work(event) && event->stream == NONE && !trace_id_number(trace, event->tid, &event->stream))
		event->stream = 0;
}

void classify_events(struct trace *trace, bool hta)
{
	TCGD_AUTO_FREE uint8_t *types = new_array(trace->strings.count, 1);
	memset(types, WORK_TYPES, trace->strings.count);
	FOR_EACH_EVENT(event, trace) {
		(hta ? classify_for_hta : classify)(trace, event);
		event->type = WORK_OTHER;
		if (hta ? !event->is_work : !is_stream_work(event))
			continue;
		if (types[event->name] == WORK_TYPES)
			types[event->name] = (hta ? type_for_hta : type_for_name)(event_name(trace, event));
		bool moves_memory = event->category == CATEGORY_COPY || event->category == CATEGORY_FILL;
		event->type = !hta && moves_memory ? WORK_MEMORY : types[event->name];
		event->is_work = hta || event->type != WORK_OTHER;
	}
}

const char *trace_vendor(const struct trace *trace, bool hta)
{
	static const struct {
		const char *vendor, *launch, *prefix;
	} vendors[] = { { "NVIDIA", "cudaLaunchKernel", "cu" },
			{ "AMD", "hipLaunchKernel", "hip" },
			{ "MTIA", MTIA_LAUNCH, "runFunction" } };
	if (trace->is_mtia)
		return "MTIA";
	for (size_t i = 0; i < TCGD_LENGTH(vendors); i++)
		if (strings_find(&trace->strings, vendors[i].launch) != NO_STRING)
			return vendors[i].vendor;
	FOR_EACH_EVENT(event, trace)
		for (size_t i = 0; !hta && event->category == CATEGORY_CALL && i < TCGD_LENGTH(vendors); i++)
			if (starts_with(event_name(trace, event), vendors[i].prefix))
				return vendors[i].vendor;
	return NULL;
}

int32_t step_named(const char *name)
{
	static const char prefix[] = "ProfilerStep#";
	if (*name != *prefix || !starts_with(name, prefix) || !isdigit((unsigned char)name[strlen(prefix)]))
		return NONE;
	long step = strtol(name + strlen(prefix), NULL, 10);
	return step < INT32_MAX ? (int32_t)step : NONE;
}

const char *common_name(const char *name)
{
	return step_named(name) == NONE ? name : "ProfilerStep";
}

bool is_stream_work(const struct trace_event *event)
{
	return event->category >= CATEGORY_KERNEL && event->category <= CATEGORY_MTIA;
}

bool is_plain_launch(const char *name)
{
	return ANY(equals, name, "cudaLaunchKernel", "cudaLaunchKernelExC", "cudaMemcpyAsync", "cudaMemsetAsync",
		   MTIA_LAUNCH);
}

const struct trace_event *queueing_call(const struct trace *trace, const struct trace_event *event, bool hta)
{
	const struct trace_event *call = event->is_work ? event_launch(trace, event) : NULL;
	if (!call || !hta)
		return call;
	const char *name = event_name(trace, call);
	bool is_known = is_plain_launch(name) ||
			ANY(equals, name, "cuLaunchKernel", "cuLaunchKernelEx", "hipLaunchKernel",
			    "hipExtModuleLaunchKernel", "hipMemcpyAsync", "hipMemsetAsync", "hipMemcpyWithStream");
	return is_known ? call : NULL;
}

bool is_kernel_launch(const char *name)
{
	return (contains(name, "Launch") && contains(name, "Kernel")) || starts_with(name, "runFunction");
}

bool is_graph_launch(const char *name)
{
	return contains(name, "GraphLaunch");
}

bool is_from_graph(const struct trace *trace, const struct trace_event *event)
{
	const struct trace_event *call = event_launch(trace, event);
	return (call && is_graph_launch(event_name(trace, call))) || trace_arg_integer(trace, event, "graph id", 0) > 0;
}

bool is_synchronisation(const char *name)
{
	return ANY(contains, name, "Synchronize", "synchronize");
}

char *short_name(const char *name)
{
	char *text = strdup(name), *out = text;
	if (ANY(starts_with, name, "Memcpy", "Memset", "dma") || !strpbrk(name, "<("))
		return text;
	int depth = 0;
	for (const char *at = name; *at; at++) {
		if (starts_with(at, "->"))
			at++;
		else if (*at == '<' || *at == '(')
			depth++;
		else if (depth)
			depth -= *at == '>' || *at == ')';
		else
			*out++ = *at;
	}
	while (out > text && out[-1] == ' ')
		out--;
	*out = '\0';
	const char *space = strrchr(text, ' '), *word = space ? space + 1 : *text ? text : name;
	return memmove(text, word, strlen(word) + 1);
}
