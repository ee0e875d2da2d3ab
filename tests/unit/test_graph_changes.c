/* Reading graphs' structures, and telling how two differ. */
#include <string.h>

#include "runtime/cuda/changes.h"
#include "runtime/cuda/describe.h"
#include "runtime/cuda/pairing.h"
#include "runtime/cuda/structure.h"
#include "runtime/cuda/wording.h"
#include "tests/unit/support.h"

#define KERNELS "['a', 'b', 'c', 'tcgd_probe_kernel', 'void x::f<1>(int)', 'void x::f<1>(long)']"
#define GRAPH(nodes, edges) "{'kernels': " KERNELS ", 'nodes': [" nodes "], 'edges': [" edges "]}"
#define K(index) "{'type': 'kernel', 'kernel': " #index "}"
#define CHILD(nodes, edges) "{'type': 'graph', 'nodes': [" nodes "], 'edges': [" edges "]}"
#define COPY(from) "{'type': 'memcpy', 'bytes': 8, 'from': '" from "', 'to': 'device 0'}"
#define ABC GRAPH(K(0) "," K(1) "," K(2), "[0, 1], [1, 2]")

static json_t *expand(const char *text, const char *probes)
{
	json_auto_t *structure = parse_json(text), *names = parse_json(probes);
	json_t *nodes = NULL;
	ASSERT_OK(tcgd_structure_expand(structure, names, &nodes));
	return nodes;
}

static void assert_changes(const json_t *was, const json_t *now, enum tcgd_node_pairing pairing, const char *texts)
{
	json_auto_t *changes = NULL, *found = json_array();
	ASSERT_OK(tcgd_graph_changes(was, now, pairing, &changes));
	for (size_t i = 0; i < json_array_size(changes); i++)
		json_array_append(found, json_object_get(json_array_get(changes, i), "text"));
	ASSERT_JSON(found, texts);
}

// clang-format off
static const struct {
	const char *was, *now, *texts;
} differences[] = {
	{ ABC, ABC, "[]" },
	{ GRAPH("", ""), GRAPH("", ""), "[]" },
	{ ABC, GRAPH(K(0) "," K(1) "," K(2), "[1, 2], [0, 1]"), "[]" },
	{ ABC, GRAPH(K(0) "," K(2), "[0, 1]"), "['node 1 is gone: kernel b']" },
	{ ABC, GRAPH(COPY("host") "," K(0) "," K(1) "," K(2), "[0, 1], [1, 2], [2, 3]"),
	  "['node 0 is new: memcpy of 8 bytes from host to device 0']" },
	{ ABC, GRAPH(K(0) ", {'type': 'empty'}," K(2), "[0, 1], [1, 2]"), "['node 1 was kernel b; it is empty']" },
	{ ABC, GRAPH(K(0) "," K(1) "," K(2), "[0, 1], [0, 2]"),
	  "['node 2 (kernel c): it followed node 1, and follows node 0']" },
	{ ABC, GRAPH(K(0) "," K(1) "," K(2), "[0, 1], [1, 2], [0, 2]"),
	  "['node 2 (kernel c): it followed node 1, and follows nodes 0, 1']" },
	{ ABC, GRAPH(K(0) "," K(1) "," K(2), "[0, 1, 'programmatic']"),
	  "['node 1 (kernel b): it followed node 0, and follows node 0 (programmatic)',"
	  " 'node 2 (kernel c): it followed node 1, and follows nothing']" },
	{ GRAPH(K(0) "," COPY("host"), ""), GRAPH(COPY("device 1"), ""),
	  "['node 0 is gone: kernel a',"
	  " 'node 0, once 1, (memcpy of 8 bytes from device 1 to device 0): `from` was host, and is device 1']" },
	{ GRAPH("{'type': 'kernel', 'kernel': 0, 'grid': [4, 1, 1], 'cooperative': true}", ""),
	  GRAPH("{'type': 'kernel', 'kernel': 0, 'grid': [4, 1, 2]}", ""),
	  "['node 0 (kernel a, grid 4x1x2): `grid` was 4, and is 4x1x2; `cooperative` was set, and is none']" },
	{ GRAPH(K(4), ""), GRAPH(K(5), ""),
	  "['node 0 (kernel f<1>): `kernel` was void x::f<1>(int), and is void x::f<1>(long)']" },
	{ GRAPH(K(0) "," CHILD(K(1), ""), ""), GRAPH(K(0) "," CHILD(K(1) "," CHILD(K(2), ""), "[0, 1]"), ""),
	  "['node 1.1 is new: child graph of 1 node']" },
	{ GRAPH(CHILD(K(1) "," K(2), ""), ""), GRAPH(CHILD(K(1) "," K(2), "[0, 1]"), ""),
	  "['node 0.1 (kernel c): it followed nothing, and follows node 0.0']" },
};

