/* The rows of table.c for allocator pools. */
#define MEMORY_QUERY .flags = COMMAND_DRY | COMMAND_ALONE, .kinds = { ARGUMENT_FILE, ARGUMENT_FILE }
#define DEVICES_OPTION { "--device", "N,...", "take only these devices" }
#define WHERE_OPTIONS DEVICES_OPTION, { "--rank", "N", "take this rank's process" }
#define AT_OPTION { "--at", "LABEL", "take this point, not the last" }
#define LIST_OPTIONS { "--limit", "N", "show N rows of each list (20)" }, \
	{ "--stack-depth", "N", "show N frames of each stack (2)" }, JSON_OPTION
#define DEPTH_OPTION { "--depth", "LEVEL", "go down to device, pool or stream (the default)" }
#define OUTPUT_OPTIONS { "--output", "DIR", "also write text, JSON, CSV and an HTML page" }, \
	{ "--force", NULL, "replace the report in that folder" }
#define FAIL_OPTION { "--fail-if", "COND", "exit with 1 if COND holds on some device" }
#define CHANGE_OPTIONS { "--stacks", NULL, "list the stacks whose blocks changed" }, \
	{ "--events", NULL, "sum the events by stack" }, \
	{ "--lifetimes", NULL, "follow each allocation, as `memory lifetimes` does" }, \
	{ "--only-changed", NULL, "leave out the rows that did not change" }
#define SPAN_OPTIONS { "--from", "LABEL", "start at this point" }, { "--to", "LABEL", "end at this point" }
#define PHASE_OPTIONS SPAN_OPTIONS, { "--candidate-from", "LABEL", "the candidate's start, if it is another" }, \
	{ "--candidate-to", "LABEL", "the candidate's end, if it is another" }
