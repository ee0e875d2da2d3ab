/* Both sides of a board, each with a mapping of its own. */
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "repl/target/run.h"
#include "tests/unit/support.h"

static struct tcgd_board runtime, debugger;
static struct snapshot snapshot;
static struct tcgd_config sent, received;

static void open_both_sides(void)
{
	ASSERT_OK(tcgd_board_create(&runtime, 3, 0));
	ASSERT_OK(tcgd_board_open(&debugger, dup(runtime.fd)));
	memset(&sent, 0, sizeof(sent));
}

static void close_both_sides(void)
{
	tcgd_board_close(&runtime);
	tcgd_board_close(&debugger);
	snapshot_clear(&snapshot);
}

static struct tcgd_error *take_snapshot(void)
{
	struct tcgd_error *error = tcgd_board_refresh(&debugger);
	return error ? error : snapshot_read_board(&snapshot, &debugger);
}

/* Opening and growing. */

START_TEST(only_a_board_of_this_version_opens)
{
	struct tcgd_board board = { 0 };
	file_write("copy", runtime.header, runtime.size);
	ASSERT_ERROR(tcgd_board_open(&board, open("copy", O_RDWR)), "is not tcgd's");
	int small = memfd_create("small", MFD_ALLOW_SEALING);
	ck_assert(ftruncate(small, 4096) == 0 && fcntl(small, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
	ASSERT_ERROR(tcgd_board_open(&board, small), "is not tcgd's");
	ck_assert_int_eq(fcntl(small, F_GETFD), -1);
	runtime.header->version++;
	ASSERT_ERROR(tcgd_board_open(&board, dup(runtime.fd)), "another version of tcgd");
	runtime.header->magic[0]++;
	ASSERT_ERROR(tcgd_board_open(&board, dup(runtime.fd)), "is damaged");
	ck_assert_ptr_null(board.header);
}
END_TEST

START_TEST(a_board_cannot_shrink_under_its_reader)
{
	ck_assert_int_eq(ftruncate(runtime.fd, 0), -1);
}
END_TEST

START_TEST(entries_appear_when_published)
{
	uint64_t offset;
	ASSERT_OK(tcgd_board_append(&runtime, TCGD_ENTRY_SITE, sizeof(struct tcgd_site_entry) + 1, &offset));
	ASSERT_OK(take_snapshot());
	ck_assert(snapshot.pid == getpid() && snapshot.rank == 3 && snapshot.site_count == 0);
	tcgd_board_publish(&runtime);
	ASSERT_OK(take_snapshot());
	ck_assert_uint_eq(snapshot.site_count, 1);
	ck_assert_str_eq(snapshot.sites[0].path, "");
}
END_TEST

START_TEST(growth_keeps_every_entry_and_the_sides_joined)
{
	enum {
		PROBES = 9000
	};
	size_t first_size = runtime.size;
	char name[32];
	for (int i = 0; i < PROBES; i++) {
		snprintf(name, sizeof(name), "blocks.%d:out", i);
		struct tcgd_sample sample = sample_make(i + 1, i, 0);
		tcgd_board_write_probe(&runtime, board_add_probe(&runtime, name), &(struct tcgd_counters){ .hits = i },
				       &sample);
		if (i % 3000 == 2999) {
			ASSERT_OK(take_snapshot());
			ck_assert_uint_eq(snapshot.probe_count, i + 1);
		}
	}
	ck_assert(runtime.size > first_size && debugger.size == runtime.size);
	for (int i = 0; i < PROBES; i++) {
		const struct probe_state *probe = &snapshot.probes[i];
		snprintf(name, sizeof(name), "blocks.%d:out", i);
		EXPECT(strcmp(probe->name, name) == 0 && probe->counters.hits == (uint64_t)i &&
			       probe->last.summary.max == i + 1,
		       "probe %d", i);
	}
	tcgd_board_release(&debugger, 7);
	ck_assert(tcgd_board_await_release(&runtime, 7));
}
END_TEST

START_TEST(growth_leaves_alone_a_file_that_took_the_descriptor)
{
	file_write_text("file", "precious");
	TCGD_AUTO_CLOSE int fd = open("file", O_RDWR);
	ck_assert(dup2(fd, runtime.fd) == runtime.fd);
	uint64_t offset;
	ASSERT_ERROR(tcgd_board_append(&runtime, TCGD_ENTRY_EVIDENCE, runtime.size, &offset), "closed the descriptor");
	ck_assert_int_eq(lseek(fd, 0, SEEK_END), 8);
}
END_TEST

START_TEST(spans_stay_inside_the_mapping)
{
	ck_assert_ptr_eq(tcgd_board_span(&debugger, 0, debugger.size), debugger.header);
	ck_assert_ptr_nonnull(tcgd_board_span(&debugger, debugger.size, 0));
	ck_assert_ptr_null(tcgd_board_span(&debugger, 1, debugger.size));
	ck_assert_ptr_null(tcgd_board_span(&debugger, 8, UINT64_MAX));
	ck_assert_ptr_null(tcgd_board_span(&debugger, UINT64_MAX, 8));
}
END_TEST

START_TEST(a_torn_probe_has_no_sample)
{
	uint64_t offset = board_add_probe(&runtime, "fc:out");
	struct tcgd_probe_entry *entry = tcgd_board_at(&runtime, offset);
	struct tcgd_sample sample = sample_make(5, 0, 0), last;
	struct tcgd_counters counters = { .observations = 5 };
	tcgd_board_write_probe(&runtime, offset, &counters, &sample);
	entry->version++;
	tcgd_board_read_probe(entry, &counters, &last);
	ck_assert_uint_eq(last.sequence, 0);
	tcgd_board_write_probe(&runtime, offset, &counters, &sample);
	tcgd_board_read_probe(entry, &counters, &last);
	ck_assert(counters.observations == 5 && bytes_equal(&last, &sample, sizeof(last)));
}
END_TEST

/* The ring. */

/** Push samples whose sequence number is one more than their index. */
static void push(uint64_t count, uint16_t flags)
{
	while (count--)
		tcgd_board_push(&runtime,
				&(struct tcgd_sample){ .sequence = runtime.header->ring_written + 1, .flags = flags });
}

static const uint64_t pushes[] = {
	0, 1, TCGD_RING_SIZE - 1, TCGD_RING_SIZE, TCGD_RING_SIZE + 1, 3 * TCGD_RING_SIZE + 5
};

START_TEST(the_ring_holds_the_latest_samples_in_order)
{
	/* The slot that is written next is not trusted. */
	uint64_t count = pushes[_i], kept = count < TCGD_RING_SIZE ? count : TCGD_RING_SIZE - 1;
	board_add_probe(&runtime, "fc:out");
	push(count, 0);
	for (uint64_t index = 0; index < count + 2; index++) {
		struct tcgd_sample sample;
		bool there = tcgd_board_read_ring(&debugger, index, &sample);
		EXPECT(there == (index >= count - kept && index < count) && (!there || sample.sequence == index + 1),
		       "sample %ju", (uintmax_t)index);
	}
	ASSERT_OK(take_snapshot());
	ck_assert_uint_eq(snapshot.recent_count, kept);
	for (uint64_t i = 0; i < kept; i++)
		EXPECT(snapshot.recent[i].sequence == count - kept + i + 1, "recent sample %ju", (uintmax_t)i);
	ck_assert_uint_eq(snapshot.gaps[TCGD_GAP_LOG_LOST], 0);
}
END_TEST

static uint64_t read_log_lines(struct run *run)
{
	uint64_t lines = 0;
	struct tcgd_sample sample;
	for (const char *name; (name = target_next_log(run, run->targets[0], &sample)); lines++)
		EXPECT(strcmp(name, "fc:out") == 0 && (sample.flags & TCGD_SAMPLE_LOGGED), "a line for %s", name);
	return lines;
}

START_TEST(each_log_line_is_read_or_counted_as_lost)
{
	TCGD_CLEANUP(run_clear) struct run run = { 0 };
	board_admit(&run, &runtime, &sent);
	board_add_probe(&runtime, "fc:out");
	for (int round = 0; round < 5; round++) {
		push(3000, TCGD_SAMPLE_LOGGED);
		push(1000, 0);
		ck_assert_uint_eq(read_log_lines(&run), 3000);
	}
	ck_assert_uint_eq(runtime.header->gaps[TCGD_GAP_LOG_LOST], 0);
	push(TCGD_RING_SIZE + 100, TCGD_SAMPLE_LOGGED);
	ck_assert_uint_eq(read_log_lines(&run), TCGD_RING_SIZE - 1);
	ck_assert_uint_eq(runtime.header->gaps[TCGD_GAP_LOG_LOST], 101);
}
END_TEST

/* What flows towards the runtime. */

START_TEST(each_configuration_arrives_whole_under_a_new_generation)
{
	uint64_t generation = 0;
	strcpy(sent.record.path, "/b.tcgd");
	for (uint32_t i = 0; i < TCGD_MAX_RULES; i++) {
		uint64_t before = generation;
		sent.rules[sent.rule_count++] = (struct tcgd_board_rule){ { .id = i + 1 }, "fc:out", "" };
		tcgd_board_write_config(&debugger, &sent);
		ASSERT_OK(tcgd_board_read_config(&runtime, &received, &generation));
		EXPECT(generation > before && bytes_equal(&received, &sent, sizeof(sent)), "rule %u", i);
	}
}
END_TEST

START_TEST(a_half_written_configuration_waits_for_the_next)
{
	uint64_t generation = 0;
	debugger.header->control.generation = 3;
	debugger.header->control.config.rule_count = UINT32_MAX;
	ASSERT_OK(tcgd_board_read_config(&runtime, &received, &generation));
	ck_assert_uint_eq(generation, 0);
	tcgd_board_write_config(&debugger, &sent);
	ASSERT_OK(tcgd_board_read_config(&runtime, &received, &generation));
	ck_assert(generation == 4 && received.rule_count == 0);
}
END_TEST

#define FIELD(name) #name, offsetof(struct tcgd_config, name), sizeof(sent.name)

static const struct {
	const char *name;
	size_t offset, size;
	int byte;
} bad_fields[] = {
	{ FIELD(rule_count), 0x7f },
	{ FIELD(evidence_bytes), 0xff },
	{ FIELD(step), 0xff },
	{ FIELD(step), 0x7f },
	{ FIELD(record.path), 'x' },
	{ FIELD(record.pattern), 'x' },
	{ FIELD(reference.from_step), 0x7f },
	{ FIELD(reference.path), 'x' },
	{ FIELD(reference.noise), 'x' },
	{ FIELD(rules[1].pattern), 'x' },
	{ FIELD(rules[1].rule.kind), 0xff },
	{ FIELD(rules[1].rule.cond), 0xff },
};

START_TEST(a_damaged_configuration_is_refused)
{
	uint64_t generation = 0;
	sent.rule_count = 2;
	memset((char *)&sent + bad_fields[_i].offset, bad_fields[_i].byte, bad_fields[_i].size);
	tcgd_board_write_config(&debugger, &sent);
	struct tcgd_error *error = tcgd_board_read_config(&runtime, &received, &generation);
	ck_assert_msg(error, "%s", bad_fields[_i].name);
	ASSERT_ERROR(error, "are damaged");
}
END_TEST

START_TEST(a_repeated_pause_is_a_new_request)
{
	tcgd_board_request_pause(&debugger, TCGD_PAUSE_NEXT_STEP);
	ck_assert_uint_eq(runtime.header->control.pause, 4 + TCGD_PAUSE_NEXT_STEP);
	tcgd_board_request_pause(&debugger, TCGD_PAUSE_NEXT_STEP);
	ck_assert_uint_eq(runtime.header->control.pause, 8 + TCGD_PAUSE_NEXT_STEP);
}
END_TEST

/** In a child: take control, release stop 1, and die at stop 2. */
static void control(int ready)
{
	if (!tcgd_board_is_held(&debugger, TCGD_LOCK_RUNTIME) || !tcgd_board_lock(&debugger, TCGD_LOCK_CONTROLLER) ||
	    write(ready, "", 1) != 1)
		_exit(EXIT_FAILURE);
	while (debugger.header->stop.number != 1)
		sched_yield();
	tcgd_board_release(&debugger, 1);
	while (debugger.header->stop.number != 2)
		sched_yield();
	_exit(EXIT_SUCCESS);
}

START_TEST(a_stop_lasts_until_its_controller_releases_it_or_dies)
{
	ck_assert(!tcgd_board_await_release(&runtime, 1));
	int ready[2], status;
	ck_assert(pipe(ready) == 0);
	pid_t child = check_fork();
	if (child == 0)
		control(ready[1]);
	close(ready[1]);
	ck_assert(read(ready[0], &(char){ 0 }, 1) == 1);
	close(ready[0]);
	ck_assert(!tcgd_board_lock(&debugger, TCGD_LOCK_CONTROLLER));
	runtime.header->stop.number = 1;
	ck_assert(tcgd_board_await_release(&runtime, 1));
	runtime.header->stop.number = 2;
	ck_assert(!tcgd_board_await_release(&runtime, 2));
	ck_assert(waitpid(child, &status, 0) == child && status == 0);
	ck_assert(tcgd_board_lock(&debugger, TCGD_LOCK_CONTROLLER));
}
END_TEST

/* Scribbles. */

enum {
	SCRIBBLE_SEEDS = 4,
	SCRIBBLE_TRIALS = 400,
	SCRIBBLE_SAMPLES = 6
};

static void fill_board(void)
{
	const float values[] = { 1, 2, 3, 4, 5, 6 };
	board_add_site(&runtime, "", -1, 1);
	board_add_site(&runtime, "fc", 0, 1);
	const uint64_t probes[] = { board_add_probe(&runtime, "fc:in"), board_add_probe(&runtime, "fc:out") };
	for (int i = 0; i < SCRIBBLE_SAMPLES; i++) {
		struct tcgd_sample sample = sample_make(i + 1, i % 2, i / 2);
		sample.flags = TCGD_SAMPLE_LOGGED;
		tcgd_board_push(&runtime, &sample);
		tcgd_board_write_probe(&runtime, probes[i % 2], &(struct tcgd_counters){ 0 }, &sample);
	}
	board_add_stop(&runtime,
		       "{'tensors': [{'dtype': 'float32', 'shape': [2, 4], 'start': 1, 'count': 5, 'offset': 4}]}",
		       values, sizeof(values));
}

/** Overwrite a bit, a byte or a word, in one of the places that the debugger reads. */
static void scribble(uint64_t *state)
{
	const size_t ring = offsetof(struct tcgd_board_header, ring), arena = sizeof(struct tcgd_board_header);
	const size_t places[][2] = {
		{ 0, offsetof(struct tcgd_board_header, gaps) },
		{ 0, offsetof(struct tcgd_board_header, control.config) },
		{ offsetof(struct tcgd_board_header, stop), offsetof(struct tcgd_board_header, control) },
		{ offsetof(struct tcgd_board_header, ring_written), ring },
		{ ring, ring + SCRIBBLE_SAMPLES * sizeof(struct tcgd_sample) },
		{ arena, runtime.used },
		{ arena, runtime.used },
		{ runtime.used - 140, runtime.used }, /* the stop */
	};
	const size_t *place = places[draw(state) % TCGD_LENGTH(places)];
	size_t at = place[0] + draw(state) % (place[1] - place[0]);
	const uint64_t words[] = { 0, 8, runtime.size, runtime.size - 8, INT64_MAX, INT64_MIN, -8, -1, draw(state) };
	unsigned char *byte = tcgd_board_at(&runtime, at);
	uint64_t how = draw(state) % 3;
	if (how == 0)
		*byte ^= 1 << draw(state) % 8;
	else if (how == 1)
		*byte = (unsigned char)draw(state);
	else
		memcpy(byte - at % 8, &words[draw(state) % TCGD_LENGTH(words)], 8);
}

static void assert_usable(const struct snapshot *read, const struct tcgd_sample *sample)
{
	EXPECT(sample->probe < read->probe_count && sample->dtype < TCGD_DTYPE_COUNT &&
		       sample->phase < TCGD_PHASE_COUNT && sample->ndim <= TCGD_SAMPLE_DIMS,
	       "a sample that makes no sense was let through");
}

static void read_evidence(const struct stop *stop)
{
	for (size_t i = 0; i < stop_evidence_count(stop); i++) {
		struct evidence evidence;
		struct tcgd_value value;
		if (stop_evidence(stop, i, &evidence) && evidence.count)
			EXPECT(evidence_get(&evidence, evidence.start, &value) &&
				       evidence_get(&evidence, evidence.start + evidence.count - 1, &value),
			       "evidence that was kept cannot be read");
	}
}

/** Do all that a debugger does with a process. @return Whether it gave the board up. */
static bool debug(struct run *run, bool dump)
{
	struct target *target = run->targets[0];
	struct tcgd_sample sample;
	while (target_next_log(run, target, &sample))
		assert_usable(&target->snapshot, &sample);
	read_evidence(target_take_stop(run, target));
	run_refresh(run);
	for (size_t i = 0; i < target->snapshot.probe_count; i++)
		assert_usable(&target->snapshot, &target->snapshot.probes[i].last);
	for (size_t i = 0; i < target->snapshot.recent_count; i++)
		assert_usable(&target->snapshot, &target->snapshot.recent[i]);
	if (dump)
		ASSERT_OK(run_dump(run, "b.tcgd", true, json_null()));
	run_configure(run, &sent);
	run_request_pause(run, TCGD_PAUSE_NEXT_PROBE);
	target_release(target);
	bool given_up = !target->board.header;
	EXPECT(given_up == (json_array_size(run->failures) == 1), "a board is given up with one reason");
	target_retire(run, target);
	return given_up;
}

START_TEST(scribbles_never_crash_the_debugger)
{
	fill_board();
	TCGD_AUTO_FREE void *clean = malloc(runtime.used);
	ck_assert_ptr_nonnull(clean);
	memcpy(clean, runtime.header, runtime.used);
	uint64_t state = (uint64_t)_i << 32;
	int given_up = 0;
	for (int trial = 0; trial < SCRIBBLE_TRIALS; trial++) {
		TCGD_CLEANUP(run_clear) struct run run = { 0 };
		memcpy(runtime.header, clean, runtime.used);
		board_admit(&run, &runtime, &sent);
		for (uint64_t count = 1 + draw(&state) % 4; count--;)
			scribble(&state);
		given_up += debug(&run, trial % 8 == 0);
	}
	ck_assert(given_up > SCRIBBLE_TRIALS / 10 && given_up < SCRIBBLE_TRIALS * 9 / 10);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("board");
	tcase_add_checked_fixture(tests, open_both_sides, close_both_sides);
	tcase_add_test(tests, only_a_board_of_this_version_opens);
	tcase_add_test(tests, a_board_cannot_shrink_under_its_reader);
	tcase_add_test(tests, entries_appear_when_published);
	tcase_add_test(tests, growth_keeps_every_entry_and_the_sides_joined);
	tcase_add_test(tests, growth_leaves_alone_a_file_that_took_the_descriptor);
	tcase_add_test(tests, spans_stay_inside_the_mapping);
	tcase_add_test(tests, a_torn_probe_has_no_sample);
	tcase_add_loop_test(tests, the_ring_holds_the_latest_samples_in_order, 0, LENGTH(pushes));
	tcase_add_test(tests, each_log_line_is_read_or_counted_as_lost);
	tcase_add_test(tests, each_configuration_arrives_whole_under_a_new_generation);
	tcase_add_test(tests, a_half_written_configuration_waits_for_the_next);
	tcase_add_loop_test(tests, a_damaged_configuration_is_refused, 0, LENGTH(bad_fields));
	tcase_add_test(tests, a_repeated_pause_is_a_new_request);
	tcase_add_test(tests, a_stop_lasts_until_its_controller_releases_it_or_dies);
	tcase_add_loop_test(tests, scribbles_never_crash_the_debugger, 0, SCRIBBLE_SEEDS);
	return run_suite("board", tests);
}