static const struct {
	const char *structure, *message;
} damaged[] = {
	{ "[]", "lacks its list" },
	{ "{'nodes': []}", "lacks its list" },
	{ GRAPH("7", ""), "node 0 has no type" },
	{ GRAPH(CHILD("{'type': 1}", ""), ""), "node 0.0 has no type" },
	{ GRAPH(K(6), ""), "the kernel of node 0 is not listed" },
	{ GRAPH(K(-1), ""), "the kernel of node 0 is not listed" },
	{ GRAPH(K(0), "[0, 1]"), "edge 0 does not join" },
	{ GRAPH(K(0), "[-1, 0]"), "edge 0 does not join" },
	{ GRAPH(K(0), "[0, 0], ['0', 0]"), "edge 1 does not join" },
	{ GRAPH(K(0), "[0, 0, 1]"), "edge 0 does not join" },
	{ GRAPH("{'type': 'graph', 'nodes': 3}", ""), "lacks its list" },
};

static const char *const names[][2] = {
	{ "triton_poi_fused_add_0", "triton_poi_fused_add_0" },
	{ "void at::native::k<4, at::native::Add<float>, std::array<char*, 3ul> >(int, at::native::Add<float>)",
	  "k<4, Add<float>, array<char*, 3ul> >" },
	{ "void at::(anonymous namespace)::k<f(int)::{lambda()#1}>(void (*)(int))", "k<f(int)::{lambda()#1}>" },
	{ "a)", "a)" },
	{ "", "" },
};
// clang-format on

START_TEST(differences_are_put_into_words)
{
	json_auto_t *was = expand(differences[_i].was, "[]"), *now = expand(differences[_i].now, "[]");
	assert_changes(was, now, TCGD_PAIR_ALIKE, differences[_i].texts);
}
END_TEST

START_TEST(an_update_pairs_nodes_in_order)
{
	json_auto_t *was = expand(GRAPH(K(0) "," K(1), ""), "[]"), *now = expand(GRAPH(K(1) "," K(0), ""), "[]");
	assert_changes(was, now, TCGD_PAIR_ALIKE, "['node 0 is gone: kernel a', 'node 1 is new: kernel a']");
	assert_changes(was, now, TCGD_PAIR_IN_ORDER,
		       "['node 0 was kernel a; it is kernel b', 'node 1 was kernel b; it is kernel a']");
}
END_TEST

START_TEST(probes_tell_which_of_equal_layers_is_missing)
{
	json_auto_t *was = expand(GRAPH(K(0) "," K(3) "," K(0) "," K(3) "," K(0) "," K(3), ""), "['x', 'y', 'z']");
	json_auto_t *now = expand(GRAPH(K(0) "," K(3) "," K(0) "," K(3), ""), "['x', 'z']");
	assert_changes(was, now, TCGD_PAIR_ALIKE, "['node 3 is gone: probe y', 'node 4 is gone: kernel a']");
}
END_TEST

START_TEST(damage_is_named)
{
	json_auto_t *structure = parse_json(damaged[_i].structure), *nodes = NULL;
	ASSERT_ERROR(tcgd_structure_expand(structure, NULL, &nodes), damaged[_i].message);
}
END_TEST

START_TEST(nesting_is_limited)
{
	json_auto_t *graph = parse_json(CHILD("", "")), *nodes = NULL;
	for (int depth = 0; depth < TCGD_GRAPH_MAX_DEPTH; depth++)
		graph = json_pack("{ss s[o] s[]}", "type", "graph", "nodes", graph, "edges");
	ASSERT_OK(tcgd_structure_expand(graph, NULL, &nodes));
	graph = json_pack("{s[o] s[]}", "nodes", graph, "edges");
	ASSERT_ERROR(tcgd_structure_expand(graph, NULL, &nodes), "nested more than 32 deep");
}
END_TEST

