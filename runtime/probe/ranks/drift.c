#include "runtime/probe/ranks/drift.h"

#include <inttypes.h>
#include <xxhash.h>

#include "runtime/probe/device/queue.h"
#include "runtime/probe/state/rules.h"
#include "runtime/probe/stop/hit.h"

/* A device may be this many steps behind the host. */
#define MARKS 256
/* So many rounds are kept for a store that does not answer. */
#define MAX_UNSENT 256

/** How many collectives a group had made at a step's update. Ranks agree on that even if they count steps apart. */
struct mark {
	int64_t step, collectives;
};

struct group {
	int *ranks, rank_count;
	uint64_t hash;
	struct mark marks[MARKS];
	int64_t last_collectives; /* as of its last round, or -1 */
	struct round *open;
};

static struct drift {
	uint64_t epoch; /* changes when all this is dropped */
	struct group *groups;
	size_t group_count;
	struct round *waiting, *settled;
	uint64_t lost; /* rounds that some rank never sent */
	bool has_told; /* of another rank's drift */
} drift;

static void free_rounds(struct round *rounds)
{
	for (struct round *round; (round = rounds);) {
		rounds = round->next;
		json_decref(round->drift);
		free(round->ranks);
		free(round->hashes);
		free(round->entries);
		free(round);
	}
}

static void reset(struct runtime *runtime)
{
	for (size_t i = 0; i < drift.group_count; i++) {
		free(drift.groups[i].ranks);
		free_rounds(drift.groups[i].open);
	}
	for (size_t i = 0; i < runtime->probe_count; i++)
		runtime->probes[i]->replica = (struct replica){ 0 };
	free(drift.groups);
	free_rounds(drift.waiting);
	free_rounds(drift.settled);
	drift = (struct drift){ .epoch = drift.epoch + 1 };
}

static int *copy_ranks(const int *ranks, int count)
{
	int *copy = calloc((size_t)count, sizeof(int));
	return copy ? memcpy(copy, ranks, (size_t)count * sizeof(int)) : NULL;
}

static struct group *get_group(const int *ranks, int count)
{
	uint64_t hash = XXH3_64bits(ranks, (size_t)count * sizeof(int));
	for (size_t i = 0; i < drift.group_count; i++)
		if (drift.groups[i].hash == hash)
			return &drift.groups[i];
	struct group *group = tcgd_array_extend(&drift.groups, drift.group_count, sizeof(*group));
	if (!group || !(group->ranks = copy_ranks(ranks, count)))
		return NULL;
	drift.group_count++;
	group->rank_count = count;
	group->hash = hash;
	group->last_collectives = group->marks[0].step = -1;
	return group;
}

int tcgd_hook_replicas(const int *ranks, int count, int64_t collectives)
{
	LOCK_RUNTIME(runtime);
	if (count < 2 || !runtime->awake)
		return 0;
	struct group *group = get_group(ranks, count);
	if (!group) {
		tcgd_runtime_fail(runtime, tcgd_error_memory());
		return 0;
	}
	group->marks[runtime->steps.step % MARKS] = (struct mark){ runtime->steps.step, collectives };
	return (int)(group - drift.groups) + 1;
}

void tcgd_hook_replica(int id, int group, int assumed)
{
	LOCK_RUNTIME(runtime);
	struct probe *probe = tcgd_probe_get(runtime, id);
	if (probe && group >= 0 && (size_t)group <= drift.group_count) {
		probe->replica.group = group;
		probe->replica.assumed = assumed;
	}
}

/** What is only assumed to be a replica takes a pattern. */
static uint64_t rules_of(struct runtime *runtime, struct probe *probe)
{
	uint64_t rules = tcgd_plan_get(runtime, probe)->drift;
	FOR_EACH_RULE(i, probe->replica.assumed ? rules : 0)
		if (!runtime->config.rules[i].pattern[0])
			rules &= ~RULE_BIT(i);
	return rules;
}

static struct param_hash hash_of(struct probe *probe, const struct tcgd_sample *sample)
{
	struct replica *replica = &probe->replica;
	replica->updates = replica->step == sample->step ? replica->updates + 1 : 1;
	replica->step = sample->step;
	const uint64_t facts[] = { sample->summary.fingerprint, (uint64_t)sample->summary.numel, sample->dtype };
	return (struct param_hash){ XXH3_64bits_withSeed(probe->name, strlen(probe->name), replica->updates),
				    XXH3_64bits(facts, sizeof(facts)) };
}

static bool add(struct group *group, struct param_hash param, const struct drift_entry *entry)
{
	if (!group->open && !(group->open = calloc(1, sizeof(*group->open))))
		return false;
	struct round *round = group->open;
	if (!tcgd_array_extend(&round->hashes, round->count, sizeof(param)) ||
	    !tcgd_array_extend(&round->entries, round->count, sizeof(*entry)))
		return false;
	round->hashes[round->count] = param;
	round->entries[round->count++] = *entry;
	return true;
}

void tcgd_drift_note(struct runtime *runtime, struct probe *probe, const struct tcgd_sample *sample)
{
	if (!probe->replica.group || !(sample->summary.parts & TCGD_PART_FINGERPRINT) || !rules_of(runtime, probe))
		return;
	if (!add(&drift.groups[probe->replica.group - 1], hash_of(probe, sample),
		 &(struct drift_entry){ *sample, runtime->board.header->order }))
		tcgd_runtime_fail(runtime, tcgd_error_memory());
}

