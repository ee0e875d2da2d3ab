/* The commands for graphs, on boards and on their dumps. */
#include <string.h>

#include "repl/commands/handlers.h"
#include "tests/unit/support.h"

#define FACTS(probes, kernels, nodes, edges)                                                                           \
	"{'device': 1, 'pool': [2, 0], 'probes': [" probes "], 'stack': ["                                             \
	"{'file': 'graphs.py', 'line': 9, 'function': '__enter__', 'library': true},"                                  \
	"{'file': 'train.py', 'line': 21, 'function': 'main', 'code': 'with graph(g):'}],"                             \
	"'structure': {'kernels': [" kernels "], 'nodes': [" nodes "], 'edges': [" edges "]}}"
#define KERNELS "'void at::add<float>(int)', 'tcgd_probe_kernel'"
#define ADD(blocks) "{'type': 'kernel', 'kernel': 0, 'grid': [" #blocks ", 1, 1], 'block': [128, 1, 1]}"
#define PROBE "{'type': 'kernel', 'kernel': 1}"
#define CHILD "{'type': 'graph', 'nodes': [" ADD(2) ", {'type': 'conditional'}], 'edges': [[0, 1]]}"
#define FIRST FACTS("'fc:out'", KERNELS, ADD(4) "," PROBE "," CHILD, "[0, 1], [1, 2], [0, 2, 'programmatic']")
#define SECOND FACTS("", KERNELS, ADD(8) "," CHILD, "[0, 1]")

static struct session *session;
static struct tcgd_board boards[2];
static char *output;
static size_t output_size;

static void set_up(void)
{
	static const struct tcgd_config config;
	session = session_create(FRONT_REPL, open_memstream(&output, &output_size));
	session->run.state = RUN_ACTIVE;
	for (int rank = 0; rank < LENGTH(boards); rank++) {
		ASSERT_OK(tcgd_board_create(&boards[rank], rank, 0));
		board_admit(&session->run, &boards[rank], &config);
	}
}

static void tear_down(void)
{
	fclose(session->out.file);
	free(output);
	session_destroy(session);
	for (int rank = 0; rank < LENGTH(boards); rank++)
		tcgd_board_close(&boards[rank]);
}

static struct tcgd_graph_entry *add_text(int rank, uint32_t number, const char *text)
{
	uint64_t offset;
	size_t size = strlen(text) + 1;
	ASSERT_OK(tcgd_board_append(&boards[rank], TCGD_ENTRY_GRAPH, sizeof(struct tcgd_graph_entry) + size, &offset));
	struct tcgd_graph_entry *entry = tcgd_board_at(&boards[rank], offset);
	entry->number = number;
	memcpy(entry->text, text, size);
	tcgd_board_publish(&boards[rank]);
	return entry;
}

/** The entry stays where it is until the next is added. */
static struct tcgd_graph_entry *add_graph(int rank, uint32_t number, const char *facts)
{
	json_auto_t *json = parse_json(facts);
	TCGD_AUTO_FREE char *text = json_dumps(json, 0);
	return add_text(rank, number, text);
}

/** What a command prints, until the next one. */
static const char *ask(const char *line)
{
	size_t start = output_size;
	ASSERT_OK(command_execute(session, line));
	fflush(session->out.file);
	return output + start;
}

static void assert_has(const char *text, const char *fragment)
{
	ck_assert_msg(strstr(text, fragment), "%s\nlacks\n%s", text, fragment);
}

START_TEST(the_list_follows_the_board)
{
	ck_assert_str_eq(ask("graph list"), "There are no graphs.\n");
	add_graph(0, 1, "{'device': 0}")->flags = TCGD_GRAPH_BARE;
	struct tcgd_graph_entry *entry = add_graph(0, 2, FIRST);
	assert_has(ask("graph list"), " live  ");
	entry->replays = 7;
	entry->flags = TCGD_GRAPH_GONE;
	const char *list = ask("info graphs");
	assert_has(list,
		   "graph  device  state              nodes  edges  kernels  probes  replays  pool    captured\n");
	assert_has(list, "    1       0  live, not covered      -      -        -       0        0  -       -\n");
	assert_has(list,
		   "    2       1  destroyed              5      4        2       1        7  (2, 0)  train.py:21");
}
END_TEST

