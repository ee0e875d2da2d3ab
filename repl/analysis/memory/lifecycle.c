/* Which segments and blocks came and went between two states, told by their addresses. */
#include "repl/analysis/memory/parts.h"
#include "repl/analysis/memory/ranges.h"

enum term {
	SEGMENTS_NEW,
	SEGMENTS_REMOVED,
	BLOCKS_ACTIVE,
	BLOCKS_INACTIVE,
	TERM_COUNT
};

struct piece {
	struct identity {
		struct memory_key key;
		int64_t address, size, term;
	} identity;
	int64_t gained;
};

struct change {
	struct memory_key key;
	int64_t terms[TERM_COUNT];
};

struct tally {
	struct rowset pieces, changes, expandable;
	bool exact;
};

static void count_piece(struct tally *tally, struct identity identity, int sign)
{
	struct piece *piece = rowset_get(&tally->pieces, &identity, sizeof(identity));
	tally->exact &= identity.address >= 0;
	piece->gained += sign;
}

static bool is_mapped_range(const struct memory_segment *segment)
{
	return segment->expandable && segment->address >= 0;
}

static void count_state(struct tally *tally, const struct memory_state *state, int sign)
{
	FOR_EACH_SEGMENT(segment, state) {
		if (is_mapped_range(segment))
			rowset_get(&tally->expandable, &segment->key, sizeof(segment->key));
		else
			count_piece(tally,
				    (struct identity){ segment->key, segment->address, segment->size, SEGMENTS_NEW },
				    sign);
		FOR_EACH_BLOCK(block, segment)
			if (block_is_active(block))
				count_piece(
					tally,
					(struct identity){ segment->key, block->address, block->size, BLOCKS_ACTIVE },
					sign);
	}
}

static void credit(struct tally *tally, struct memory_key key, int64_t term, int64_t bytes)
{
	for (enum key_level level = LEVEL_POOL; level <= LEVEL_STREAM; level++) {
		struct memory_key at = key_at(key, level);
		struct change *change = rowset_get(&tally->changes, &at, sizeof(at));
		change->terms[term] += bytes;
	}
}

/** Credit what is mapped in one state and not in the other, however the ranges are cut into segments. */
static void credit_mapped(struct tally *tally, const struct memory_key *key, enum term term,
			  const struct memory_state *state, const struct memory_state *other)
{
	AUTO_RANGES mapped = { 0 };
	FOR_EACH_SEGMENT(segment, state)
		if (is_mapped_range(segment) && key_covers(key, &segment->key))
			ranges_add(&mapped, segment->address, segment->address + segment->size);
	FOR_EACH_SEGMENT(segment, other)
		if (is_mapped_range(segment) && key_covers(key, &segment->key))
			ranges_remove(&mapped, segment->address, segment->address + segment->size);
	credit(tally, *key, term, ranges_size(&mapped));
}

static void fill_rows(const struct tally *tally, json_t *rows, const struct rowset *keys)
{
	static const char *const names[TERM_COUNT] = { "new_segment_bytes", "removed_segment_bytes",
						       "newly_active_bytes", "became_inactive_bytes" };
	for (size_t i = 0; i < keys->count; i++) {
		const struct change *change = rowset_find(&tally->changes, keys->rows[i], sizeof(struct memory_key));
		json_t *lifecycle = json_object();
		for (int term = 0; term < TERM_COUNT; term++)
			put_integer(lifecycle, names[term], change ? change->terms[term] : 0);
		put(json_array_get(rows, i), "lifecycle", lifecycle);
	}
}

void add_lifecycle(json_t *report, const struct memory_state *before, const struct memory_state *after,
		   const struct rowset *pools, const struct rowset *streams)
{
	struct tally tally = { ROWSET_OF(struct piece), ROWSET_OF(struct change), ROWSET_OF(struct memory_key), true };
	count_state(&tally, before, -1);
	count_state(&tally, after, 1);
	FOR_EACH_ROW(struct piece, piece, &tally.pieces)
		if (piece->gained)
			credit(&tally, piece->identity.key, piece->identity.term + (piece->gained < 0),
			       piece->identity.size * llabs(piece->gained));
	FOR_EACH_ROW(struct memory_key, key, &tally.expandable) {
		credit_mapped(&tally, key, SEGMENTS_NEW, after, before);
		credit_mapped(&tally, key, SEGMENTS_REMOVED, before, after);
	}
	fill_rows(&tally, json_object_get(report, "pool_comparisons"), pools);
	fill_rows(&tally, json_object_get(report, "observation_comparisons"), streams);
	put(report, "lifecycle_available", json_true());
	put(report, "lifecycle_confidence", json_string(tally.exact ? "exact" : "approximate"));
	if (!tally.exact)
		warn(report, "some addresses are missing, so what came and went is told by size alone");
	rowset_clear(&tally.pieces);
	rowset_clear(&tally.changes);
	rowset_clear(&tally.expandable);
}
