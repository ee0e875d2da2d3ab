/* The rows of table.c for profiler traces. */
#define SHORT_OPTION { "--short", NULL, "merge kernels that differ only in their templates and parameters" }
#define TRACE_OPTIONS \
	{ "--rank", "LIST", "only these ranks" }, \
	{ "--step", "LIST", "only these profiler steps, with the work that they launched" }, \
	{ "--time", "A:B", "only spans that lie within these microseconds" }, \
	{ "--name", "REGEX", "only spans whose names have a match" }, \
	{ "--side", "SIDE", "only the host or the device" }, \
	{ "--operator", "SPAN", "only what is inside these spans, or launched from them" }, \
	{ "--after", "SPAN", "only what comes after this span (the last)" }, \
	{ "--before", "SPAN", "only what comes before this span (the first)" }, \
	{ "--hta", NULL, "load and classify as HolisticTraceAnalysis does" }, \
	{ "--hta-keep", "WHAT", "the same, but keep the last-step, the ns, or last-step,ns" }, \
	{ "--limit", "N", "give at most N rows of a table for each rank" }, \
	{ "--table", "NAME", "give this table, with all columns and whole names" }, \
	{ "--csv", NULL, "print the main table, or that one, as CSV" }, \
	{ "--html", "FILE", "write a page with charts" }, \
	{ "--force", NULL, "replace an existing file" }, \
	JSON_OPTION
