/* What is known of one process at one moment, wherever it was read from. */
#pragma once

#include "runtime/board/board.h"
#include "runtime/bundle/bundle.h"

struct site_state {
	char *path;
	int parent;
	unsigned flags;
	uint64_t calls;
	double own_error; /* these two as in struct tcgd_against_entry */
	char obstacle[TCGD_OBSTACLE_SIZE];
};

struct probe_state {
	char *name;
	struct tcgd_counters counters;
	struct tcgd_sample last;
};

/** A CUDA graph. Its text can run to megabytes, so it is parsed only when it is asked for. */
struct graph_state {
	uint32_t number, flags;
	uint64_t replays;
	uint64_t offset; /* of the end of the board's entry that the text is from */
	char *text;
};

/** As struct tcgd_pair_entry. Its numbers have not been checked. */
struct pair_state {
	char *probe, *partner;
	unsigned basis, form;
	uint64_t count;
};

/** Start from all zeros. */
struct snapshot {
	int pid, rank;
	struct tcgd_world world;
	struct tcgd_replicas replicas;
	int64_t step, steps;
	uint64_t observations, skipped_updates;
	uint64_t gaps[TCGD_GAP_COUNT];
	uint64_t unjudged;
	struct tcgd_pairing_run pairings[TCGD_PAIRING_RUNS]; /* empty if it goes by steps */
	bool finished, reference_left;
	bool awake, late;                /* as on the board */
	double clock;                    /* of the last observation; 0 in a bundle */
	char failure[TCGD_MESSAGE_SIZE]; /* the first fault of tcgd's own, or "" */
	char note[TCGD_NOTE_SIZE];       /* for the verdict, or "" */
	struct tcgd_rule_counters rules[TCGD_MAX_RULES];
	struct site_state *sites;
	size_t site_count;
	struct probe_state *probes;
	size_t probe_count;
	struct tcgd_sample *recent; /* oldest first; each names a probe of this snapshot */
	size_t recent_count;
	struct graph_state *graphs;
	size_t graph_count;
	struct pair_state *pairs; /* with the current reference */
	size_t pair_count;
};

/** The stable name of a gap, and what it means. */
struct gap_kind {
	const char *code, *detail;
	bool undermines;  /* a run that has it cannot be called clean */
	const char *unit; /* what is counted */
};

extern const struct gap_kind gap_kinds[TCGD_GAP_COUNT];

void snapshot_clear(struct snapshot *snapshot);
/** Replace the snapshot by what is on a board now. */
struct tcgd_error *snapshot_read_board(struct snapshot *snapshot, const struct tcgd_board *board);
/** @return The new item, or NULL if out of memory. */
struct site_state *snapshot_add_site(struct snapshot *snapshot, const char *path);
struct probe_state *snapshot_add_probe(struct snapshot *snapshot, const char *name);
/** The graph with that number, which is added with a null text if there is none. @return NULL if out of memory. */
struct graph_state *snapshot_add_graph(struct snapshot *snapshot, uint32_t number);
struct graph_state *snapshot_find_graph(const struct snapshot *snapshot, uint32_t number);
/** The probe that was observed last, or NULL. */
const struct probe_state *snapshot_last_probe(const struct snapshot *snapshot);
const struct probe_state *snapshot_find_probe(const struct snapshot *snapshot, const char *name);
/** Whether the pattern matches a name, with or without the prefix of its model. */
bool snapshot_matches(const struct snapshot *snapshot, const char *pattern, const char *name);
/** Whether the pattern matches some probe. */
bool snapshot_has_match(const struct snapshot *snapshot, const char *pattern);