#define MAP_OPTIONS { "--pool-map", "MAP", "pair pools: DEVICE:POOL=DEVICE:POOL, as in 0:1,0=0:2,0; + joins several" }, \
	{ "--device-map", "MAP", "pair devices, as in 0=1" }

	{ .topic = "GPU memory",
	  .name = "break oom", .usage = "", .run = do_rule, .rule = TCGD_RULE_OOM,
	  .summary = "Stop when the CUDA allocator fails a request, and explain why",
	  .details = "It stops before the exception is raised, even where the program would catch it.",
	  .example = "break oom", .flags = ORDER },
	{ .name = "break memory", .usage = "if COND", .run = do_break_memory,
	  .summary = "Stop when COND holds for a device's memory, at a step, a capture or a mark",
	  .details = "COND is over the allocator's metrics, such as allocated_bytes, and private_bytes, used_bytes, "
		     "free_bytes, step and device. prev.NAME is the value a step ago, and growth.NAME the change since. "
		     "K, M and G are powers of 1024.",
	  .example = "break memory if growth.allocated_bytes > 1M && step > 2", .flags = ORDER | COMMAND_IF },
	{ .name = "set memory-history", .usage = "off|state|full|auto", .run = do_set_memory_history,
	  .summary = "Have PyTorch keep each block's stack, or every event too, and take a point at each step",
	  .details = "auto, the default, is full with `record --memory`, state with `break oom` or `break memory`, and "
		     "else off. A history that the program turns on itself is used as it is.",
	  .example = "set memory-history state", .least = 1, .most = 1, .flags = ORDER },
	{ .name = "mark", .usage = "LABEL", .run = do_mark,
	  .summary = "Take a point of the allocator's state, to compare with later",
	  .example = "mark warm", .least = 1, .most = 1, .flags = ORDER },
	{ .name = "pools", .usage = "[FILE] [OPTION]...", .run = do_pools,
	  .summary = "Show the allocator's devices, pools, streams and segments",
	  .details = "FILE is a snapshot from PyTorch, a .tcgd or .tcgd-memory bundle, or a core file; without one it looks "
		     "at the program. If a request has failed, it also explains the last one.",
	  .example = "pools --depth pool", .most = 1, MEMORY_QUERY,
	  .options = { AT_OPTION, WHERE_OPTIONS, DEPTH_OPTION, LIST_OPTIONS } },
	{ .name = "blocks", .usage = "[FILE] [OPTION]...", .run = do_blocks,
	  .summary = "List the allocator's blocks, with their stacks and tensors",
	  .example = "blocks --min-size 16M --match train.py:*", .most = 1, MEMORY_QUERY,
	  .options = { { "--pool", "A,B", "only those of this pool" },
		       { "--stream", "N", "only those of this stream" },
		       { "--state", "STATE", "allocated, awaiting_free, inactive, active (the first two; the default) or all" },
		       { "--min-size", "SIZE", "only those of at least this size" },
		       { "--match", "GLOB", "only those with such a tensor, or such a FILE, FILE:LINE or function in their stack" },
		       { "--sort", "KEY", "size (the default), address or waste, which is the size less the request" },
		       AT_OPTION, WHERE_OPTIONS, LIST_OPTIONS } },
	{ .name = "whatis", .usage = "[FILE] ADDRESS|PROBE [OPTION]...", .run = do_whatis,
	  .summary = "Show the block at a GPU address or of a tensor, and what has happened there",
	  .example = "whatis head.weight:grad", .least = 1, .most = 2, MEMORY_QUERY,
	  .options = { AT_OPTION, WHERE_OPTIONS, LIST_OPTIONS } },
	{ .name = "leaks", .usage = "[FILE]... [OPTION]...", .run = do_leaks,
	  .summary = "Rank the lines whose GPU memory grows from step to step",
	  .details = "It takes a run, snapshots in the order of their taking, or one snapshot whose trace covers several "
		     "steps. Its --fail-if is tried on each line that grows, and knows requested_bytes and block_count.",
	  .example = "leaks step3.pickle step8.pickle", .most = MAX_WORDS, MEMORY_QUERY,
	  .options = { { "--interval", "N", "N steps lie between one point and the next" },
		       FAIL_OPTION, WHERE_OPTIONS, LIST_OPTIONS } },
	{ .name = "memory summary", .usage = "[FILE]... [OPTION]...", .run = do_memory,
	  .summary = "Show a run's points, its peak, who holds its memory and its pools",
	  .details = "COND, here and below, is as for `break memory`, with prev the point before.",
	  .example = "memory summary snapshot.pickle --output report", .most = MAX_WORDS, MEMORY_QUERY,
	  .options = { FAIL_OPTION, WHERE_OPTIONS, DEPTH_OPTION, OUTPUT_OPTIONS, LIST_OPTIONS } },
	{ .name = "memory timeline", .usage = "[FILE]... [OPTION]...", .run = do_memory,
	  .summary = "Show every point of a run, with its change from the one before",
	  .details = "Several snapshots are the points of one run. A lone one starts where its trace does.",
	  .example = "memory timeline run.tcgd-memory --fail-if 'growth.allocated_bytes > 64M'", .most = MAX_WORDS,
	  MEMORY_QUERY,
	  .options = { CHANGE_OPTIONS, FAIL_OPTION, WHERE_OPTIONS, DEPTH_OPTION, OUTPUT_OPTIONS, LIST_OPTIONS } },
	{ .name = "memory lifetimes", .usage = "[FILE]... [OPTION]...", .run = do_memory,
	  .summary = "Follow each allocation from its birth to its end, grouped by stack",
	  .example = "memory lifetimes run.tcgd-memory --from warm --born-by captured", .most = MAX_WORDS, MEMORY_QUERY,
	  .options = { SPAN_OPTIONS,
		       { "--active-at", "LABEL", "start at this point, and take only what is active there" },
		       { "--born-by", "LABEL", "take only what is born from the start up to this point" },
		       WHERE_OPTIONS, OUTPUT_OPTIONS, LIST_OPTIONS } },
	{ .name = "memory compare", .usage = "[REFERENCE [CANDIDATE]] [OPTION]...", .run = do_memory,
	  .summary = "Compare two points, of one run or of two",
	  .details = "The default is a run's first point and its last, or the last point of each of two runs. Across runs, "
		     "private pools pair by where they were captured. In COND, prev is the reference.",
	  .example = "memory compare old.pickle new.pickle --stacks", .most = 2, MEMORY_QUERY,
	  .options = { SPAN_OPTIONS, CHANGE_OPTIONS, MAP_OPTIONS, FAIL_OPTION, WHERE_OPTIONS, DEPTH_OPTION,
		       OUTPUT_OPTIONS, LIST_OPTIONS } },
	{ .name = "memory phases", .usage = "BASELINE... CANDIDATE... [OPTION]...", .run = do_memory,
	  .summary = "Split the gap between two runs into what they began with and what a phase added",
	  .details = "Each half of the files is one run. In COND, a metric is the candidate's change over the phase, and "
		     "prev the baseline's.",
	  .example = "memory phases old.tcgd-memory new.tcgd-memory --from warm --to captured", .least = 2,
	  .most = MAX_WORDS, MEMORY_QUERY,
	  .options = { PHASE_OPTIONS, CHANGE_OPTIONS, MAP_OPTIONS, FAIL_OPTION, WHERE_OPTIONS, OUTPUT_OPTIONS,
		       LIST_OPTIONS } },
	{ .name = "memory group", .usage = "[GROUP [CANDIDATE]] [OPTION]...", .run = do_memory,
	  .summary = "Show the least and the most over a job's ranks, or compare a phase of two jobs",
	  .details = "A group is a .tcgd bundle, or a folder with a .tcgd-memory bundle for each rank. A map is for every "
		     "rank, unless it starts with RANK@.",
	  .example = "memory group job.tcgd", .most = 2, MEMORY_QUERY,
	  .options = { PHASE_OPTIONS, CHANGE_OPTIONS, MAP_OPTIONS, FAIL_OPTION, DEVICES_OPTION, OUTPUT_OPTIONS,
		       LIST_OPTIONS } },