/** @return False if the ranks have no common name for this update. */
static bool name_round(const struct runtime *runtime, struct group *group, struct round *round)
{
	const struct mark *mark = &group->marks[round->step % MARKS];
	int64_t collectives = mark->step == round->step ? mark->collectives : -1;
	bool counted = collectives >= 0 && group->last_collectives >= 0 && collectives != group->last_collectives;
	group->last_collectives = collectives;
	snprintf(round->key, sizeof(round->key), "%016" PRIx64 "/%" PRId64 "/%" PRId64, group->hash, collectives,
		 counted ? -1 : round->step);
	return counted || !runtime->board.header->late;
}

static void close_round(struct runtime *runtime, struct group *group)
{
	struct round *round = group->open, *each;
	group->open = NULL;
	round->step = runtime->step;
	round->hash = XXH3_64bits(round->hashes, round->count * sizeof(struct param_hash));
	round->rank_count = group->rank_count;
	if (!name_round(runtime, group, round)) {
		free_rounds(round);
		return;
	}
	int count;
	DL_COUNT(drift.waiting, each, count);
	runtime->board.header->replicas.sent = round->step + 1;
	if (count < MAX_UNSENT && (round->ranks = copy_ranks(group->ranks, group->rank_count))) {
		DL_APPEND(drift.waiting, round);
		return;
	}
	tcgd_gap_note(runtime, NULL, TCGD_GAP_NO_REPLICA);
	free_rounds(round);
}

static bool end_step(struct runtime *runtime, uint64_t turn)
{
	(void)turn;
	for (size_t i = 0; i < drift.group_count; i++)
		if (drift.groups[i].open)
			close_round(runtime, &drift.groups[i]);
	return false;
}

int tcgd_hook_drift_due(void)
{
	LOCK_RUNTIME(runtime);
	const struct round *waiting = drift.waiting;
	return !waiting ? TCGD_DRIFT_NOTHING : waiting->prev->sent ? TCGD_DRIFT_TO_READ : TCGD_DRIFT_TO_SEND;
}

void tcgd_hook_drift_exchange(tcgd_store *store)
{
	struct round *waiting, *settled = NULL;
	uint64_t epoch;
	int rank;
	{
		LOCK_RUNTIME(runtime);
		waiting = drift.waiting;
		drift.waiting = NULL;
		epoch = drift.epoch;
		rank = runtime->rank;
	}
	tcgd_rounds_exchange(store, rank, &waiting, &settled);
	LOCK_RUNTIME(runtime);
	if (epoch != drift.epoch) {
		free_rounds(waiting);
		free_rounds(settled);
		return;
	}
	DL_CONCAT(waiting, drift.waiting);
	drift.waiting = waiting;
	DL_CONCAT(drift.settled, settled);
}

static void count_judged(struct runtime *runtime, const struct round *round)
{
	runtime->board.header->replicas.judged = round->step + 1;
	for (size_t i = 0; i < round->count; i++)
		tcgd_rules_count_judged(runtime, rules_of(runtime, runtime->probes[round->entries[i].sample.probe]));
}

/**
 * An odd rank stops. Any other tells its debugger once, and goes on: the odd one may end before it learns.
 * @return What tcgd_hook_drift_judge() does.
 */
static int open_hit(struct runtime *runtime, const struct round *round)
{
	const struct drift_entry *entry = &round->entries[round->drifted];
	struct probe *probe = runtime->probes[entry->sample.probe];
	const struct tcgd_sample *sample = &entry->sample;
	uint64_t rules = rules_of(runtime, probe);
	rules = round->is_odd ? tcgd_rules_count_hits(runtime, rules) : drift.has_told ? 0 : rules;
	struct tcgd_observation observation = { .replay = sample->replay,
						.call = sample->call,
						.phase = sample->phase,
						.dtype = sample->dtype,
						.ndim = sample->ndim,
						.digest.summary = sample->summary };
	memcpy(observation.shape, sample->shape, sizeof(sample->shape));
	struct hit *hit = rules ? tcgd_hit_open(runtime, probe->name, &observation, rules) : NULL;
	if (!hit)
		return TCGD_NOTHING;
	hit->step = sample->step;
	hit->order = entry->order;
	hit->blame.role = probe->role;
	hit->blame.culprit = probe->site;
	tcgd_hit_detail(hit, "drift", json_incref(round->drift));
	if (round->is_odd) {
		hit->has_digest = true;
		hit->later = !tcgd_queue_is_empty() || probe->last.sequence != sample->sequence;
		return (int)probe->id + 1;
	}
	drift.has_told = true;
	hit->halts = false;
	hit->rule_count = 0;
	hit->rank = round->first_odd;
	tcgd_hit_detail(hit, "seen_by", json_integer(runtime->rank));
	return TCGD_HIT_COMPLETE;
}

int tcgd_hook_drift_judge(void)
{
	LOCK_RUNTIME(runtime);
	int outcome = TCGD_NOTHING;
	for (struct round *round; !outcome && (round = drift.settled);) {
		DL_DELETE(drift.settled, round);
		round->next = NULL;
		if (round->complete)
			count_judged(runtime, round);
		/* A rule reaches the ranks in different steps, so they may not all have the first rounds. */
		else if (drift.lost++ > 1 || runtime->board.header->replicas.judged)
			tcgd_gap_note(runtime, NULL, TCGD_GAP_NO_REPLICA);
		if (round->drift)
			outcome = open_hit(runtime, round);
		free_rounds(round);
	}
	return outcome;
}

const struct feature tcgd_drift_feature = { .end_step = end_step, .reset = reset };
