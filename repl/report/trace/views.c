/* The tables of each analysis. Their keys and columns are part of the interface. */
#include "repl/report/trace/trace.h"

#define SPREAD "mean std min p25 median p75 max"
#define SPREAD_US "mean_us std_us min_us p25_us median_us p75_us max_us"
#define DURATIONS "count total_us mean_us std_us min_us max_us"
#define GRAPH_SHARES "graph_launches kernels graph_kernels kernel_percent gpu_us graph_us time_percent"

// clang-format off
const struct trace_view summary_view = { "Summary", {
	{ "ranks", "Where the time went",
	  "vendor spans steps step_us span_us compute_us non_compute_us idle_us compute_percent non_compute_percent "
	  "idle_percent", TABLE_MAIN,
	  .brief = "vendor spans steps step_us span_us compute_percent non_compute_percent idle_percent",
	  .label = "rank", .bars = "compute_us non_compute_us idle_us" },
	{ "findings", "What to look at", "command rank percent finding", .flags = TABLE_WHOLE },
	{ "kernels", "Kernels", "total_us percent count name", .label = "name", .bars = "total_us" },
	{ "operators", "Operators and calls, by their own time on the host", "self_us percent count name",
	  .label = "name", .bars = "self_us" } } };

const struct trace_view validity_view = { "Validation", {
	{ "ranks", "Files", "valid spans file", .flags = TABLE_WHOLE },
	{ "problems", "Problems", "severity check count first_index message", .flags = TABLE_WHOLE | TABLE_MAIN } } };

const struct trace_view events_view = { "Events", {
	{ "events", "Spans, in the file's order",
	  "index category side pid tid stream step start_us duration_us correlation external_id partner name args* node "
	  "node_parent node_name schema input_shapes input_types output_shapes output_types", TABLE_COUNTED | TABLE_MAIN,
	  .brief = "index category stream step start_us duration_us name args* node input_shapes" } } };

const struct trace_view temporal_view = { "Time on the GPU", {
	{ "ranks", "From the first kernel to the last",
	  "span_us compute_us non_compute_us idle_us compute_percent non_compute_percent idle_percent",
	  TABLE_WHOLE | TABLE_MAIN, .label = "rank", .bars = "compute_us non_compute_us idle_us" } } };

const struct trace_view kernels_view = { "Kernels", {
	{ "kernels", "Kernels, copies and fills", "type percent " DURATIONS " name", TABLE_MAIN,
	  .brief = "type percent count total_us mean_us max_us name", .label = "rank name", .bars = "total_us" } } };

const struct trace_view annotations_view = { "Annotations", {
	{ "annotations", "Annotations", "side " DURATIONS " name", TABLE_MAIN, .label = "rank side name",
	  .bars = "total_us" },
	{ "kernels", "Kernels, by the innermost annotation over them", "count total_us annotation",
	  .label = "rank annotation", .bars = "total_us" } } };

const struct trace_view idle_view = { "Idle time", {
	{ "streams", "Gaps on each stream", "device stream cause count idle_us percent " SPREAD_US,
	  TABLE_WHOLE | TABLE_MAIN, .brief = "device stream cause count idle_us percent median_us max_us",
	  .label = "rank stream cause", .bars = "idle_us" } } };

const struct trace_view overlap_view = { "Overlap", {
	{ "ranks", "Communication that computation hides", "communication_us overlapped_us exposed_us overlap_percent",
	  TABLE_WHOLE | TABLE_MAIN, .label = "rank", .bars = "overlapped_us exposed_us" },
	{ "types", "What ran together", "total_us percent type", TABLE_WHOLE, .label = "rank type",
	  .bars = "total_us" } } };

const struct trace_view launches_view = { "Launches", {
	{ "ranks", "Launches", "count short_kernels slow_calls long_delays", .flags = TABLE_WHOLE },
	{ "times", "The call, its work, and the delay between them", "measure total_us " SPREAD_US,
	  TABLE_WHOLE | TABLE_MAIN, .label = "rank measure", .bars = "median_us" },
	{ "operators", "Operators and their kernels", "count to_launch_us to_start_us name kernels",
	  .label = "rank name", .bars = "count" },
	{ "launches", "Each launch", "correlation start_us call_us delay_us work_us kernels call name",
	  .flags = TABLE_ON_REQUEST } } };

const struct trace_view queue_view = { "Launch queues", {
	{ "streams", "Launches that wait on each stream", "device stream launches blocked_us blocked_percent " SPREAD,
	  .flags = TABLE_WHOLE | TABLE_MAIN },
	{ "points", "Queue length", "device stream time_us length", TABLE_ON_REQUEST, .label = "rank device stream",
	  .lines = "length", .unit = "launches" } } };

