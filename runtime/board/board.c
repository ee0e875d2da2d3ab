/* What both sides of a board do. */
#include "runtime/board/board.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <xxhash.h>

void tcgd_board_close(struct tcgd_board *board)
{
	if (!board->header)
		return;
	munmap(board->header, board->size);
	tcgd_drop_fd(&board->fd);
	*board = (struct tcgd_board){ .fd = -1 };
}

static struct flock lock_of(int side)
{
	return (struct flock){ .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = side, .l_len = 1 };
}

bool tcgd_board_lock(const struct tcgd_board *board, int side)
{
	struct flock lock = lock_of(side);
	return fcntl(board->fd, F_SETLK, &lock) == 0;
}

bool tcgd_board_is_held(const struct tcgd_board *board, int side)
{
	struct flock lock = lock_of(side);
	return fcntl(board->fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

pid_t tcgd_board_holder(const struct tcgd_board *board, int side)
{
	struct flock lock = lock_of(side);
	return fcntl(board->fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

bool tcgd_board_has_answered(const struct tcgd_board *board)
{
	return atomic_load(&board->header->stop.answered) == atomic_load(&board->header->control.asked);
}

uint64_t tcgd_config_checksum(const char *part, const struct tcgd_config *config)
{
	return XXH3_64bits_withSeed(config, sizeof(*config), XXH3_64bits(part, TCGD_PART_NAME_SIZE));
}

uint64_t tcgd_question_checksum(const char *text, uint64_t session, uint32_t asked)
{
	return XXH3_64bits_withSeed(text, strlen(text), session + asked);
}

enum tcgd_history tcgd_config_history(const struct tcgd_config *config)
{
	if (config->memory.history != TCGD_HISTORY_AUTO)
		return config->memory.history <= TCGD_HISTORY_FULL ? config->memory.history : TCGD_HISTORY_OFF;
	if (config->record.memory)
		return TCGD_HISTORY_FULL;
	for (uint32_t i = 0; i < config->rule_count; i++)
		if (config->rules[i].rule.kind == TCGD_RULE_OOM || config->rules[i].rule.kind == TCGD_RULE_MEMORY)
			return TCGD_HISTORY_STATE;
	return TCGD_HISTORY_OFF;
}

const char *tcgd_history_name(enum tcgd_history history)
{
	static const char *const names[] = { "auto", "off", "state", "full" };
	return names[history];
}
