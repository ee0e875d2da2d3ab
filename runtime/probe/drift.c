/* Gathering a step's fingerprints into rounds, and stopping for what comes of them. */
#include "runtime/probe/drift.h"

#include <inttypes.h>
#include <xxhash.h>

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

void tcgd_rounds_free(struct round *rounds)
{
	for (struct round *round; (round = rounds);) {
		rounds = round->next;
		json_decref(round->drift);
		free(round->ranks);
		free(round->prints);
		free(round->entries);
		free(round);
	}
}

void tcgd_drift_clear(struct runtime *runtime)
{
	static uint64_t epoch;
	struct drift *drift = &runtime->drift;
	for (size_t i = 0; i < drift->group_count; i++) {
		free(drift->groups[i].ranks);
		tcgd_rounds_free(drift->groups[i].open);
	}
	for (size_t i = 0; i < runtime->probe_count; i++)
		runtime->probes[i]->replica = (struct replica){ 0 };
	free(drift->groups);
	tcgd_rounds_free(drift->waiting);
	tcgd_rounds_free(drift->settled);
	*drift = (struct drift){ .epoch = ++epoch };
}

static int *copy_ranks(const int *ranks, int count)
{
	int *copy = calloc((size_t)count, sizeof(int));
	return copy ? memcpy(copy, ranks, (size_t)count * sizeof(int)) : NULL;
}

static struct group *get_group(struct drift *drift, const int *ranks, int count)
{
	uint64_t hash = XXH3_64bits(ranks, (size_t)count * sizeof(int));
	for (size_t i = 0; i < drift->group_count; i++)
		if (drift->groups[i].hash == hash)
			return &drift->groups[i];
	struct group *group = tcgd_array_extend(&drift->groups, drift->group_count, sizeof(*group));
	if (!group || !(group->ranks = copy_ranks(ranks, count)))
		return NULL;
	drift->group_count++;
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
	struct group *group = get_group(&runtime->drift, ranks, count);
	if (!group) {
		tcgd_runtime_fail(runtime, tcgd_error_memory());
		return 0;
	}
	group->marks[runtime->steps.step % MARKS] = (struct mark){ runtime->steps.step, collectives };
	return (int)(group - runtime->drift.groups) + 1;
}