START_TEST(a_later_entry_takes_a_graphs_place)
{
	add_graph(0, 1, FIRST);
	assert_has(ask("graph show"), "5 nodes");
	add_graph(0, 1, SECOND)->replays = 3;
	for (int i = 0; i < 2; i++)
		assert_has(ask("graph show"), "4 nodes (2 kernels of the program's, 0 probes), 2 edges, 3 replays");
}
END_TEST

START_TEST(a_graph_is_shown)
{
	add_graph(0, 1, FIRST);
	ck_assert_str_eq(ask("graph show 1"),
			 "Graph 1, live: 5 nodes (2 kernels of the program's, 1 probe), 4 edges, 0 replays\n"
			 "  Captured on device 1, into pool (2, 0), at train.py:21 in main: with graph(g):\n"
			 "node  after  work\n"
			 "0     -      kernel add<float>, grid 4, block 128\n"
			 "1     0      probe fc:out\n"
			 "2     0, 1   child graph of 2 nodes\n"
			 "2.0   -      kernel add<float>, grid 2, block 128\n"
			 "2.1   2.0    conditional\n"
			 "nodes  kernel\n"
			 "    2  add<float>\n");
	json_auto_t *json = json_loads(ask("graph show --json"), 0, NULL);
	ASSERT_JSON(json_object_get(json, "edges"),
		    "[{'from': '0', 'to': '1', 'kind': null}, {'from': '0', 'to': '2', 'kind': 'programmatic'},"
		    " {'from': '1', 'to': '2', 'kind': null}, {'from': '2.0', 'to': '2.1', 'kind': null}]");
	ASSERT_JSON(json_object_get(json, "kernels"),
		    "[{'kernel': 'void at::add<float>(int)', 'text': 'add<float>', 'nodes': 2}]");
}
END_TEST

START_TEST(a_graph_is_drawn)
{
	add_graph(0, 1, FIRST);
	const char *picture = "digraph {\n  labelloc=t;\n  node [shape=box];\n  label=\"graph 1\";\n"
			      "  \"0\" [label=\"0: kernel add<float>, grid 4, block 128\"];\n"
			      "  \"1\" [label=\"1: probe fc:out\", shape=ellipse];\n"
			      "  subgraph \"cluster_2\" { label=\"\";\n"
			      "  \"2\" [label=\"2: child graph of 2 nodes\"];\n"
			      "  \"2.0\" [label=\"2.0: kernel add<float>, grid 2, block 128\"];\n"
			      "  \"2.1\" [label=\"2.1: conditional\"];\n"
			      "  }\n"
			      "  \"0\" -> \"1\";\n"
			      "  \"0\" -> \"2\" [style=dashed, label=\"programmatic\"];\n"
			      "  \"1\" -> \"2\";\n"
			      "  \"2.0\" -> \"2.1\";\n"
			      "}\n";
	ck_assert_str_eq(ask("graph show --dot -"), picture);
	file_write_text("g.dot", "mine");
	ASSERT_ERROR(command_execute(session, "graph show --dot g.dot"), "g.dot exists; --force replaces it");
	ASSERT_ERROR(command_execute(session, "graph show --dot /dev/full --force"), "cannot write /dev/full");
	ck_assert_str_eq(ask("graph show --dot g.dot --force"), "Wrote g.dot\n");
	TCGD_AUTO_FREE char *written = file_read("g.dot", NULL);
	ck_assert_str_eq(written, picture);
}
END_TEST

