/* The debugger's side of a board. The process may have corrupted any byte. */
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "kernels/summary.h"
#include "kernels/view.h"
#include "runtime/board/board.h"

static struct tcgd_error *check_header(const struct tcgd_board_header *header)
{
	if (memcmp(header->magic, TCGD_BOARD_MAGIC, sizeof(header->magic)) != 0)
		return tcgd_error_new("the shared memory is damaged, or is not tcgd's");
	if (header->version != TCGD_BOARD_VERSION || header->header_size != sizeof(*header))
		return tcgd_error_new("the program runs another version of tcgd (board version %u, not %u)",
				      header->version, TCGD_BOARD_VERSION);
	return NULL;
}

struct tcgd_error *tcgd_board_open(struct tcgd_board *board, int fd)
{
	TCGD_AUTO_CLOSE int owned = fd;
	struct stat status;
	int seals = fcntl(fd, F_GET_SEALS);
	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
	    (size_t)status.st_size < sizeof(struct tcgd_board_header))
		return tcgd_error_new("the shared memory is not tcgd's");
	void *header = mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (header == MAP_FAILED)
		return tcgd_error_os("cannot map the program's shared memory");
	struct tcgd_error *error = tcgd_board_adopt(board, header, (size_t)status.st_size);
	if (!error)
		board->fd = tcgd_take_fd(&owned);
	return error;
}

struct tcgd_error *tcgd_board_adopt(struct tcgd_board *board, void *mapping, size_t size)
{
	*board = (struct tcgd_board){ .header = mapping, .size = size, .fd = -1 };
	struct tcgd_error *error = size < sizeof(*board->header) ? tcgd_error_new("the shared memory is cut short")
								 : check_header(board->header);
	if (error)
		tcgd_board_close(board);
	return error;
}

struct tcgd_error *tcgd_board_refresh(struct tcgd_board *board)
{
	struct stat status;
	uint64_t end = atomic_load_explicit(&board->header->arena_end, memory_order_acquire);
	if (end > board->size && fstat(board->fd, &status) == 0 && (size_t)status.st_size > board->size) {
		void *moved = mremap(board->header, board->size, (size_t)status.st_size, MREMAP_MAYMOVE);
		if (moved == MAP_FAILED)
			return tcgd_error_os("cannot map the program's shared memory");
		board->header = moved;
		board->size = (size_t)status.st_size;
	}
	if (end > board->size || end < sizeof(struct tcgd_board_header))
		return tcgd_error_new("the shared memory is damaged");
	board->used = end;
	return check_header(board->header);
}

const void *tcgd_board_span(const struct tcgd_board *board, uint64_t offset, uint64_t size)
{
	return offset <= board->size && size <= board->size - offset ? tcgd_board_at(board, offset) : NULL;
}

struct tcgd_error *tcgd_board_next_entry(const struct tcgd_board *board, uint64_t *offset,
					 const struct tcgd_entry **entry, const char **name)
{
	uint64_t at = *offset ? *offset : sizeof(struct tcgd_board_header);
	*entry = NULL;
	*name = NULL;
	if (at >= board->used)
		return NULL;
	const struct tcgd_entry *found = tcgd_board_span(board, at, sizeof(*found));
	struct tcgd_entry copy = found ? *found : (struct tcgd_entry){ 0 };
	size_t fixed = copy.kind == TCGD_ENTRY_SITE      ? sizeof(struct tcgd_site_entry)
		       : copy.kind == TCGD_ENTRY_PROBE   ? sizeof(struct tcgd_probe_entry)
		       : copy.kind == TCGD_ENTRY_GRAPH   ? sizeof(struct tcgd_graph_entry)
		       : copy.kind == TCGD_ENTRY_PAIR    ? sizeof(struct tcgd_pair_entry)
		       : copy.kind == TCGD_ENTRY_AGAINST ? sizeof(struct tcgd_against_entry)
							 : sizeof(copy);
	bool named = copy.kind != TCGD_ENTRY_EVIDENCE && copy.kind != TCGD_ENTRY_AGAINST;
	if (!found || copy.kind < TCGD_ENTRY_SITE || copy.kind > TCGD_ENTRY_PAIR || copy.size < fixed ||
	    copy.size % 8 || copy.size > board->used - at ||
	    (named && !memchr((const char *)found + fixed, '\0', copy.size - fixed)))
		return tcgd_error_new("the shared memory is damaged at byte %ju", (uintmax_t)at);
	*entry = found;
	*name = named ? (const char *)found + fixed : NULL;
	*offset = at + copy.size;
	return NULL;
}

