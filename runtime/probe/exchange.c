/*
 * Rounds in the job's store. It runs on a thread of the hooks', without the runtime's lock.
 *
 *   KEY        the roll, to which each rank appends its line
 *   KEY/HASH   the prints with that hash; a healthy round has one such key, and nobody reads it
 *   KEY/read   how many ranks are done with the round; the last removes its keys
 */
#include <inttypes.h>

#include "runtime/probe/drift.h"

/* A rank may be this many rounds ahead of the slowest. */
#define MAX_WAITING 64
#define MAX_PRINTS (1 << 20)

struct roll_line {
	int32_t rank;
	uint32_t count;
	uint64_t hash;
};

struct courier {
	tcgd_store *store;
	int rank;
	bool failed;
};

struct key {
	char text[128];
};

static struct key prints_key(const struct round *round, uint64_t hash)
{
	struct key key;
	snprintf(key.text, sizeof(key.text), "%s/%016" PRIx64, round->key, hash);
	return key;
}

static int64_t ask(struct courier *courier, enum tcgd_store_op op, const char *key, void *data, size_t size)
{
	int64_t answer = courier->failed ? -1 : courier->store(op, key, data, size);
	courier->failed = answer < 0;
	return answer;
}

static void send_round(struct courier *courier, struct round *round)
{
	struct roll_line line = { courier->rank, (uint32_t)round->count, round->hash };
	ask(courier, TCGD_STORE_OFFER, prints_key(round, round->hash).text, round->prints,
	    round->count * sizeof(struct print));
	ask(courier, TCGD_STORE_APPEND, round->key, &line, sizeof(line));
	round->sent = true;
}

static int by_rank(const void *a, const void *b)
{
	int32_t first = ((const struct roll_line *)a)->rank, second = ((const struct roll_line *)b)->rank;
	return (first > second) - (first < second);
}

/** @return The roll in the order of the ranks, if each has exactly one line in it; else NULL. */
static struct roll_line *read_roll(struct courier *courier, const struct round *round)
{
	size_t size = (size_t)round->rank_count * sizeof(struct roll_line);
	struct roll_line *roll = malloc(size);
	bool whole = roll && ask(courier, TCGD_STORE_READ, round->key, roll, size) == (int64_t)size;
	if (whole)
		qsort(roll, (size_t)round->rank_count, sizeof(*roll), by_rank);
	for (int i = 0; whole && i < round->rank_count; i++)
		whole = roll[i].rank == round->ranks[i] && roll[i].count <= MAX_PRINTS;
	if (whole)
		return roll;
	free(roll);
	return NULL;
}

/** The first line of the roll that says the same as this one. */
static int first_alike(const struct roll_line *roll, int line)
{
	int first = 0;
	while (roll[first].hash != roll[line].hash || roll[first].count != roll[line].count)
		first++;
	return first;
}

static struct print *read_prints(struct courier *courier, const struct round *round, const struct roll_line *line)
{
	size_t size = line->count * sizeof(struct print);
	struct print *prints = malloc(size + 1);
	if (!prints ||
	    ask(courier, TCGD_STORE_READ, prints_key(round, line->hash).text, prints, size) != (int64_t)size) {
		free(prints);
		return NULL;
	}
	qsort(prints, line->count, sizeof(*prints), tcgd_print_compare);
	return prints;
}

static void judge(struct courier *courier, struct round *round, const struct roll_line *roll)
{
	round->complete = true;
	for (int i = 0; i < round->rank_count; i++)
		round->complete &= roll[i].hash == round->hash;
	TCGD_AUTO_FREE struct ballot *ballots =
		round->complete ? NULL : calloc((size_t)round->rank_count, sizeof(*ballots));
	if (!ballots)
		return;
	bool whole = true;
	for (int i = 0; whole && i < round->rank_count; i++) {
		int first = first_alike(roll, i);
		const struct print *prints = first < i ? ballots[first].prints : read_prints(courier, round, &roll[i]);
		ballots[i] = (struct ballot){ roll[i].rank, prints, roll[i].count };
		whole = prints;
	}
	if (whole)
		tcgd_round_vote(round, ballots, courier->rank);
	for (int i = 0; i < round->rank_count; i++)
		if (first_alike(roll, i) == i)
			free((void *)ballots[i].prints);
}