START_TEST(names_stay_text)
{
	add_graph(0, 1,
		  FACTS("'\\\"];\\\\N\\n&lt;\\u001b[2J'", "'\\u001b]0;x\\u0007\\\\', 'tcgd_probe_kernel'",
			"{'type': 'kernel', 'kernel': 0, 'id': '\\\"', 'after': 1}," PROBE, "[0, 1, '\\\"']"));
	add_graph(0, 2, SECOND);
	const char *picture = ask("graph show 1 --dot -");
	assert_has(picture, "  \"0\" [label=\"0: kernel \\\\x1b]0;x\\\\x07\\\\\"];\n");
	assert_has(picture, "[label=\"1: probe \\\"];\\\\N\\\\x0a&amp;lt;\\\\x1b[2J\", shape=ellipse];\n");
	assert_has(picture, "label=\"\\\"\"];\n");
	assert_has(ask("graph show 1"), "probe \"];\\N\\x0a&lt;\\x1b[2J\n");
	assert_has(ask("graph diff 1 2"), "\\x1b]0;x\\x07");
	ask("graph show 1 --json");
	ck_assert_ptr_null(strpbrk(output, "\033\a"));
}
END_TEST

START_TEST(graphs_are_compared_across_ranks_and_files)
{
	add_graph(0, 1, FIRST);
	add_graph(1, 1, SECOND);
	assert_has(ask("graph list"), "rank  graph");
	ask("dump d.tcgd");
	assert_has(ask("graph diff --with d.tcgd"), "They have the same nodes and edges.");
	ck_assert(!session->mismatched);
	const char *expected =
		"--- graph 1: 5 nodes (2 kernels of the program's, 1 probe), 4 edges, captured at train.py:21\n"
		"+++ graph 1 of rank 1: 4 nodes (2 kernels of the program's, 0 probes), 2 edges, captured at "
		"train.py:21\n"
		"~ node 0 (kernel add<float>, grid 8, block 128): `grid` was 4, and is 8\n"
		"- node 1 is gone: probe fc:out\n";
	ck_assert_str_eq(ask("graph diff 1 1:1"), expected);
	ck_assert_str_eq(ask("graph diff 0:1 1:1 --with d.tcgd"), expected);
	ck_assert(session->mismatched);
	const char *picture = ask("graph diff 1 1:1 --dot -");
	assert_has(picture, "\"a1\" [label=\"1: probe fc:out\", shape=ellipse, style=filled, fillcolor=lightpink];");
	assert_has(picture,
		   "\"b0\" [label=\"0: kernel add<float>, grid 8, block 128\", style=filled, fillcolor=khaki];");
	assert_has(picture, "\"b1\" [label=\"1: child graph of 2 nodes\"];");
}
END_TEST

START_TEST(a_dump_keeps_a_graph_that_is_larger_than_a_record)
{
	size_t size = 17 << 20;
	TCGD_AUTO_FREE char *text = calloc(size + 1, 1);
	memset(text, ' ', size);
	text[0] = '{';
	text[size - 1] = '}';
	add_text(0, 1, text)->flags = TCGD_GRAPH_FAILED;
	add_graph(0, 2, FIRST)->replays = (uint64_t)1 << 40;
	TCGD_AUTO_FREE char *list = strdup(ask("graph list --json"));
	TCGD_AUTO_FREE char *shown = strdup(ask("graph show 2 --json"));
	ask("dump d.tcgd");
	ASSERT_OK(session_open(session, "d.tcgd"));
	ck_assert_str_eq(ask("graph list --json"), list);
	ck_assert_str_eq(ask("graph show 2 --json"), shown);
}
END_TEST

START_TEST(long_lists_are_cut)
{
	json_auto_t *facts = parse_json(FACTS("", "", "", ""));
	for (int i = 0; i < 100; i++)
		json_array_append_new(json_object_get(json_object_get(facts, "structure"), "nodes"),
				      json_pack("{ss}", "type", "empty"));
	TCGD_AUTO_FREE char *text = json_dumps(facts, 0);
	add_text(0, 1, text);
	add_graph(0, 2, FACTS("", "", "", ""));
	assert_has(ask("graph show 1"), "59    -      empty\nand 40 more, which --all shows\n");
	assert_has(ask("graph show 1 --all"), "99    -      empty\n");
	assert_has(ask("graph diff 1 2"), "- node 39 is gone: empty\nand 60 more");
	assert_has(ask("graph diff 2 1 --all"), "+ node 99 is new: empty\n");
}
END_TEST