void tcgd_hook_replica(int id, int group, int assumed)
{
	LOCK_RUNTIME(runtime);
	struct probe *probe = tcgd_probe_get(runtime, id);
	if (probe && group >= 0 && (size_t)group <= runtime->drift.group_count) {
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

static struct print print_of(struct probe *probe, const struct tcgd_sample *sample)
{
	struct replica *replica = &probe->replica;
	replica->updates = replica->step == sample->step ? replica->updates + 1 : 1;
	replica->step = sample->step;
	const uint64_t facts[] = { sample->summary.fingerprint, (uint64_t)sample->summary.numel, sample->dtype };
	return (struct print){ XXH3_64bits_withSeed(probe->name, strlen(probe->name), replica->updates),
			       XXH3_64bits(facts, sizeof(facts)) };
}

static bool add(struct group *group, struct print print, const struct drift_entry *entry)
{
	if (!group->open && !(group->open = calloc(1, sizeof(*group->open))))
		return false;
	struct round *round = group->open;
	if (!tcgd_array_extend(&round->prints, round->count, sizeof(print)) ||
	    !tcgd_array_extend(&round->entries, round->count, sizeof(*entry)))
		return false;
	round->prints[round->count] = print;
	round->entries[round->count++] = *entry;
	return true;
}

void tcgd_drift_note(struct runtime *runtime, struct probe *probe, const struct tcgd_sample *sample)
{
	if (!probe->replica.group || !(sample->summary.parts & TCGD_PART_FINGERPRINT) || !rules_of(runtime, probe))
		return;
	if (!add(&runtime->drift.groups[probe->replica.group - 1], print_of(probe, sample),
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
	struct drift *drift = &runtime->drift;
	struct round *round = group->open, *each;
	group->open = NULL;
	round->step = runtime->step;
	round->hash = XXH3_64bits(round->prints, round->count * sizeof(struct print));
	round->rank_count = group->rank_count;
	if (!name_round(runtime, group, round)) {
		tcgd_rounds_free(round);
		return;
	}
	int count;
	DL_COUNT(drift->waiting, each, count);
	runtime->board.header->replicas.sent = round->step + 1;
	if (count < MAX_UNSENT && (round->ranks = copy_ranks(group->ranks, group->rank_count))) {
		DL_APPEND(drift->waiting, round);
		return;
	}
	tcgd_gap_note(runtime, NULL, TCGD_GAP_NO_REPLICA);
	tcgd_rounds_free(round);
}

void tcgd_drift_end_step(struct runtime *runtime)
{
	for (size_t i = 0; i < runtime->drift.group_count; i++)
		if (runtime->drift.groups[i].open)
			close_round(runtime, &runtime->drift.groups[i]);
}

int tcgd_hook_drift_due(void)
{
	LOCK_RUNTIME(runtime);
	const struct round *waiting = runtime->drift.waiting;
	return !waiting ? TCGD_DRIFT_NOTHING : waiting->prev->sent ? TCGD_DRIFT_TO_READ : TCGD_DRIFT_TO_SEND;
}

static void count_judged(struct runtime *runtime, const struct round *round)
{
	runtime->board.header->replicas.judged = round->step + 1;
	for (size_t i = 0; i < round->count; i++) {
		FOR_EACH_RULE(rule, rules_of(runtime, runtime->probes[round->entries[i].sample.probe])) {
			runtime->rules[rule].counters.judged++;
			tcgd_rule_publish(runtime, (int)rule);
		}
	}
}

static bool is_odd(const json_t *drift, int rank)
{
	const json_t *odd = json_object_get(drift, "odd");
	for (size_t i = 0; i < json_array_size(odd); i++)
		if (json_integer_value(json_array_get(odd, i)) == rank)
			return true;
	return false;
}

/**
 * An odd rank stops. Any other tells its debugger once, and goes on: the odd one may end before it learns.
 * @return What tcgd_hook_drift_judge() does.
 */
static int open_hit(struct runtime *runtime, const struct round *round)
{
	const struct drift_entry *entry = &round->entries[round->drifted];
	struct probe *probe = runtime->probes[entry->sample.probe];
	bool odd = is_odd(round->drift, runtime->rank);
	uint64_t rules = 0;
	FOR_EACH_RULE(i, rules_of(runtime, probe))
		if (odd ? tcgd_rule_count_hit(runtime, (int)i) : !runtime->drift.has_told)
			rules |= RULE_BIT(i);
	struct hit *hit = rules ? tcgd_hit_open_past(runtime, probe, &entry->sample, rules) : NULL;
	if (!hit)
		return TCGD_NOTHING;
	json_object_set(hit->stop, "drift", round->drift);
	json_object_set_new(hit->stop, "order", json_integer(entry->order));
	if (odd) {
		json_object_set_new(hit->stop, "stats", tcgd_summary_json(&entry->sample.summary, entry->sample.dtype));
		hit->late = runtime->journal.first || probe->last.sequence != entry->sample.sequence;
		return (int)probe->id + 1;
	}
	runtime->drift.has_told = true;
	hit->halts = false;
	hit->rule_count = 0;
	json_object_set(hit->stop, "rank", json_array_get(json_object_get(round->drift, "odd"), 0));
	json_object_set_new(hit->stop, "seen_by", json_integer(runtime->rank));
	return TCGD_HIT_COMPLETE;
}

int tcgd_hook_drift_judge(void)
{
	LOCK_RUNTIME(runtime);
	struct drift *drift = &runtime->drift;
	int outcome = TCGD_NOTHING;
	for (struct round *round; !outcome && (round = drift->settled);) {
		DL_DELETE(drift->settled, round);
		round->next = NULL;
		if (round->complete)
			count_judged(runtime, round);
		/* A rule reaches the ranks in different steps, so they may not all have the first rounds. */
		else if (drift->lost++ > 1 || runtime->board.header->replicas.judged)
			tcgd_gap_note(runtime, NULL, TCGD_GAP_NO_REPLICA);
		if (round->drift)
			outcome = open_hit(runtime, round);
		tcgd_rounds_free(round);
	}
	return outcome;
}
