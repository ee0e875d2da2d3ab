/* A live run, dumped and opened again. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "repl/target/run.h"
#include "tests/unit/support.h"

#define BUNDLE "b.tcgd"
#define SESSION "{'rules': ['break nonfinite']}"

/* Three bytes, a window of a larger tensor, and a tensor of which nothing was kept. */
#define STOP                                                                                                           \
	"{'reason': 'nonfinite', 'step': 2, 'probe': 'fc:out', 'tensors': ["                                           \
	"{'name': 'mask', 'kind': 'input', 'dtype': 'uint8', 'shape': [3], 'start': 0, 'count': 3, 'offset': 0},"      \
	"{'name': 'fc:out', 'kind': 'value', 'dtype': 'float64', 'shape': [4, 5], 'start': 7, 'count': 2,"             \
	" 'offset': 8},"                                                                                               \
	"{'name': 'big', 'kind': 'input', 'dtype': 'int32', 'shape': [1000], 'start': 0, 'count': 0}]}"

static const struct {
	uint8_t mask[8];
	double window[2];
} stop_data = { { 1, 0, 7 }, { -2.5, NAN } };

static struct tcgd_board boards[3];
static struct run live, stored;

static void clear_all(void)
{
	run_clear(&live);
	run_clear(&stored);
	for (int i = 0; i < LENGTH(boards); i++)
		tcgd_board_close(&boards[i]);
}

static void observe(struct tcgd_board *board, uint64_t entry, uint32_t probe, int64_t step)
{
	struct tcgd_sample sample = sample_make(++board->header->observations, probe, step);
	sample.call = (int32_t)(sample.sequence % 5);
	sample.phase = sample.sequence % TCGD_PHASE_COUNT;
	sample.replay = step + 1;
	struct tcgd_counters counters = { sample.sequence, 2, 3, 4, 5, 1 << TCGD_GAP_META | 1 << TCGD_GAP_LOG_LOST };
	tcgd_board_write_probe(board, entry, &counters, &sample);
	tcgd_board_push(board, &sample);
	board->header->step = step;
	board->header->steps = step + 1;
}

/** Add a process to the live run. Of its probes, one is seen once, one in each step, and one never. */
static struct tcgd_board *add_process(int rank, int worker, int steps)
{
	static const struct tcgd_config config;
	struct tcgd_board *board = &boards[live.target_count];
	ASSERT_OK(tcgd_board_create(board, rank, worker));
	board_admit(&live, board, &config);
	board_add_site(board, "", -1, 9);
	uint64_t once = board_add_probe(board, ":in");
	board_add_site(board, "caf\xc3\xa9", 0, (uint64_t)1 << 40);
	uint64_t often = board_add_probe(board, "fc:out");
	board_add_probe(board, "unused:out");
	observe(board, once, 0, 0);
	for (int step = 0; step < steps; step++)
		observe(board, often, 1, step);
	board->header->skipped_updates = 6;
	for (int gap = 1; gap < TCGD_GAP_COUNTERS; gap++)
		board->header->gaps[gap] = 100 + gap;
	return board;
}

static struct stop *add_stop(size_t process)
{
	board_add_stop(&boards[process], STOP, &stop_data, sizeof(stop_data));
	struct stop *stop = target_take_stop(&live, live.targets[process]);
	ck_assert_ptr_nonnull(stop);
	return stop;
}

static void dump_and_open(struct run *run, const char *path)
{
	json_auto_t *session = parse_json(SESSION);
	run_refresh(run);
	ASSERT_OK(run_dump(run, path, false, session));
	run_clear(&stored);
	ASSERT_OK(run_load_bundle(&stored, path));
	ck_assert(stored.state == RUN_STORED && !stored.incomplete);
	ASSERT_JSON(stored.stored, SESSION);
}

