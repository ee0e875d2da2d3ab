#include "runtime/probe/reference/passes.h"

#include <string.h>
#include <xxhash.h>

struct tcgd_error *tcgd_passes_find_anchor(const char *bundle, const char *part, char **anchor)
{
	struct tcgd_reader *reader = NULL;
	struct tcgd_record record = { .kind = TCGD_RECORD_PROBE };
	struct tcgd_error *error = tcgd_reader_open(bundle, part, &reader);
	while (!error && record.kind != TCGD_RECORD_NONE && record.kind != TCGD_RECORD_OBSERVATION)
		error = tcgd_reader_next(reader, &record);
	if (!error && record.kind == TCGD_RECORD_OBSERVATION && record.observation.phase == TCGD_PHASE_FORWARD) {
		const char *name = tcgd_reader_probe_name(reader, record.probe);
		size_t length;
		enum tcgd_role role = tcgd_name_role(name, &length);
		if (role <= TCGD_ROLE_OUT && !(*anchor = strndup(name, length + 1 + strlen(tcgd_role_names[role]))))
			error = tcgd_error_memory();
	}
	tcgd_reader_close(reader);
	return error;
}

bool tcgd_is_anchored(const char *anchor, const char *name, int phase)
{
	size_t length = strlen(anchor);
	return phase == TCGD_PHASE_FORWARD && strncmp(name, anchor, length) == 0 &&
	       (!name[length] || name[length] == '.');
}

uint64_t tcgd_chain_extend(uint64_t chain, const char *name, const struct tcgd_observation *observation)
{
	chain = XXH3_64bits_withSeed(name, strlen(name), chain) + (uint64_t)observation->dtype;
	chain = XXH3_64bits_withSeed(observation->shape, (size_t)observation->ndim * sizeof(int64_t), chain);
	return XXH3_64bits_withSeed(&observation->digest.summary.fingerprint, sizeof(uint64_t), chain);
}

static int compare_keys(const void *a, const void *b)
{
	const struct tcgd_pass_key *first = a, *second = b;
	if (first->chain != second->chain)
		return first->chain < second->chain ? -1 : 1;
	return (first->pass > second->pass) - (first->pass < second->pass);
}

static bool add_input(struct tcgd_passes *passes, const char *name, const struct tcgd_observation *observation,
		      bool starts, uint64_t offset)
{
	struct tcgd_pass *pass = starts ? tcgd_array_extend(&passes->items, passes->count, sizeof(*pass)) : NULL;
	struct tcgd_pass_key *key = tcgd_array_extend(&passes->keys, passes->key_count, sizeof(*key));
	if (!key || (starts && !pass))
		return false;
	if (starts) {
		pass->start = (struct tcgd_position){ offset, observation->sequence, observation->step };
		passes->count++;
	}
	*key = (struct tcgd_pass_key){ tcgd_chain_extend(starts ? 0 : key[-1].chain, name, observation),
				       passes->count - 1 };
	passes->key_count++;
	return true;
}

struct tcgd_error *tcgd_passes_read(const char *bundle, const char *part, const char *anchor,
				    struct tcgd_passes *passes)
{
	struct tcgd_reader *reader = NULL;
	struct tcgd_record record = { .kind = TCGD_RECORD_PROBE };
	struct tcgd_error *error = tcgd_reader_open(bundle, part, &reader);
	int64_t step = -1, call = -1; /* of the last observation, if it was an input */
	while (!error && record.kind != TCGD_RECORD_NONE) {
		uint64_t offset = tcgd_reader_offset(reader);
		if ((error = tcgd_reader_next(reader, &record)) || record.kind != TCGD_RECORD_OBSERVATION)
			continue;
		const struct tcgd_observation *observation = &record.observation;
		const char *name = tcgd_reader_probe_name(reader, record.probe);
		bool anchored = tcgd_is_anchored(anchor, name, observation->phase);
		if (anchored && !add_input(passes, name, observation,
					   step != observation->step || call != observation->call, offset))
			error = tcgd_error_memory();
		step = anchored ? observation->step : -1;
		call = observation->call;
	}
	tcgd_reader_close(reader);
	if (passes->key_count)
		qsort(passes->keys, passes->key_count, sizeof(*passes->keys), compare_keys);
	return error;
}

void tcgd_passes_clear(struct tcgd_passes *passes)
{
	free(passes->items);
	free(passes->keys);
	*passes = (struct tcgd_passes){ 0 };
}

size_t tcgd_passes_after(const struct tcgd_passes *passes, uint64_t sequence)
{
	size_t low = 0;
	for (size_t high = passes->count; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (passes->items[middle].start.sequence <= sequence)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

size_t tcgd_passes_find(const struct tcgd_passes *passes, uint64_t chain, size_t wanted, enum tcgd_taker taker)
{
	const struct tcgd_pass_key *keys = passes->keys, goal = { chain, wanted };
	size_t above = 0;
	for (size_t high = passes->key_count; above < high;) {
		size_t middle = above + (high - above) / 2;
		if (compare_keys(&keys[middle], &goal) < 0)
			above = middle + 1;
		else
			high = middle;
	}
	size_t below = above, later = passes->count, earlier = passes->count;
	for (; later == passes->count && above < passes->key_count && keys[above].chain == chain; above++)
		later = passes->items[keys[above].pass].taken < taker ? keys[above].pass : later;
	for (; earlier == passes->count && below-- && keys[below].chain == chain;)
		earlier = passes->items[keys[below].pass].taken < taker ? keys[below].pass : earlier;
	if (later == passes->count || earlier == passes->count)
		return later < earlier ? later : earlier;
	return later - wanted <= wanted - earlier ? later : earlier;
}
