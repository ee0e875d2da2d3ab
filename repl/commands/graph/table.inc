/* The rows of table.c for CUDA graphs and devices. */
#define DRAWING_OPTIONS \
	{ "--all", NULL, "cut no list short" }, \
	{ "--dot", "FILE", "write a picture for Graphviz; - prints it" }, \
	{ "--force", NULL, "replace an existing file" }, \
	JSON_OPTION

	{ .topic = "CUDA graphs and devices",
	  .name = "info graphs", .usage = "[--json]", .run = do_graph_list,
	  .summary = "The same as `graph list`",
	  .example = "info graphs", .flags = COMMAND_ON_FILES, .options = { JSON_OPTION } },
	{ .name = "graph list", .usage = "[--json]", .run = do_graph_list,
	  .summary = "List the CUDA graphs, with their sizes, replays, pools and capture sites",
	  .details = "Each process numbers its graphs from 1, in the order of capture. One that is not covered has no "
		     "probes in it, so no rule sees its replays.",
	  .example = "graph list", .flags = COMMAND_ON_FILES, .options = { JSON_OPTION } },
	{ .name = "graph show", .usage = "[GRAPH] [OPTION]...", .run = do_graph_show,
	  .summary = "Show a CUDA graph's nodes, edges and kernels",
	  .details = "GRAPH is a number from `graph list`, or RANK:NUMBER. It can be left out if there is only one. Node 3.0 "
		     "is the first in the child graph at node 3.",
	  .example = "graph show 1 --dot step.dot", .most = 1, .flags = QUERY, .options = { DRAWING_OPTIONS } },
	{ .name = "graph diff", .usage = "GRAPH GRAPH [OPTION]... | [GRAPH [GRAPH]] --with FILE [OPTION]...",
	  .run = do_graph_diff,
	  .summary = "Show the nodes that a second CUDA graph adds, lacks or changes",
	  .details = "It compares types, kernels, launch sizes, copies and dependencies, but not addresses or kernels' "
		     "arguments. From the shell, the exit status is 1 if the graphs differ.",
	  .example = "graph diff 1 2", .most = 2, .flags = QUERY,
	  .options = { { "--with", "FILE", "take the second graph from a dump or a core file" }, DRAWING_OPTIONS } },
	{ .name = "doctor", .usage = "[OPTION]...", .run = do_doctor,
	  .summary = "Check the CUDA driver, NVRTC, the kernels, PyTorch, the debuggers and ptrace",
	  .details = "It compiles the kernels for each visible device and holds them against the CPU's on known data. What is "
		     "merely absent, such as a GPU, is no failure. The exit status is 2 if a check fails.",
	  .example = "doctor --python .venv/bin/python", .flags = COMMAND_ALONE,
	  .options = { { "--python", "FILE", "check this Python's PyTorch and NVRTC (python, else python3)" },
		       JSON_OPTION } },