static const char *const mistakes[][2] = {
	{ "graph show", "there are 5 graphs: give the number of one" },
	{ "graph show 9", "there is no graph 9" },
	{ "graph show 0", "a graph's number must be a whole number from 1" },
	{ "graph show 1:", "a graph's number must be" },
	{ "graph show x:1", "the rank must be" },
	{ "graph show 1:1", "rank 1 has no graphs" },
	{ "graph show 2", "the nodes of graph 2 are not known: tcgd did not see its capture" },
	{ "graph diff 1 3", "the nodes of graph 3 are not known: its capture failed" },
	{ "graph show 4", "the description of graph 4 is damaged: " },
	{ "graph show 5", "graph 5 is damaged: edge 0 does not join two nodes" },
	{ "graph diff 1", "give two graphs" },
	{ "graph diff 1 --with none.tcgd", "none.tcgd" },
};

START_TEST(mistakes_are_explained)
{
	add_graph(0, 1, FIRST);
	add_graph(0, 2, "{'structure': null}")->flags = TCGD_GRAPH_BARE;
	add_graph(0, 3, "{}")->flags = TCGD_GRAPH_FAILED;
	add_text(0, 4, "{\xff");
	add_graph(0, 5, FACTS("", "", "", "[0, 0]"));
	ASSERT_ERROR(command_execute(session, mistakes[_i][0]), mistakes[_i][1]);
	assert_has(ask("graph list"), "the description of graph 4 is damaged");
}
END_TEST

/** Replace one value, anywhere inside, by one of another type or size. */
static void mutate(json_t *json, uint64_t *state)
{
	static const char *const values[] = { "[null]", "[-1]",  "[1]",       "[9223372036854775807]", "[[]]", "[{}]",
					      "['']",   "[0.5]", "[[[], {}]]" };
	size_t count = json_array_size(json) + json_object_size(json), index = count ? draw(state) % count : 0;
	void *at = json_object_iter(json);
	for (size_t i = 0; at && i < index; i++)
		at = json_object_iter_next(json, at);
	json_t *member = at ? json_object_iter_value(at) : json_array_get(json, index);
	json_auto_t *other = parse_json(values[draw(state) % TCGD_LENGTH(values)]);
	if (json_array_size(member) + json_object_size(member) && draw(state) % 8)
		mutate(member, state);
	else if (at)
		json_object_iter_set(json, at, json_array_get(other, 0));
	else
		json_array_set(json, index, json_array_get(other, 0));
}

START_TEST(a_damaged_graph_is_shown_or_refused)
{
	static const char *const lines[] = { "graph show 2", "graph show 2 --dot -", "graph diff 1 2",
					     "graph diff 2 1 --json" };
	uint64_t state = 7;
	int refused = 0;
	add_graph(0, 1, FIRST);
	for (int round = 0; round < 500; round++) {
		json_auto_t *facts = parse_json(FIRST);
		mutate(round % 4 ? json_object_get(facts, "structure") : facts, &state);
		TCGD_AUTO_FREE char *text = json_dumps(facts, 0);
		add_text(0, 2, text);
		for (int i = 0; i < LENGTH(lines); i++) {
			struct tcgd_error *error = command_execute(session, lines[i]);
			EXPECT(!error || strstr(tcgd_error_message(error), "of graph 2"), "%s", text);
			refused += error != NULL;
			tcgd_error_free(error);
		}
	}
	ck_assert(refused > 200 && refused < 1800);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("commands");
	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_test(tests, the_list_follows_the_board);
	tcase_add_test(tests, a_later_entry_takes_a_graphs_place);
	tcase_add_test(tests, a_graph_is_shown);
	tcase_add_test(tests, a_graph_is_drawn);
	tcase_add_test(tests, names_stay_text);
	tcase_add_test(tests, graphs_are_compared_across_ranks_and_files);
	tcase_add_test(tests, a_dump_keeps_a_graph_that_is_larger_than_a_record);
	tcase_add_test(tests, long_lists_are_cut);
	tcase_add_loop_test(tests, mistakes_are_explained, 0, LENGTH(mistakes));
	tcase_add_test(tests, a_damaged_graph_is_shown_or_refused);
	return run_suite("graphs", tests);
}
