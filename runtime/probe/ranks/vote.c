/* Which replicas are the odd ones out. */
#include "runtime/probe/ranks/round.h"

struct vote {
	int rank;
	uint64_t value;
};

int tcgd_param_hash_compare(const void *a, const void *b)
{
	uint64_t first = ((const struct param_hash *)a)->name, second = ((const struct param_hash *)b)->name;
	return (first > second) - (first < second);
}

/** The votes of the ranks that have this parameter. @return How many there are, or 0 if all agree. */
static int collect(const struct round *round, const struct ballot *ballots, const struct param_hash *param,
		   struct vote *votes)
{
	int count = 0;
	bool agreed = true;
	for (int i = 0; i < round->rank_count; i++) {
		const struct param_hash *theirs =
			bsearch(param, ballots[i].hashes, ballots[i].count, sizeof(*param), tcgd_param_hash_compare);
		if (!theirs)
			continue;
		votes[count++] = (struct vote){ ballots[i].rank, theirs->value };
		agreed &= theirs->value == param->value;
	}
	return agreed ? 0 : count;
}

/** A tie goes to the lowest rank, from which DDP copies its parameters at the start. */
static uint64_t elect(const struct vote *votes, int count, bool *tied)
{
	uint64_t winner = 0;
	int most = 0;
	for (int i = 0; i < count && 2 * most <= count; i++) {
		int same = 0;
		for (int j = 0; j < count; j++)
			same += votes[j].value == votes[i].value;
		if (same > most) {
			most = same;
			winner = votes[i].value;
			*tied = false;
		} else if (same == most && votes[i].value != winner) {
			*tied = true;
		}
	}
	return winner;
}

static json_t *describe(const struct vote *votes, int count, uint64_t winner, bool tied)
{
	json_t *odd = json_array(), *agreeing = json_array();
	for (int i = 0; i < count; i++)
		json_array_append_new(votes[i].value == winner ? agreeing : odd, json_integer(votes[i].rank));
	return json_pack("{so so sb}", "odd", odd, "agreeing", agreeing, "tied", tied);
}

void tcgd_round_vote(struct round *round, const struct ballot *ballots, int own)
{
	TCGD_AUTO_FREE struct vote *votes = calloc((size_t)round->rank_count, sizeof(*votes));
	round->complete = votes;
	for (size_t i = 0; votes && i < round->count; i++) {
		int count = collect(round, ballots, &round->hashes[i], votes);
		bool tied = false, outvoted = false;
		uint64_t winner = elect(votes, count, &tied);
		for (int j = 0; j < count; j++)
			outvoted |= votes[j].rank == own && votes[j].value != winner;
		if (!count || (round->drift && !outvoted))
			continue;
		json_decref(round->drift);
		round->drift = describe(votes, count, winner, tied);
		round->drifted = i;
		round->is_odd = outvoted;
		for (int j = count; j--;)
			round->first_odd = votes[j].value == winner ? round->first_odd : votes[j].rank;
		round->complete = round->drift;
		if (outvoted)
			return;
	}
}