#define ON_TRACES .run = do_trace, .flags = COMMAND_DRY | COMMAND_ALONE, .kinds = { ARGUMENT_FILE, ARGUMENT_FILE }
#define ON_A_JOB .usage = "TRACE... [OPTION]...", .least = 1, .most = MAX_WORDS, ON_TRACES

	{ .topic = "Profiler traces",
	  .name = "profile", .usage = "N [FILE] [--force]", .run = do_profile,
	  .summary = "Record the next N whole steps with torch.profiler, and summarise them",
	  .details = "A running program goes on afterwards. One at a stop is resumed, and halts again after those steps. "
		     "Before the start, it takes steps 1 to N. Unless a rule or a recording needs them, the probes rest "
		     "meanwhile.\n"
		     "FILE is the first free tcgd-profile-N.json by default. Other ranks write FILE with their own "
		     "names before the extension.",
	  .example = "profile 3 steps.json", .least = 1, .most = 2, .flags = ORDER,
	  .kinds = { ARGUMENT_OTHER, ARGUMENT_FILE }, .options = { { "--force", NULL, "replace an existing file" } } },
	{ .name = "trace summary", ON_A_JOB,
	  .summary = "Show where a profiled job's time went, and what to look at next",
	  .details = "TRACE is a file from torch.profiler, plain or gzipped, or a folder of them with one for each "
		     "rank. Times are in microseconds, counted from the job's first event.\n"
		     "The filters combine. LIST holds numbers, ranges A:B without B, and places such as @0 and @-1, "
		     "with commas between. SPAN is a name, or NAME@PLACE for one of several.",
	  .example = "trace summary traces/ --step @-1", .options = { TRACE_OPTIONS } },
	{ .name = "trace validate", ON_A_JOB,
	  .summary = "Check a trace's types, times, nesting and links",
	  .details = "From the shell, the exit status is 1 if there is an error. Warnings do not count.",
	  .example = "trace validate trace.json", .options = { TRACE_OPTIONS } },
	{ .name = "trace events", ON_A_JOB,
	  .summary = "List spans, with chosen arguments",
	  .example = "trace events trace.json --name triton --args triton",
	  .options = { { "--args", "LIST", "add these arguments: their keys, or nccl, triton, shapes or all" },
		       { "--execution-trace", "FILE", "add each operator's node in an execution trace of the same run" },
		       TRACE_OPTIONS } },
	{ .name = "trace temporal", ON_A_JOB,
	  .summary = "Divide the GPU's time into computing, other work and idling",
	  .example = "trace temporal traces/", .options = { TRACE_OPTIONS } },
	{ .name = "trace kernels", ON_A_JOB,
	  .summary = "Add up the GPU's time by kernel",
	  .example = "trace kernels trace.json --operator aten::linear",
	  .options = { SHORT_OPTION, TRACE_OPTIONS } },
	{ .name = "trace annotations", ON_A_JOB,
	  .summary = "Add up the time of each record_function, on the host and on the GPU",
	  .example = "trace annotations trace.json", .options = { TRACE_OPTIONS } },
	{ .name = "trace idle", ON_A_JOB,
	  .summary = "Tell why each stream stood still",
	  .details = "A gap is `host_wait` if the next kernel had not been launched when it began, `kernel_wait` if "
		     "it is short, and else `other`, which is mostly a wait for another stream.",
	  .example = "trace idle trace.json",
	  .options = { { "--gap", "US", "a shorter gap is kernel_wait (30)" },
		       TRACE_OPTIONS } },
	{ .name = "trace overlap", ON_A_JOB,
	  .summary = "Show how much communication is hidden behind computation",
	  .example = "trace overlap traces/", .options = { TRACE_OPTIONS } },
	{ .name = "trace launches", ON_A_JOB,
	  .summary = "Compare each launch's call, its work and the delay between them",
	  .details = "It counts kernels that are shorter than their call, calls of more than 50 us and delays of "
		     "more than 100 us.",
	  .example = "trace launches trace.json --table launches --csv",
	  .options = { TRACE_OPTIONS } },
	{ .name = "trace queue", ON_A_JOB,
	  .summary = "Follow each stream's queue of launches, and the time that it was full",
	  .example = "trace queue trace.json --overlay queues.json",
	  .options = { { "--capacity", "N", "a queue of N launches is full (1000)" },
		       { "--overlay", "FILE", "write the trace with a counter for each queue" },
		       TRACE_OPTIONS } },
	{ .name = "trace bandwidth", ON_A_JOB,
	  .summary = "Show the bandwidth of copies and fills",
	  .example = "trace bandwidth trace.json",
	  .options = { { "--overlay", "FILE", "write the trace with a counter for each direction" },
		       TRACE_OPTIONS } },
	{ .name = "trace graphs", ON_A_JOB,
	  .summary = "Show each step's share of kernels and of GPU time that came from CUDA graphs",
	  .example = "trace graphs trace.json", .options = { TRACE_OPTIONS } },
	{ .name = "trace stacks", ON_A_JOB,
	  .summary = "Show the call graph, with the kernels under each span",
	  .example = "trace stacks trace.json --folded device",
	  .options = { { "--folded", "SIDE", "print stacks for a flame graph, with nanoseconds on the host or the device" },
		       TRACE_OPTIONS } },
	{ .name = "trace sequences", ON_A_JOB,
	  .summary = "Find the sequences of kernels that operators launch most often",
	  .details = "It takes the outermost operators or, with --name, the outermost spans that match.",
	  .example = "trace sequences trace.json --name aten::linear",
	  .options = { { "--length", "N", "take sequences of at least N kernels (3)" },
		       { "--overlay", "FILE", "write the trace with the five most frequent marked" },
		       TRACE_OPTIONS } },
	{ .name = "trace stragglers", ON_A_JOB,
	  .summary = "Find the ranks that the others wait for in collectives",
	  .example = "trace stragglers traces/",
	  .options = { { "--candidates", "N", "with --hta, name N ranks (2)" },
		       TRACE_OPTIONS } },
	{ .name = "trace counters", ON_A_JOB,
	  .summary = "Show CUPTI's hardware counters by kernel, with their operators",
	  .example = "trace counters trace.json --csv", .options = { TRACE_OPTIONS } },
	{ .name = "trace collectives", ON_A_JOB,
	  .summary = "Add up collectives, with their sizes and bandwidth",
	  .example = "trace collectives traces/", .options = { TRACE_OPTIONS } },
	{ .name = "trace memory", ON_A_JOB,
	  .summary = "Follow memory over time",
	  .details = "TRACE is a trace recorded with profile_memory=True, or a raw timeline from "
		     "export_memory_timeline().",
	  .example = "trace memory trace.json --html memory.html", .options = { TRACE_OPTIONS } },
	{ .name = "trace critical-path", ON_A_JOB,
	  .summary = "Find the chain of operators, launches and kernels that set the time",
	  .details = "The window is all that passes the filters, unless --annotation narrows it.",
	  .example = "trace critical-path trace.json --step @1 --overlay path.json",
	  .options = { { "--annotation", "TEXT", "take the window of a span with TEXT in its name" },
		       { "--instance", "N", "which of those spans, from 0, or a range A:B of them (0)" },
		       { "--data-loading", "TEXT", "spans with TEXT in their names load data (DataLoader)" },
		       { "--overlay", "FILE", "write the trace with the path marked" },
		       { "--save", "FILE", "write the graph, whose weights can be edited" },
		       { "--restore", "FILE", "take the graph from such a file" },
		       TRACE_OPTIONS } },
	{ .name = "trace diff", .usage = "REFERENCE CANDIDATE [OPTION]...", .least = 2, .most = 2, ON_TRACES,
	  .summary = "Compare two runs by the count and the time of each name",
	  .details = "Each side is a trace or a folder.",
	  .example = "trace diff before.json after.json --side device --short",
	  .options = { SHORT_OPTION, TRACE_OPTIONS } },
