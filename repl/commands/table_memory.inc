/* The rows of table.c for allocator pools. */
#define MEMORY_QUERY .flags = COMMAND_DRY | COMMAND_ALONE, .kinds = { ARGUMENT_FILE, ARGUMENT_FILE }
#define WHERE_OPTIONS { "--device", "N,...", "take only these devices" }
#define AT_OPTION { "--at", "LABEL", "take this point, not the last" }
#define LIST_OPTIONS { "--limit", "N", "show N rows of each list (20)" }, \
	{ "--stack-depth", "N", "show N frames of each stack (2)" }, JSON_OPTION
#define DEPTH_OPTION { "--depth", "LEVEL", "go down to device, pool or stream (the default)" }
#define OUTPUT_OPTIONS { "--output", "FOLDER", "also write text, JSON, CSV and an HTML page" }, \
	{ "--overwrite", NULL, "replace the report in that folder" }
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

	{ .name = "pools", .usage = "[FILE] [OPTION]...", .run = do_pools,
	  .summary = "Show the allocator's devices, pools, streams and segments",
	  .details = "FILE is a snapshot from PyTorch or a .tcgd-memory bundle. If a request has failed, it also explains "
		     "the last one.",
	  .example = "pools snapshot.pickle", .most = 1, MEMORY_QUERY,
	  .options = { AT_OPTION, WHERE_OPTIONS, DEPTH_OPTION, LIST_OPTIONS } },
	{ .name = "blocks", .usage = "[FILE] [OPTION]...", .run = do_blocks,
	  .summary = "List the allocator's blocks, with their stacks and tensors",
	  .example = "blocks snapshot.pickle --min-size 16M --match train.py:*", .most = 1, MEMORY_QUERY,
	  .options = { { "--pool", "A,B", "only those of this pool" },
		       { "--stream", "N", "only those of this stream" },
		       { "--state", "STATE", "allocated, awaiting_free, inactive, active (the first two; the default) or all" },
		       { "--min-size", "SIZE", "only those of at least this size" },
		       { "--match", "GLOB", "only those with such a tensor, or such a FILE, FILE:LINE or function in their stack" },
		       { "--sort", "KEY", "size (the default), address or waste, which is the size less the request" },
		       AT_OPTION, WHERE_OPTIONS, LIST_OPTIONS } },
	{ .name = "whatis", .usage = "[FILE] ADDRESS|PROBE [OPTION]...", .run = do_whatis,
	  .summary = "Show the block at a GPU address, and what has happened there",
	  .example = "whatis snapshot.pickle 0x7f2c40000200", .least = 1, .most = 2, MEMORY_QUERY,
	  .options = { AT_OPTION, WHERE_OPTIONS, LIST_OPTIONS } },
	{ .name = "leaks", .usage = "[FILE]... [OPTION]...", .run = do_leaks,
	  .summary = "Rank the lines whose GPU memory grows from step to step",
	  .details = "It takes a run, snapshots in the order of their taking, or one snapshot whose trace covers several "
		     "steps. Its --fail-if is tried on each line that grows, and knows requested_bytes and block_count.",
	  .example = "leaks step3.pickle step8.pickle", .most = MAX_WORDS, MEMORY_QUERY,
	  .options = { { "--steps", "N", "N steps lie between one point and the next" },
		       FAIL_OPTION, WHERE_OPTIONS, LIST_OPTIONS } },
	{ .name = "memory summary", .usage = "[FILE]... [OPTION]...", .run = do_memory_summary,
	  .summary = "Show a run's points, its peak, who holds its memory and its pools",
	  .details = "COND, here and below, is over the metrics of a device, such as allocated_bytes, and private_bytes, "
		     "used_bytes, free_bytes, step and device. prev.NAME is the value at the point before, and "
		     "growth.NAME the change since. K, M and G are powers of 1024.",
	  .example = "memory summary snapshot.pickle --output report", .most = MAX_WORDS, MEMORY_QUERY,
	  .options = { FAIL_OPTION, WHERE_OPTIONS, DEPTH_OPTION, OUTPUT_OPTIONS, LIST_OPTIONS } },
	{ .name = "memory timeline", .usage = "[FILE]... [OPTION]...", .run = do_memory_timeline,
	  .summary = "Show every point of a run, with its change from the one before",
	  .details = "Several snapshots are the points of one run. A lone one starts where its trace does.",
	  .example = "memory timeline run.tcgd-memory --fail-if 'growth.allocated_bytes > 64M'", .most = MAX_WORDS,
	  MEMORY_QUERY,
	  .options = { CHANGE_OPTIONS, FAIL_OPTION, WHERE_OPTIONS, DEPTH_OPTION, OUTPUT_OPTIONS, LIST_OPTIONS } },
	{ .name = "memory lifetimes", .usage = "[FILE]... [OPTION]...", .run = do_memory_lifetimes,
	  .summary = "Follow each allocation from its birth to its end, grouped by stack",
	  .example = "memory lifetimes run.tcgd-memory --from warm --born-by captured", .most = MAX_WORDS, MEMORY_QUERY,
	  .options = { SPAN_OPTIONS,
		       { "--active-at", "LABEL", "start at this point, and take only what is active there" },
		       { "--born-by", "LABEL", "take only what is born from the start up to this point" },
		       WHERE_OPTIONS, OUTPUT_OPTIONS, LIST_OPTIONS } },
	{ .name = "memory compare", .usage = "[REFERENCE [CANDIDATE]] [OPTION]...", .run = do_memory_compare,
	  .summary = "Compare two points, of one run or of two",
	  .details = "The default is a run's first point and its last, or the last point of each of two runs. Across runs, "
		     "private pools pair by where they were captured. In COND, prev is the reference.",
	  .example = "memory compare old.pickle new.pickle --stacks", .most = 2, MEMORY_QUERY,
	  .options = { SPAN_OPTIONS, CHANGE_OPTIONS, MAP_OPTIONS, FAIL_OPTION, WHERE_OPTIONS, DEPTH_OPTION,
		       OUTPUT_OPTIONS, LIST_OPTIONS } },
	{ .name = "memory phases", .usage = "BASELINE... CANDIDATE... [OPTION]...", .run = do_memory_phases,
	  .summary = "Split the gap between two runs into what they began with and what a phase added",
	  .details = "Each half of the files is one run. In COND, a metric is the candidate's change over the phase, and "
		     "prev the baseline's.",
	  .example = "memory phases old.tcgd-memory new.tcgd-memory --from warm --to captured", .least = 2,
	  .most = MAX_WORDS, MEMORY_QUERY,
	  .options = { PHASE_OPTIONS, CHANGE_OPTIONS, MAP_OPTIONS, FAIL_OPTION, WHERE_OPTIONS, OUTPUT_OPTIONS,
		       LIST_OPTIONS } },
	{ .name = "memory group", .usage = "[GROUP [CANDIDATE]] [OPTION]...", .run = do_memory_group,
	  .summary = "Show the least and the most over a job's ranks, or compare a phase of two jobs",
	  .details = "A group is a folder with a .tcgd-memory bundle for each rank. A map is for every rank, unless it "
		     "starts with RANK@.",
	  .example = "memory group ranks", .most = 2, MEMORY_QUERY,
	  .options = { PHASE_OPTIONS, CHANGE_OPTIONS, MAP_OPTIONS, FAIL_OPTION, WHERE_OPTIONS, OUTPUT_OPTIONS,
		       LIST_OPTIONS } },
	{ .name = "export", .usage = "[FILE]... OUTPUT [OPTION]...", .run = do_export,
	  .summary = "Write memory points as a .tcgd-memory bundle, or as a .pickle for PyTorch's memory viewer",
	  .example = "export step3.pickle step8.pickle run.tcgd-memory", .least = 1, .most = MAX_WORDS, MEMORY_QUERY,
	  .options = { AT_OPTION, WHERE_OPTIONS, { "--force", NULL, "replace an existing OUTPUT" } } },
	{ .name = "verify", .usage = "FILE [--json]", .run = do_verify,
	  .summary = "Check a file's digests, its states against its manifest, and its events against its states",
	  .example = "verify run.tcgd-memory", .least = 1, .most = 1, MEMORY_QUERY, .options = { JSON_OPTION } },
