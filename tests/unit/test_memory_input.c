/* Pickles, and every analysis over snapshots with each of their bytes damaged. */
#include <string.h>

#include "repl/analysis/memory/analysis.h"
#include "repl/analysis/memory/ranges.h"
#include "repl/formats/memory/snapshot.h"
#include "repl/report/memory/memory.h"
#include "tests/unit/support.h"

#define PICKLE(text) text, sizeof(text) - 1

static const struct {
	const char *bytes;
	size_t size;
	const char *json, *error;
} pickles[] = {
	{ PICKLE("\x80\x04](K\x01M\x00\x01J\xff\xff\xff\xff\x8a\x05\x00\x00\x00\x00\x01N\x88"
		 "e."),
	  "[1, 256, -1, 4294967296, null, true]", NULL },
	{ PICKLE("}\x8c\x01k\x94h\x00G\x3f\xf8\x00\x00\x00\x00\x00\x00\x86s."), "{'k': ['k', 1.5]}", NULL },
	{ PICKLE("(I01\nL-7L\nt."), "[true, -7]", NULL },
	{ PICKLE("cos\nsystem\n."), NULL, "asks to import os.system" },
	{ PICKLE("\x8c\x02os\x8c\x06system\x93."), NULL, "asks to import os.system" },
	{ PICKLE("N)R."), NULL, "asks for a call" },
	{ PICKLE("NQ."), NULL, "asks for a call" },
	{ PICKLE("\x82\x01."), NULL, "asks for a call" },
	{ PICKLE("\x8d\xff\xff\xff\xff\xff\xff\xff\xff."), NULL, "truncated" },
	{ PICKLE("Nr\xff\xff\xff\x7f."), NULL, "memo skips" },
	{ PICKLE("h\x05."), NULL, "memo has no entry 5" },
	{ PICKLE("N(0."), NULL, "lacks its operands" },
	{ PICKLE("NNa."), NULL, "cannot hold them" },
	{ PICKLE("NN."), NULL, "one value" },
};

START_TEST(pickles_are_data_or_refused)
{
	AUTO_DATA data = { 0 };
	size_t size = pickles[_i].size;
	uint32_t root;
	struct tcgd_error *error = pickle_read(pickles[_i].bytes, &size, NULL, &data, &root);
	if (pickles[_i].error) {
		ASSERT_ERROR(error, pickles[_i].error);
		return;
	}
	ASSERT_OK(error);
	json_auto_t *json = data_json(&data, root, &(int64_t){ 1000 });
	ASSERT_JSON(json, pickles[_i].json);
}
END_TEST

START_TEST(names_that_the_reader_allows_stay_inert)
{
	static const char bytes[] = "ccollections\nOrderedDict\n)R\x8c\x01wctorch\nrebuild\nK\x07Q\x85Rs.rest";
	static const char *const names[] = { "collections.OrderedDict", "torch.rebuild", NULL };
	AUTO_DATA data = { 0 };
	size_t size = sizeof(bytes) - 1;
	uint32_t root;
	ASSERT_OK(pickle_read(bytes, &size, names, &data, &root));
	ck_assert_str_eq(bytes + size, "rest");
	uint32_t call = data_item(&data, root, 1);
	ck_assert_int_eq(data.nodes[call].kind, DATUM_CALL);
	ck_assert_str_eq(data_text(&data, data_item(&data, call, 0)), "torch.rebuild");
	ck_assert_int_eq(data.nodes[data_item(&data, data_item(&data, call, 1), 0)].kind, DATUM_PERSISTENT);
}
END_TEST

START_TEST(a_list_that_holds_itself_is_no_json)
{
	AUTO_DATA data = { 0 };
	size_t size = 6;
	uint32_t root;
	ASSERT_OK(pickle_read("]22a0.", &size, NULL, &data, &root));
	ck_assert_ptr_null(data_json(&data, root, &(int64_t){ 1000 }));
}
END_TEST

START_TEST(ranges_are_a_set)
{
	AUTO_RANGES set = { 0 };
	uint64_t seed = 1, bits = 0;
	for (int round = 0; round < 2000; round++) {
		int64_t low = (int64_t)(draw(&seed) % 50), high = low + (int64_t)(draw(&seed) % 12);
		uint64_t mask = ((uint64_t)1 << high) - ((uint64_t)1 << low);
		bool adds = draw(&seed) & 1;
		(adds ? ranges_add : ranges_remove)(&set, low, high);
		bits = adds ? bits | mask : bits & ~mask;
		EXPECT(ranges_size(&set) == __builtin_popcountll(bits), "size in round %d", round);
		EXPECT((int)set.count == __builtin_popcountll(bits & ~(bits << 1)), "count in round %d", round);
		for (int address = 0; address < 64; address++)
			EXPECT(ranges_hold(&set, address) == (bits >> address & 1), "%d in round %d", address, round);
	}
}
END_TEST

