/*
 * A board, as both sides read it. It is megabytes of zeros, so the input is a series of patches, each a uint32 offset,
 * a uint16 size and the bytes. They are applied once the debugger has taken up an empty board.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "repl/commands/session.h"
#include "tests/fuzz/fuzz.h"

#define BOARD_SIZE (sizeof(struct tcgd_board_header) + (64 << 10))

static void patch(char *board, const uint8_t *data, size_t size)
{
	uint32_t offset;
	uint16_t length;
	for (size_t at = 0; at + sizeof(offset) + sizeof(length) <= size; at += length) {
		memcpy(&offset, data + at, sizeof(offset));
		memcpy(&length, data + at + sizeof(offset), sizeof(length));
		at += sizeof(offset) + sizeof(length);
		length = length < size - at ? length : (uint16_t)(size - at);
		if ((size_t)offset + length <= BOARD_SIZE)
			memcpy(board + offset, data + at, length);
	}
}

/** As the runtime does, but with the checksum put right. */
static bool apply_rules(const struct tcgd_board *board)
{
	static struct tcgd_config config;
	static const struct tcgd_summary summary = { .parts = TCGD_PART_ALL, .numel = 24, .nan = 1, .absmax = 2 };
	struct tcgd_control *control = &board->header->control;
	uint64_t generation = 1;
	control->checksum = tcgd_config_checksum(control->part, &control->config);
	if (!fuzz_ok(tcgd_board_read_config(board, &config, &generation)) || generation == 1)
		return false;
	for (uint32_t i = 0; i < config.rule_count; i++) {
		const struct tcgd_rule *rule = &config.rules[i].rule;
		struct tcgd_window window;
		struct tcgd_view view = { .data = &config, .dtype = TCGD_FLOAT32, .ndim = 2, .sizes = { 4, 6 } };
		tcgd_view_make_contiguous(&view);
		if (tcgd_slice_resolve(&rule->slice, view.sizes, view.ndim, &window)) {
			tcgd_window_apply(&window, sizeof(float), &view);
			FUZZ_EXPECT(tcgd_view_numel(&view) <= summary.numel);
		}
		tcgd_pattern_matches(config.rules[i].pattern, "b:out");
		tcgd_rule_judge(rule, &(struct tcgd_situation){
					      .facts = { { &summary, 3, 0, 0, 0 }, { .summary = &summary } } });
	}
	return true;
}

FUZZ_TARGET(board)
{
	static const char *const queries[] = { "print",         "stats",       "stats * --json", "hist",
					       "heatmap",       "diff",        "trend *",        "where",
					       "info stop",     "info probes", "info rules",     "info counters",
					       "info coverage", "info ranks",  "graph list",     "graph show 1",
					       "pools",         "verdict",     "dump stop.tcgd" };
	int fd = memfd_create(TCGD_BOARD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	FUZZ_EXPECT(fd >= 0 && !ftruncate(fd, BOARD_SIZE) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
	struct tcgd_board theirs = { mmap(NULL, BOARD_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), BOARD_SIZE, 0,
				     fd };
	FUZZ_EXPECT(theirs.header != MAP_FAILED);
	memcpy(theirs.header->magic, TCGD_BOARD_MAGIC, sizeof(theirs.header->magic));
	theirs.header->version = TCGD_BOARD_VERSION;
	theirs.header->header_size = sizeof(*theirs.header);

	struct tcgd_board ours;
	struct session *session = fuzz_session();
	session->run.state = RUN_ACTIVE;
	FUZZ_EXPECT(fuzz_ok(tcgd_board_open(&ours, dup(fd))) && fuzz_ok(session_admit(session, &ours)));
	patch((char *)theirs.header, data, size);
	bool has_rules = apply_rules(&theirs);
	/* No other process holds the runtime's lock, so this takes the stop and the log, and then a last snapshot. */
	session_end_run(session, 0, 0);
	bool accepted = has_rules && !session->run.failures && session->run.stop_count;
	if (session->run.current)
		session_announce(session, session->run.current);
	for (size_t i = 0; i < TCGD_LENGTH(queries); i++)
		fuzz_ok(command_execute(session, queries[i]));
	session_destroy(session);
	tcgd_board_close(&theirs);
	return accepted;
}