START_TEST(kernels_get_short_names)
{
	json_auto_t *name = tcgd_kernel_short_name(names[_i][0]);
	ck_assert_str_eq(json_string_value(name), names[_i][1]);
}
END_TEST

START_TEST(a_long_name_is_cut_between_characters)
{
	char name[202] = "x";
	for (size_t i = 1; i < 201; i += 2)
		memcpy(name + i, "\xc3\xa9", 3);
	json_auto_t *cut = tcgd_kernel_short_name(name);
	ck_assert_uint_eq(json_string_length(cut), 90);
	ck_assert_str_eq(json_string_value(cut) + 85, "\xc3\xa9...");
}
END_TEST

#define MOST 24

static size_t longest_common(const struct tcgd_sequence *a, const struct tcgd_sequence *b)
{
	size_t table[MOST + 1][MOST + 1] = { { 0 } };
	for (size_t i = 1; i <= a->count; i++)
		for (size_t j = 1; j <= b->count; j++)
			table[i][j] = a->keys[i - 1] == b->keys[j - 1]    ? table[i - 1][j - 1] + 1
				      : table[i - 1][j] > table[i][j - 1] ? table[i - 1][j]
									  : table[i][j - 1];
	return table[a->count][b->count];
}

/** Check that the pairs are mutual and in order. @return How many have equal keys. */
static size_t equal_pairs(const struct tcgd_sequence *a, const struct tcgd_sequence *b)
{
	size_t equal = 0, next = 0;
	for (size_t i = 0; i < a->count; i++) {
		size_t j = a->partners[i];
		if (j == TCGD_UNPAIRED)
			continue;
		EXPECT(j >= next && j < b->count && b->partners[j] == i, "item %zu has partner %zu", i, j);
		equal += a->keys[i] == b->keys[j];
		next = j + 1;
	}
	return equal;
}

START_TEST(pairing_finds_a_longest_common_subsequence)
{
	uint64_t state = 1, keys[2][MOST];
	size_t partners[2][MOST];
	for (int round = 0; round < 20000; round++) {
		struct tcgd_sequence a = { keys[0], draw(&state) % (MOST + 1), partners[0] };
		struct tcgd_sequence b = { keys[1], draw(&state) % (MOST + 1), partners[1] };
		for (int i = 0; i < 2 * MOST; i++)
			keys[i / MOST][i % MOST] = draw(&state) % (uint64_t)(2 + round % 7);
		EXPECT(tcgd_pair_sequences(&a, &b), "out of memory");
		size_t best = longest_common(&a, &b);
		EXPECT(equal_pairs(&a, &b) == best && equal_pairs(&b, &a) == best, "round %d", round);
	}
}
END_TEST

START_TEST(unlike_sequences_are_paired_in_order)
{
	enum {
		COUNT = TCGD_PAIRING_MAX_EDITS
	};
	static uint64_t keys[2 * COUNT + 2];
	static size_t partners[2][COUNT + 2];
	for (size_t i = 0; i < TCGD_LENGTH(keys); i++)
		keys[i] = i;
	struct tcgd_sequence a = { keys, COUNT, partners[0] }, b = { keys + COUNT, COUNT + 2, partners[1] };
	ck_assert(tcgd_pair_sequences(&a, &b));
	ck_assert(equal_pairs(&a, &b) == 0 && a.partners[COUNT - 1] == COUNT - 1 && b.partners[COUNT] == TCGD_UNPAIRED);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("changes");
	tcase_add_loop_test(tests, differences_are_put_into_words, 0, LENGTH(differences));
	tcase_add_test(tests, an_update_pairs_nodes_in_order);
	tcase_add_test(tests, probes_tell_which_of_equal_layers_is_missing);
	tcase_add_loop_test(tests, damage_is_named, 0, LENGTH(damaged));
	tcase_add_test(tests, nesting_is_limited);
	tcase_add_loop_test(tests, kernels_get_short_names, 0, LENGTH(names));
	tcase_add_test(tests, a_long_name_is_cut_between_characters);
	tcase_add_test(tests, pairing_finds_a_longest_common_subsequence);
	tcase_add_test(tests, unlike_sequences_are_paired_in_order);
	return run_suite("graphs", tests);
}