static const char snapshot[] =
	"{'segments': [{'device': 0, 'address': 4096, 'total_size': 2048, 'allocated_size': 512, 'active_size': 1024,"
	" 'stream': 3, 'segment_pool_id': [1, 0], 'is_expandable': true, 'blocks': ["
	"  {'size': 512, 'requested_size': 4, 'state': 'active_allocated', 'frames': [{'filename': 'a.py', 'line': "
	"1}]},"
	"  {'size': 512, 'state': 'active_pending_free'}, {'size': 1024, 'state': 'inactive'}]}],"
	" 'tcgd': {'graphs': [{'number': 1, 'device': 0, 'pool_id': [1, 0], 'state': 'gone', 'stack': [{'line': 2}]}],"
	"  'tensors': [{'device': 0, 'storage': 4096, 'name': 'w:param', 'dtype': 'int8', 'shape': [4]}]},"
	" 'device_traces': [[{'action': 'segment_map', 'addr': 4096, 'size': 4096, 'time_us': 5},"
	"  {'action': 'alloc', 'addr': 4096, 'size': 4, 'frames': [{'filename': 'a.py', 'line': 1}]},"
	"  {'action': 'alloc', 'addr': 4608, 'size': 512}, {'action': 'alloc', 'addr': 6144, 'size': 9},"
	"  {'action': 'oom', 'size': 8192, 'device_free': 1}, {'action': 'free_requested', 'addr': 4608, 'size': 512},"
	"  {'action': 'free_requested', 'addr': 6144}, {'action': 'free_completed', 'addr': 6144, 'size': 9},"
	"  {'action': 'segment_unmap', 'addr': 6144, 'size': 2048}]]}";

static void show(struct tcgd_error *error, json_t **report, memory_reporter *reporter, FILE *sink)
{
	struct output output = { .file = sink, .prefix = "" };
	struct page page = { &output, NULL, { 5, 2, TREE_STREAM, false } };
	for (int html = 0; !error && html < 2; html++, page.html = sink)
		reporter(&page, *report);
	if (!error)
		json_decref(*report);
	tcgd_error_free(error);
}

/** @return Whether the bytes were taken for a snapshot. */
static bool analyse(const char *bytes, size_t size, FILE *sink)
{
	const struct memory_options options = { .stacks = true, .events = true, .lifetimes = true };
	AUTO_STORE store = memory_store_make();
	struct memory_run *run = snapshot_run_start(&store, "s", "s");
	char *copy = memcpy(malloc(size + 1), bytes, size);
	struct tcgd_error *error = snapshot_run_add(run, "s", &copy, size) ?: memory_add_start(run);
	tcgd_error_free(error);
	if (error)
		return false;
	json_t *report = NULL;
	show(memory_summary(run, &options, &report), &report, report_memory, sink);
	show(memory_timeline(run, &options, &report), &report, report_memory, sink);
	show(memory_leaks(run, 0, &report), &report, report_leaks, sink);
	show(memory_whatis(run->points[run->point_count - 1], 4100, &report), &report, report_whatis, sink);
	return true;
}

START_TEST(damage_never_crashes)
{
	json_auto_t *json = parse_json(snapshot);
	TCGD_AUTO_FREE char *bytes = NULL;
	size_t size, taken = 0;
	FILE *file = open_memstream(&bytes, &size), *sink = fopen("/dev/null", "w");
	struct pickler pickler = pickler_start(file);
	pickler_json(&pickler, json);
	pickler_finish(&pickler);
	fclose(file);
	ck_assert(analyse(bytes, size, sink));
	for (size_t i = 0; i < size; i++) {
		EXPECT(!analyse(bytes, i, sink), "%zu bytes are taken for the whole", i);
		bytes[i] ^= 1 << _i;
		taken += analyse(bytes, size, sink);
		bytes[i] ^= 1 << _i;
	}
	ck_assert(taken > 0 && taken < size);
	fclose(sink);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("input");
	tcase_set_timeout(tests, 120);
	tcase_add_loop_test(tests, pickles_are_data_or_refused, 0, LENGTH(pickles));
	tcase_add_test(tests, names_that_the_reader_allows_stay_inert);
	tcase_add_test(tests, a_list_that_holds_itself_is_no_json);
	tcase_add_test(tests, ranges_are_a_set);
	tcase_add_loop_test(tests, damage_never_crashes, 0, 8);
	return run_suite("memory", tests);
}
