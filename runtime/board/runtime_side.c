/* The probed process's side of a board. */
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

#include "runtime/base/io.h"
#include "runtime/board/board.h"

#define GROWTH ((size_t)1 << 20)
#define LOG_TIMEOUT_SECONDS 2.0

struct tcgd_error *tcgd_board_create(struct tcgd_board *board, int rank, int worker)
{
	size_t size = roundup(sizeof(struct tcgd_board_header), GROWTH);
	TCGD_AUTO_CLOSE int fd = tcgd_fd_move_up(memfd_create(TCGD_BOARD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	/* Allocated pages and the seal mean that neither side can get SIGBUS from the mapping. */
	if (fd < 0 || fchmod(fd, 0600) || !tcgd_allocate(fd, 0, size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK))
		return tcgd_error_os("cannot create %zu MiB of shared memory", size >> 20);
	struct tcgd_board_header *header = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (header == MAP_FAILED)
		return tcgd_error_os("cannot map shared memory");
	memcpy(header->magic, TCGD_BOARD_MAGIC, sizeof(header->magic));
	header->version = TCGD_BOARD_VERSION;
	header->header_size = sizeof(*header);
	header->pid = getpid();
	header->rank = rank;
	header->worker = worker;
	header->control.checksum = tcgd_config_checksum(header->control.part, &header->control.config);
	*board = (struct tcgd_board){ header, size, sizeof(*header), tcgd_take_fd(&fd) };
	tcgd_board_publish(board);
	tcgd_board_lock(board, TCGD_LOCK_RUNTIME);
	return NULL;
}

struct tcgd_error *tcgd_board_append(struct tcgd_board *board, enum tcgd_entry_kind kind, size_t size, uint64_t *offset)
{
	size = roundup(size, 8);
	if (board->used + size > board->size) {
		size_t grown = roundup(board->used + size, GROWTH);
		/* A program that closed our descriptor may have one of its own files under that number. */
		if (fcntl(board->fd, F_GET_SEALS) != F_SEAL_SHRINK)
			return tcgd_error_new("the program closed the descriptor of tcgd's shared memory");
		if (!tcgd_allocate(board->fd, board->size, grown - board->size))
			return tcgd_error_os("cannot grow shared memory to %zu bytes", grown);
		void *moved = mremap(board->header, board->size, grown, MREMAP_MAYMOVE);
		if (moved == MAP_FAILED)
			return tcgd_error_os("cannot map %zu bytes of shared memory", grown);
		board->header = moved;
		board->size = grown;
	}
	*offset = board->used;
	*(struct tcgd_entry *)tcgd_board_at(board, *offset) = (struct tcgd_entry){ kind, size };
	board->used += size;
	return NULL;
}

void tcgd_board_publish(struct tcgd_board *board)
{
	atomic_store_explicit(&board->header->arena_end, board->used, memory_order_release);
}

void tcgd_board_write_probe(struct tcgd_board *board, uint64_t offset, const struct tcgd_counters *counters,
			    const struct tcgd_sample *last)
{
	struct tcgd_probe_entry *entry = tcgd_board_at(board, offset);
	uint64_t writing = atomic_load_explicit(&entry->version, memory_order_relaxed) | 1;
	atomic_store_explicit(&entry->version, writing, memory_order_relaxed);
	atomic_thread_fence(memory_order_release);
	entry->counters = *counters;
	entry->last = *last;
	atomic_store_explicit(&entry->version, writing + 1, memory_order_release);
}

/** Whether the controller has read sample number `index`, given a little time. */
static bool await_reader(const struct tcgd_board *board, uint64_t index)
{
	const struct tcgd_control *control = &board->header->control;
	/* A controller that has already lost a line is stuck, and waiting at each further one would stall the program.
	 */
	bool keeping_up = control->ring_read + 1 >= index;
	double deadline = tcgd_now() + LOG_TIMEOUT_SECONDS;
	while (control->ring_read <= index) {
		if (!keeping_up || tcgd_now() > deadline || !tcgd_board_is_held(board, TCGD_LOCK_CONTROLLER))
			return false;
		nanosleep(&(struct timespec){ .tv_nsec = 1000000 }, NULL);
	}
	return true;
}

void tcgd_board_push(struct tcgd_board *board, const struct tcgd_sample *sample)
{
	struct tcgd_board_header *header = board->header;
	uint64_t index = atomic_load_explicit(&header->ring_written, memory_order_relaxed);
	/* The slot after this one is given up now, since readers treat it as being overwritten. */
	const struct tcgd_sample *oldest = &header->ring[(index + 1) % TCGD_RING_SIZE];
	if ((oldest->flags & TCGD_SAMPLE_LOGGED) && !await_reader(board, index + 1 - TCGD_RING_SIZE))
		header->gaps[TCGD_GAP_LOG_LOST]++;
	atomic_thread_fence(memory_order_release);
	header->ring[index % TCGD_RING_SIZE] = *sample;
	atomic_store_explicit(&header->ring_written, index + 1, memory_order_release);
}

#define IS_TERMINATED(text) (memchr((text), '\0', sizeof(text)) != NULL)

static bool is_valid_slice(const struct tcgd_slice *slice)
{
	for (int i = 0; i < TCGD_SLICE_MAX_TERMS; i++)
		if (slice->terms[i].start < -INT64_MAX / 2 || slice->terms[i].stop < -INT64_MAX / 2)
			return false;
	return slice->count >= 0 && slice->count <= TCGD_SLICE_MAX_TERMS;
}

static bool is_valid(const struct tcgd_config *config)
{
	if (config->rule_count > TCGD_MAX_RULES || config->evidence_bytes < 0 || config->step < 0 ||
	    config->step > INT64_MAX / 2 || config->reference.from_step > INT64_MAX / 2)
		return false;
	for (uint32_t i = 0; i < config->rule_count; i++) {
		const struct tcgd_board_rule *rule = &config->rules[i];
		if (rule->rule.kind >= TCGD_RULE_KIND_COUNT || !IS_TERMINATED(rule->pattern) ||
		    !IS_TERMINATED(rule->text) || !tcgd_cond_is_valid(&rule->rule.cond) ||
		    !is_valid_slice(&rule->rule.slice))
			return false;
	}
	if (config->profile.steps > INT32_MAX || !IS_TERMINATED(config->profile.path))
		return false;
	return IS_TERMINATED(config->address) && IS_TERMINATED(config->expected) &&
	       IS_TERMINATED(config->record.path) && IS_TERMINATED(config->record.pattern) &&
	       IS_TERMINATED(config->reference.path) && IS_TERMINATED(config->reference.noise);
}

struct tcgd_error *tcgd_board_read_config(const struct tcgd_board *board, struct tcgd_config *config,
					  uint64_t *generation)
{
	const struct tcgd_control *control = &board->header->control;
	uint64_t before = atomic_load_explicit(&control->generation, memory_order_acquire);
	if (before & 1)
		return NULL;
	memcpy(config, &control->config, sizeof(*config));
	bool intact = control->checksum == tcgd_config_checksum(control->part, config);
	atomic_thread_fence(memory_order_acquire);
	if (atomic_load_explicit(&control->generation, memory_order_relaxed) != before)
		return NULL;
	*generation = before;
	return intact && is_valid(config) ? NULL : tcgd_error_new("the rules in shared memory are damaged");
}

bool tcgd_board_is_exit_requested(const struct tcgd_board *board)
{
	return board->header && atomic_load(&board->header->control.pause) == TCGD_EXIT_REQUEST;
}

enum tcgd_wake tcgd_board_await_release(const struct tcgd_board *board, uint32_t number)
{
	_Atomic uint32_t *released = &board->header->control.released;
	for (;;) {
		uint32_t seen = atomic_load(released);
		/* Under gdb a stop is released at once, since the breakpoint holds it; so a question comes first. */
		if (!tcgd_board_has_answered(board))
			return TCGD_WAKE_ASKED;
		if (seen == number)
			return TCGD_WAKE_RELEASED;
		if (!tcgd_board_is_held(board, TCGD_LOCK_CONTROLLER))
			return TCGD_WAKE_ABANDONED;
		syscall(SYS_futex, released, FUTEX_WAIT, seen, &(struct timespec){ .tv_nsec = 100000000 }, NULL, 0);
	}
}