/** `extra` is how many samples the dump has from before the ring's oldest. */
static void assert_same_process(const struct target *loaded, const struct target *original, size_t extra)
{
	const struct snapshot *got = &loaded->snapshot, *want = &original->snapshot;
	ck_assert_str_eq(loaded->part, original->part);
	ck_assert(got->pid == want->pid && got->rank == want->rank);
	ck_assert(got->step == want->step && got->steps == want->steps);
	ck_assert(got->observations == want->observations && got->skipped_updates == want->skipped_updates);
	ck_assert(bytes_equal(got->gaps, want->gaps, sizeof(want->gaps)));
	ck_assert(got->site_count == 2 && want->site_count == 2 && got->probe_count == 3 && want->probe_count == 3);
	for (size_t i = 0; i < want->site_count; i++) {
		const struct site_state *a = &got->sites[i], *b = &want->sites[i];
		ck_assert_str_eq(a->path, b->path);
		ck_assert(a->parent == b->parent && a->flags == b->flags && a->calls == b->calls);
	}
	for (size_t i = 0; i < want->probe_count; i++) {
		const struct probe_state *a = &got->probes[i], *b = &want->probes[i];
		ck_assert_str_eq(a->name, b->name);
		ck_assert(bytes_equal(&a->counters, &b->counters, sizeof(b->counters)));
		ck_assert(b->last.sequence ? bytes_equal(&a->last, &b->last, sizeof(b->last)) : !a->last.sequence);
	}
	ck_assert_uint_eq(got->recent_count, want->recent_count + extra);
	ck_assert(bytes_equal(got->recent + extra, want->recent, want->recent_count * sizeof(*want->recent)));
}

static void assert_stop(const struct stop *stop, int64_t number, bool has_values)
{
	ck_assert(stop && tcgd_json_is(stop->json, "reason", "nonfinite") &&
		  tcgd_json_is(stop->json, "probe", "fc:out"));
	ck_assert_int_eq(tcgd_json_get_int(stop->json, "number"), number);
	ck_assert_uint_eq(stop_evidence_count(stop), 3);
	struct evidence mask, window, big;
	ck_assert(stop_evidence(stop, 0, &mask) && stop_evidence(stop, 1, &window) && stop_evidence(stop, 2, &big));
	ck_assert(strcmp(window.name, "fc:out") == 0 && strcmp(window.kind, "value") == 0);
	ck_assert(window.view.dtype == TCGD_FLOAT64 && window.view.sizes[0] == 4 && window.view.sizes[1] == 5);
	ck_assert(big.numel == 1000 && big.count == 0);
	struct tcgd_value value;
	ck_assert(!evidence_get(&window, 6, &value) && !evidence_get(&window, 9, &value));
	if (!has_values) {
		ck_assert(mask.count == 0 && window.count == 0);
		return;
	}
	ck_assert(mask.count == 3 && bytes_equal(mask.view.data, stop_data.mask, 3));
	ck_assert(evidence_get(&window, 7, &value) && value.real == -2.5);
	ck_assert(evidence_get(&window, 8, &value) && isnan(value.real));
}

START_TEST(a_dump_and_its_dump_hold_the_process_and_its_stop)
{
	add_process(0, 0, 3);
	assert_stop(add_stop(0), 1, true);
	for (int again = 0; again < 2; again++) {
		dump_and_open(again ? &stored : &live, again ? "again.tcgd" : BUNDLE);
		ck_assert(stored.target_count == 1 && stored.stop_count == 1);
		ck_assert_uint_eq(stored.targets[0]->snapshot.recent_count, 4);
		assert_same_process(stored.targets[0], live.targets[0], 0);
		assert_stop(stored.current, 1, true);
	}
}
END_TEST

START_TEST(a_probe_that_left_the_ring_keeps_its_last_digest)
{
	add_process(0, 0, TCGD_RING_SIZE + 10);
	dump_and_open(&live, BUNDLE);
	assert_same_process(stored.targets[0], live.targets[0], 1);
	ck_assert_uint_eq(stored.targets[0]->snapshot.probes[0].last.sequence, 1);
	ck_assert(stored.stop_count == 0 && !stored.current);
}
END_TEST