static void leave(struct courier *courier, const struct round *round, const struct roll_line *roll)
{
	struct key readers;
	snprintf(readers.text, sizeof(readers.text), "%s/read", round->key);
	if (ask(courier, TCGD_STORE_COUNT, readers.text, NULL, 0) != round->rank_count)
		return;
	for (int i = 0; i < round->rank_count; i++)
		if (first_alike(roll, i) == i)
			ask(courier, TCGD_STORE_REMOVE, prints_key(round, roll[i].hash).text, NULL, 0);
	ask(courier, TCGD_STORE_REMOVE, round->key, NULL, 0);
	ask(courier, TCGD_STORE_REMOVE, readers.text, NULL, 0);
}

static void give_up(struct courier *courier, const struct round *round)
{
	ask(courier, TCGD_STORE_REMOVE, round->key, NULL, 0);
	ask(courier, TCGD_STORE_REMOVE, prints_key(round, round->hash).text, NULL, 0);
}

static bool is_complete(struct courier *courier, const struct round *round)
{
	TCGD_AUTO_FREE struct roll_line *roll = read_roll(courier, round);
	return roll;
}

static bool is_same_group(const struct round *a, const struct round *b)
{
	return a->rank_count == b->rank_count && memcmp(a->ranks, b->ranks, (size_t)a->rank_count * sizeof(int)) == 0;
}

/** Whether every rank has gone on to later rounds of this group, so that one that lacks this one will not send it. */
static bool is_overtaken(struct courier *courier, const struct round *round)
{
	const struct round *latest[2] = { NULL, NULL };
	for (const struct round *later = round->next; later; later = later->next) {
		if (is_same_group(round, later)) {
			latest[1] = latest[0];
			latest[0] = later;
		}
	}
	/* The very latest has only just been sent. */
	return (latest[1] && is_complete(courier, latest[1])) || (latest[0] && is_complete(courier, latest[0]));
}

/** @return Whether there is nothing more to wait for. */
static bool settle(struct courier *courier, struct round *round, bool crowded)
{
	TCGD_AUTO_FREE struct roll_line *roll = read_roll(courier, round);
	if (!roll && !crowded && !is_overtaken(courier, round))
		return false;
	if (roll || (roll = read_roll(courier, round))) {
		judge(courier, round, roll);
		leave(courier, round, roll);
	} else {
		give_up(courier, round);
	}
	return true;
}

static struct round *take_waiting(struct courier *courier, uint64_t *epoch)
{
	LOCK_RUNTIME(runtime);
	struct round *waiting = runtime->drift.waiting;
	runtime->drift.waiting = NULL;
	courier->rank = runtime->rank;
	*epoch = runtime->drift.epoch;
	return waiting;
}

static void put_back(struct round *waiting, struct round *settled, uint64_t epoch)
{
	LOCK_RUNTIME(runtime);
	struct drift *drift = &runtime->drift;
	if (epoch != drift->epoch) {
		tcgd_rounds_free(waiting);
		tcgd_rounds_free(settled);
		return;
	}
	DL_CONCAT(waiting, drift->waiting);
	drift->waiting = waiting;
	DL_CONCAT(drift->settled, settled);
}

void tcgd_hook_drift_exchange(tcgd_store *store)
{
	struct courier courier = { .store = store };
	uint64_t epoch;
	struct round *waiting = take_waiting(&courier, &epoch), *settled = NULL, *round;
	int count = 0;
	DL_FOREACH(waiting, round) {
		count++;
		if (!round->sent)
			send_round(&courier, round);
	}
	while ((round = waiting) && settle(&courier, round, count-- > MAX_WAITING)) {
		DL_DELETE(waiting, round);
		DL_APPEND(settled, round);
	}
	put_back(waiting, settled, epoch);
}