static bool validate(struct tcgd_sample *sample)
{
	return sample->phase < TCGD_PHASE_COUNT && sample->dtype < TCGD_DTYPE_COUNT &&
	       sample->ndim <= TCGD_SAMPLE_DIMS && tcgd_summary_validate(&sample->summary);
}

void tcgd_board_read_probe(const struct tcgd_probe_entry *entry, struct tcgd_counters *counters,
			   struct tcgd_sample *last)
{
	for (int attempt = 0; attempt < 100; attempt++) {
		uint64_t before = atomic_load_explicit(&entry->version, memory_order_acquire);
		*counters = entry->counters;
		*last = entry->last;
		atomic_thread_fence(memory_order_acquire);
		if (!(before & 1) && atomic_load_explicit(&entry->version, memory_order_relaxed) == before &&
		    validate(last))
			return;
		sched_yield();
	}
	*last = (struct tcgd_sample){ 0 };
}

bool tcgd_board_read_ring(const struct tcgd_board *board, uint64_t index, struct tcgd_sample *sample)
{
	const struct tcgd_board_header *header = board->header;
	if (index >= atomic_load_explicit(&header->ring_written, memory_order_acquire))
		return false;
	*sample = header->ring[index % TCGD_RING_SIZE];
	atomic_thread_fence(memory_order_acquire);
	return atomic_load_explicit(&header->ring_written, memory_order_relaxed) - index < TCGD_RING_SIZE &&
	       validate(sample);
}

void tcgd_board_write_config(struct tcgd_board *board, const struct tcgd_config *config)
{
	struct tcgd_control *control = &board->header->control;
	uint64_t writing = atomic_load(&control->generation) | 1;
	atomic_store(&control->generation, writing);
	atomic_thread_fence(memory_order_release);
	memcpy(&control->config, config, sizeof(*config));
	control->checksum = tcgd_config_checksum(control->part, config);
	atomic_store(&control->generation, writing + 1);
}

void tcgd_board_request_pause(struct tcgd_board *board, enum tcgd_pause pause)
{
	_Atomic uint64_t *word = &board->header->control.pause;
	atomic_store(word, (atomic_load(word) / 4 + 1) * 4 + pause);
}

void tcgd_board_release(struct tcgd_board *board, uint32_t number)
{
	_Atomic uint32_t *released = &board->header->control.released;
	atomic_store(released, number);
	syscall(SYS_futex, released, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void tcgd_board_request_exit(struct tcgd_board *board)
{
	atomic_store(&board->header->control.pause, TCGD_EXIT_REQUEST);
}

static void count_question(struct tcgd_board *board)
{
	atomic_fetch_add(&board->header->control.asked, 1);
	tcgd_board_release(board, atomic_load(&board->header->control.released));
}

struct tcgd_error *tcgd_board_ask(struct tcgd_board *board, const char *text)
{
	const struct tcgd_control *control = &board->header->control;
	uint64_t offset = board->header->stop.data_offset - sizeof(struct tcgd_question);
	struct tcgd_question *question = tcgd_board_at(board, offset);
	size_t size = strlen(text) + 1;
	if (offset % 8 || !tcgd_board_span(board, offset, sizeof(*question)) ||
	    memcmp(question->magic, TCGD_QUESTION_MAGIC, sizeof(question->magic)) != 0)
		return tcgd_error_new("the program runs another version of tcgd, or its shared memory is damaged");
	if (size > sizeof(question->text))
		return tcgd_error_new("that is longer than %zu bytes", sizeof(question->text) - 1);
	memcpy(question->text, text, size);
	question->checksum = tcgd_question_checksum(text, control->config.session, control->asked + 1);
	count_question(board);
	return NULL;
}

void tcgd_board_withdraw(struct tcgd_board *board)
{
	if (!tcgd_board_has_answered(board))
		count_question(board);
}