START_TEST(each_process_keeps_its_part_and_its_stops)
{
	add_process(1, 0, 1);
	add_process(1, 0, 2);
	add_process(1, 2, 3);
	add_stop(2);
	add_stop(0);
	dump_and_open(&live, BUNDLE);
	static const char *const parts[] = { "rank-1", "rank-1.0.1", "rank-1.2" };
	ck_assert(stored.target_count == 3 && stored.stop_count == 2);
	for (int i = 0; i < LENGTH(parts); i++) {
		ck_assert_str_eq(stored.targets[i]->part, parts[i]);
		assert_same_process(stored.targets[i], live.targets[i], 0);
	}
	assert_stop(stored.current, 2, true);
	ck_assert_ptr_eq(run_focus(&stored), stored.targets[0]);
	const struct stop *other = stored.stops[stored.stops[0] == stored.current];
	assert_stop(other, 1, true);
	ck_assert_ptr_eq(other->target, stored.targets[2]);
}
END_TEST

START_TEST(a_process_that_is_gone_is_dumped_with_what_is_left)
{
	add_process(0, 0, 3);
	stop_drop_values(add_stop(0));
	target_retire(&live, live.targets[0]);
	tcgd_board_close(&boards[0]);
	dump_and_open(&live, BUNDLE);
	assert_same_process(stored.targets[0], live.targets[0], 0);
	assert_stop(stored.current, 1, false);
}
END_TEST

START_TEST(a_dump_replaces_another_only_by_force)
{
	add_process(0, 0, 3);
	dump_and_open(&live, BUNDLE);
	add_stop(0);
	ASSERT_ERROR(run_dump(&live, BUNDLE, false, json_null()), "add --force");
	ASSERT_OK(run_dump(&live, BUNDLE, true, json_null()));
	run_clear(&stored);
	ASSERT_OK(run_load_bundle(&stored, BUNDLE));
	assert_stop(stored.current, 1, true);
}
END_TEST

START_TEST(a_cut_dump_opens_as_incomplete)
{
	add_process(0, 0, 3);
	add_stop(0);
	dump_and_open(&live, BUNDLE);
	size_t size;
	TCGD_AUTO_FREE char *log = file_read(BUNDLE "/rank-0/log", &size);
	size_t stops = 0;
	for (size_t cut = 0; cut < size; cut += 19) {
		file_write(BUNDLE "/rank-0/log", log, cut);
		run_clear(&stored);
		ASSERT_OK(run_load_bundle(&stored, BUNDLE));
		EXPECT(stored.incomplete && stored.stop_count >= stops, "cut at %zu", cut);
		stops = stored.stop_count;
	}
	assert_stop(stored.current, 1, true);
}
END_TEST

START_TEST(damaged_evidence_is_an_error)
{
	add_process(0, 0, 3);
	add_stop(0);
	dump_and_open(&live, BUNDLE);
	struct evidence mask;
	ck_assert(stop_evidence(stored.current, 0, &mask));
	char path[100];
	snprintf(path, sizeof(path), BUNDLE "/rank-0/blobs/%s", tcgd_json_get_text(mask.json, "blob"));
	file_write_flipped(path, stop_data.mask, 3, 0, 1);
	run_clear(&stored);
	ASSERT_ERROR(run_load_bundle(&stored, BUNDLE), "does not match its checksum");
}
END_TEST

/* A program that corrupts memory is the one whose stop is most worth keeping. */
START_TEST(one_scribbled_sample_does_not_spoil_the_dump)
{
	struct tcgd_sample *sample = &add_process(0, 0, 3)->header->ring[1];
	int64_t *const fields[] = { &sample->step, &sample->shape[0] };
	*fields[_i] = 1000;
	add_stop(0);
	dump_and_open(&live, BUNDLE);
	assert_stop(stored.current, 1, true);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("dump");
	tcase_add_checked_fixture(tests, NULL, clear_all);
	tcase_add_test(tests, a_dump_and_its_dump_hold_the_process_and_its_stop);
	tcase_add_test(tests, a_probe_that_left_the_ring_keeps_its_last_digest);
	tcase_add_test(tests, each_process_keeps_its_part_and_its_stops);
	tcase_add_test(tests, a_process_that_is_gone_is_dumped_with_what_is_left);
	tcase_add_test(tests, a_dump_replaces_another_only_by_force);
	tcase_add_test(tests, a_cut_dump_opens_as_incomplete);
	tcase_add_test(tests, damaged_evidence_is_an_error);
	tcase_add_loop_test(tests, one_scribbled_sample_does_not_spoil_the_dump, 0, 2);
	return run_suite("target", tests);
}
