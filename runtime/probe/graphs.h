/*
 * CUDA graphs. While one is captured, what the hooks report is not acted on but written down as its script. Each
 * replay then performs the script, as if the hooks had run again, with the graph's nodes in place of launches.
 */
#ifndef TCGD_PROBE_GRAPHS_H
#define TCGD_PROBE_GRAPHS_H

#include <pthread.h>

#include "runtime/cuda/capture.h"
#include "runtime/probe/hit.h"

enum cue_kind {
	CUE_TENSOR,
	CUE_ENTER,
	CUE_OUTERMOST,
	CUE_COUNT
};

struct cue {
	enum cue_kind kind;
	int site, call;  /* ENTER and OUTERMOST */
	char *requester; /* COUNT */
	/* TENSOR: */
	size_t node;
	uint64_t fingerprint;
	int64_t seen_in, unchanged; /* the last replay with a fingerprint, and how many before it had the same */
	struct event event;
};

struct graph {
	struct tcgd_capture capture;
	uint32_t number, flags;
	int device;
	void *stream;
	uint64_t capture_id; /* known even if it gets no nodes */
	pthread_t thread;
	json_t *structure; /* until the capture ends */
	char *text;
	uint64_t offset; /* on the board, or 0 */

	struct cue *cues;
	size_t cue_count;
	bool counts_steps;
	uint64_t replays;
	uint64_t first_job, end_job; /* the sequence numbers of the last replay's */
	struct graph *source;        /* whose nodes it runs since an update */
};

/* graphs.c */

struct graph *tcgd_graph_get(const struct runtime *runtime, int number);
/** The capture in which this thread takes part, or NULL. */
struct graph *tcgd_graph_current(const struct runtime *runtime);
/** The capture to which a tensor's event belongs, or NULL. If it can be neither captured nor run, it gets a gap. */
struct graph *tcgd_graph_taking(struct runtime *runtime, struct event *event);
/** Whether the hooks must hand over tensors for a capture's sake. */
bool tcgd_graphs_want_tensors(const struct runtime *runtime);
void tcgd_graph_publish(struct runtime *runtime, struct graph *graph);
/** Put every graph on a new board. */
void tcgd_graphs_publish(struct runtime *runtime);

/* script.c */

/** @return As tcgd_journal_submit(). */
int64_t tcgd_script_add_tensor(struct runtime *runtime, struct graph *graph, struct event *event);
/** @return A negative number that stands for the call's index, which each replay gives anew. */
int tcgd_script_add_enter(struct runtime *runtime, struct graph *graph, int site);
void tcgd_script_add_outermost(struct runtime *runtime, struct graph *graph, int site);
void tcgd_script_add_count(struct runtime *runtime, struct graph *graph, const char *requester);
/** The index that such a number last stood for, or -1 if its call is probed outside the graph. */
int tcgd_script_call(const struct runtime *runtime, int call);
void tcgd_script_clear(struct graph *graph);

/* replay.c */

/** Count the replays that the hooks have not seen. */
void tcgd_graph_catch_up(struct runtime *runtime, struct graph *graph);

/* hazards.c */

/** Whether a rule asks about this probe of a replay staying the same. */
bool tcgd_stale_is_watched(const struct event *event);
bool tcgd_stale_may_fire(const struct runtime *runtime, const struct event *event);
/** Put a replay's sighting to those rules. */
void tcgd_stale_judge(struct runtime *runtime, struct sighting *sighting);

#endif
