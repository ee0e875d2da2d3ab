/*
 * Rounds in the job's store. It runs on a thread of the hooks', without the runtime's lock.
 *
 *   KEY        the roster, to which each rank appends its line
 *   KEY/HASH   the parameters' hashes, by the hash of them all; a healthy round has one such key, and nobody reads it
 *   KEY/read   how many ranks are done with the round; the last removes its keys
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

#include "runtime/probe/ranks/round.h"

/* A rank may be this many rounds ahead of the slowest. */
#define MAX_WAITING 64
#define MAX_HASHES (1 << 20)

struct roster_line {
	int32_t rank;
	uint32_t count;
	uint64_t hash;
};

struct client {
	tcgd_store *store;
	int rank;
	bool failed;
};

struct key {
	char text[128];
};

static struct key hashes_key(const struct round *round, uint64_t hash)
{
	struct key key;
	snprintf(key.text, sizeof(key.text), "%s/%016" PRIx64, round->key, hash);
	return key;
}

static int64_t ask(struct client *client, enum tcgd_store_op op, const char *key, void *data, size_t size)
{
	int64_t answer = client->failed ? -1 : client->store(op, key, data, size);
	client->failed = answer < 0;
	return answer;
}

static void send_round(struct client *client, struct round *round)
{
	struct roster_line line = { client->rank, (uint32_t)round->count, round->hash };
	ask(client, TCGD_STORE_OFFER, hashes_key(round, round->hash).text, round->hashes,
	    round->count * sizeof(struct param_hash));
	ask(client, TCGD_STORE_APPEND, round->key, &line, sizeof(line));
	round->sent = true;
}

static int by_rank(const void *a, const void *b)
{
	int32_t first = ((const struct roster_line *)a)->rank, second = ((const struct roster_line *)b)->rank;
	return (first > second) - (first < second);
}

/** @return The roster in the order of the ranks, if each has exactly one line in it; else NULL. */
static struct roster_line *read_roster(struct client *client, const struct round *round)
{
	size_t size = (size_t)round->rank_count * sizeof(struct roster_line);
	struct roster_line *roster = malloc(size);
	bool whole = roster && ask(client, TCGD_STORE_READ, round->key, roster, size) == (int64_t)size;
	if (whole)
		qsort(roster, (size_t)round->rank_count, sizeof(*roster), by_rank);
	for (int i = 0; whole && i < round->rank_count; i++)
		whole = roster[i].rank == round->ranks[i] && roster[i].count <= MAX_HASHES;
	if (whole)
		return roster;
	free(roster);
	return NULL;
}

/** The first line of the roster that says the same as this one. */
static int first_alike(const struct roster_line *roster, int line)
{
	int first = 0;
	while (roster[first].hash != roster[line].hash || roster[first].count != roster[line].count)
		first++;
	return first;
}

static struct param_hash *read_hashes(struct client *client, const struct round *round, const struct roster_line *line)
{
	size_t size = line->count * sizeof(struct param_hash);
	struct param_hash *hashes = malloc(size + 1);
	if (!hashes ||
	    ask(client, TCGD_STORE_READ, hashes_key(round, line->hash).text, hashes, size) != (int64_t)size) {
		free(hashes);
		return NULL;
	}
	qsort(hashes, line->count, sizeof(*hashes), tcgd_param_hash_compare);
	return hashes;
}

static void judge(struct client *client, struct round *round, const struct roster_line *roster)
{
	round->complete = true;
	for (int i = 0; i < round->rank_count; i++)
		round->complete &= roster[i].hash == round->hash;
	TCGD_AUTO_FREE struct ballot *ballots =
		round->complete ? NULL : calloc((size_t)round->rank_count, sizeof(*ballots));
	if (!ballots)
		return;
	bool whole = true;
	for (int i = 0; whole && i < round->rank_count; i++) {
		int first = first_alike(roster, i);
		const struct param_hash *hashes =
			first < i ? ballots[first].hashes : read_hashes(client, round, &roster[i]);
		ballots[i] = (struct ballot){ roster[i].rank, hashes, roster[i].count };
		whole = hashes;
	}
	if (whole)
		tcgd_round_vote(round, ballots, client->rank);
	for (int i = 0; i < round->rank_count; i++)
		if (first_alike(roster, i) == i)
			free((void *)ballots[i].hashes);
}

static void leave(struct client *client, const struct round *round, const struct roster_line *roster)
{
	struct key readers;
	snprintf(readers.text, sizeof(readers.text), "%s/read", round->key);
	if (ask(client, TCGD_STORE_COUNT, readers.text, NULL, 0) != round->rank_count)
		return;
	for (int i = 0; i < round->rank_count; i++)
		if (first_alike(roster, i) == i)
			ask(client, TCGD_STORE_REMOVE, hashes_key(round, roster[i].hash).text, NULL, 0);
	ask(client, TCGD_STORE_REMOVE, round->key, NULL, 0);
	ask(client, TCGD_STORE_REMOVE, readers.text, NULL, 0);
}

static void give_up(struct client *client, const struct round *round)
{
	ask(client, TCGD_STORE_REMOVE, round->key, NULL, 0);
	ask(client, TCGD_STORE_REMOVE, hashes_key(round, round->hash).text, NULL, 0);
}

static bool is_complete(struct client *client, const struct round *round)
{
	TCGD_AUTO_FREE struct roster_line *roster = read_roster(client, round);
	return roster;
}

static bool is_same_group(const struct round *a, const struct round *b)
{
	return a->rank_count == b->rank_count && memcmp(a->ranks, b->ranks, (size_t)a->rank_count * sizeof(int)) == 0;
}

/** Whether every rank has gone on to later rounds of this group, so that one that lacks this one will not send it. */
static bool is_overtaken(struct client *client, const struct round *round)
{
	const struct round *latest[2] = { NULL, NULL };
	for (const struct round *later = round->next; later; later = later->next) {
		if (is_same_group(round, later)) {
			latest[1] = latest[0];
			latest[0] = later;
		}
	}
	/* The very latest has only just been sent. */
	return (latest[1] && is_complete(client, latest[1])) || (latest[0] && is_complete(client, latest[0]));
}

/** @return Whether there is nothing more to wait for. */
static bool settle(struct client *client, struct round *round, bool crowded)
{
	TCGD_AUTO_FREE struct roster_line *roster = read_roster(client, round);
	if (!roster && !crowded && !is_overtaken(client, round))
		return false;
	if (roster || (roster = read_roster(client, round))) {
		judge(client, round, roster);
		leave(client, round, roster);
	} else {
		give_up(client, round);
	}
	return true;
}

void tcgd_rounds_exchange(tcgd_store *store, int rank, struct round **waiting, struct round **settled)
{
	struct client client = { .store = store, .rank = rank };
	struct round *round;
	int count = 0;
	DL_FOREACH(*waiting, round) {
		count++;
		if (!round->sent)
			send_round(&client, round);
	}
	while ((round = *waiting) && settle(&client, round, count-- > MAX_WAITING)) {
		DL_DELETE(*waiting, round);
		DL_APPEND(*settled, round);
	}
}