const struct trace_view bandwidth_view = { "Memory bandwidth", {
	{ "copies", "Copies and fills, in GB/s", "device kind count bytes busy_us gb_per_s " SPREAD,
	  .flags = TABLE_WHOLE | TABLE_MAIN },
	{ "points", "Bandwidth", "device kind time_us gb_per_s", TABLE_ON_REQUEST, .label = "rank device kind",
	  .lines = "gb_per_s", .unit = "GB/s" } } };

const struct trace_view stacks_view = { "Call stacks", {
	{ "stacks", "The heaviest stacks", "depth side count host_us self_us kernels kernel_us name",
	  TABLE_COUNTED | TABLE_TREE | TABLE_MAIN, .brief = "count host_us self_us kernels kernel_us name" },
	{ "operators", "Names, by their own time on the host", "count host_us self_us kernels kernel_us name",
	  .label = "rank name", .bars = "self_us" },
	{ "nodes", "Each span",
	  "index parent depth height side start_us duration_us kernels kernel_us kernels_start_us kernels_end_us name",
	  .flags = TABLE_ON_REQUEST } } };

const struct trace_view sequences_view = { "Kernel sequences", {
	{ "sequences", "The most frequent sequences", "sequence count length host_us kernel_us name kernels", TABLE_MAIN,
	  .label = "rank sequence name", .bars = "kernel_us" } } };

const struct trace_view stragglers_view = { "Stragglers", {
	{ "ranks", "Waiting in collectives", "straggler collectives arrived_last waited_us delay_us delay_percent",
	  TABLE_WHOLE | TABLE_MAIN, .label = "rank", .bars = "arrived_last" } } };

const struct trace_view counters_view = { "Hardware counters", {
	{ "totals", "Totals", "total counter", .flags = TABLE_WHOLE },
	{ "kernels", "Kernels", "index flops outer_operator inner_operator operators name counters*", TABLE_MAIN,
	  .brief = "index flops outer_operator inner_operator name", .label = "rank index outer_operator",
	  .bars = "flops" } } };

const struct trace_view collectives_view = { "Collectives", {
	{ "collectives", "Collectives",
	  "side dtype group group_size count total_us in_elements out_elements bytes gb_per_s bus_gb_per_s collective",
	  TABLE_MAIN, .brief = "side dtype group group_size count total_us bytes gb_per_s bus_gb_per_s collective",
	  .label = "rank side collective dtype", .bars = "total_us" } } };

const struct trace_view memory_timeline_view = { "Memory", {
	{ "devices", "Bytes on each device",
	  "device changes peak_allocated_bytes peak_reserved_bytes last_allocated_bytes peak_us peak_operator",
	  .flags = TABLE_WHOLE | TABLE_MAIN },
	{ "categories", "Bytes by category", "category at_peak_bytes max_bytes last_bytes", .flags = TABLE_WHOLE },
	{ "points", "Memory",
	  "device time_us allocated_bytes reserved_bytes parameter optimizer_state input temporary activation "
	  "gradient autograd unknown",
	  TABLE_ON_REQUEST, .label = "rank device", .lines = "allocated_bytes reserved_bytes", .unit = "bytes",
	  .layers = "parameter optimizer_state input temporary activation gradient autograd unknown" } } };

const struct trace_view diff_view = { "Two runs", {
	{ "runs", "What is compared", "run ranks steps spans", .flags = TABLE_WHOLE },
	{ "names", "Names, by how much their time changed",
	  "side change reference_count candidate_count diff_count reference_us candidate_us diff_us name", TABLE_MAIN,
	  .brief = "side reference_count candidate_count reference_us candidate_us diff_us name", .label = "name",
	  .bars = "reference_us candidate_us" } } };

const struct trace_view critical_path_view = { "Critical path", {
	{ "ranks", "The path", "length_us start_us end_us path_edges graph_edges", .flags = TABLE_WHOLE },
	{ "bounds", "What it is bound by", "total_us percent bound", TABLE_WHOLE, .label = "rank bound",
	  .bars = "total_us" },
	{ "owners", "Where its time goes", "total_us percent bound name", TABLE_MAIN, .label = "rank bound name",
	  .bars = "total_us" },
	{ "path", "Each edge", "from to type bound start_us weight_us name", .flags = TABLE_ON_REQUEST } } };

const struct trace_view graphs_view = { "CUDA graphs", {
	{ "ranks", "Work that was launched through graphs", GRAPH_SHARES, .flags = TABLE_WHOLE },
	{ "steps", "In each step", "step " GRAPH_SHARES, TABLE_MAIN, .label = "rank step", .bars = "time_percent" } } };
// clang-format on
