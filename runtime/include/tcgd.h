/*
 * tcgd's explicit API, for tensors that no PyTorch module handles. Build with `pkg-config --cflags --libs tcgd`.
 *
 * A function that can fail returns -1 or NULL, and tcgd_last_error() then says why. None aborts the program.
 * A structure that starts with `size` may grow in later versions: set that to its sizeof, and zero the rest.
 * Any thread may call any function, but a recorder or a reader of points serves one thread at a time.
 */
#ifndef TCGD_H
#define TCGD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** This thread's last failure. It lives until the next. */
const char *tcgd_last_error(void);
/** Release what a function says that its caller frees. */
void tcgd_free(void *memory);

/** A tensor in host memory. */
struct tcgd_tensor {
	const void *data;
	const char *dtype; /* as PyTorch names it: "float32", "bfloat16", "int64", "bool" */
	int ndim;
	const int64_t *sizes;
	const int64_t *strides; /* in elements; NULL for row-major */
};

/* Probes and steps. Without a debugger they only count. */

enum tcgd_probe_flag {
	TCGD_PROBE_GRADIENT = 1,     /* it is the gradient of the tensor of that name */
	TCGD_PROBE_CAPTURE_ONLY = 2, /* only while a CUDA graph is being captured */
};

/** Show a tensor to the rules, as the probe NAME:out or NAME:grad_out. The program may stop inside this call. */
int tcgd_probe(const char *name, const struct tcgd_tensor *tensor, unsigned flags);

/** Count a step for a requester; NULL is the default one. @return The step, the most that any has counted. */
int64_t tcgd_step(const char *requester);
/** Align a new requester to the current step. A known one is left alone. */
void tcgd_add_requester(const char *requester);
/** Forget a requester. The step stays. @return Whether it was known. */
bool tcgd_remove_requester(const char *requester);

/**
 * Execute a command in the debugger that controls this process. If there is none, one is started that reports each
 * rule's first stop on standard error and lets the program go on.
 * @param[out] output What the command printed; the caller frees it. May be NULL.
 */
int tcgd_command(const char *command, char **output);

/** The first failure of any `check` in this process, which is kept for good. */
struct tcgd_check_failure {
	size_t size;
	int64_t rule, step, call;
	int64_t first_index; /* of the first unexpected element, or -1 */
	const char *probe, *message;
};

/** @return True if no check has failed; otherwise it fills in `failure`, unless that is NULL. */
bool tcgd_check_status(struct tcgd_check_failure *failure);

/* CUDA graphs. The driver's handles and the runtime's are these same types. */

struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;

struct tcgd_update_failure {
	size_t size;
	int result;         /* the CUresult, or 0 if the driver was not asked */
	const char *reason; /* the CUgraphExecUpdateResult by name. It and the rest are null unless `result` is
			       CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE. */
	struct CUgraphNode_st *node, *from_node; /* of the new graph, if the driver names them */
};

/**
 * cuGraphExecUpdate(), explained. If the driver refuses the change, tcgd_last_error() gives the reason, the node and
 * the difference, and `break graph` fires. No other thread may be using the graphs.
 * @param graph One that was built, or whose capture has ended.
 * @param original The graph whose work `executable` does, or NULL. Without it the difference cannot be named.
 * @param[out] failure May be NULL.
 */
int tcgd_graph_update(struct CUgraphExec_st *executable, struct CUgraph_st *graph, struct CUgraph_st *original,
		      struct tcgd_update_failure *failure);

/* Points: the observations of one labelled moment, or of one step of a recording. */

struct tcgd_point;

struct tcgd_item {
	size_t size;
	const char *name; /* of the probe. Pointers live as long as the point. */
	int64_t call;     /* counts the observations of that name within the point, from 0 */
	const char *dtype;
	int ndim;
	const int64_t *sizes;
	bool has_values;
	size_t bytes; /* of the values */
	uint64_t fingerprint;
	int64_t numel, nan, inf, zeros;
	double min, max, absmax, mean, std, l2; /* of the finite elements */
};

/** A recorder's label, or "step N". */
const char *tcgd_point_label(const struct tcgd_point *point);
int64_t tcgd_point_step(const struct tcgd_point *point);
size_t tcgd_point_count(const struct tcgd_point *point);
int tcgd_point_get(const struct tcgd_point *point, size_t index, struct tcgd_item *item);
/** Copy an item's elements in row-major order. Those of a bundle are loaded and verified now. */
int tcgd_point_read(const struct tcgd_point *point, size_t index, void *buffer, size_t bytes);
void tcgd_point_free(struct tcgd_point *point);

/** A limit that is 0 does not apply. With none, every bit must agree. */
struct tcgd_compare_options {
	size_t size;
	double rel_l2, rtol, atol;
};

enum tcgd_status {
	TCGD_MATCH,
	TCGD_INCONCLUSIVE, /* summaries cannot tell */
	TCGD_MISMATCH
};

/** The library makes these, and a later version may add members at the end. */
struct tcgd_compared {
	const char *name;
	int64_t call;
	enum tcgd_status status;
	const char *difference; /* "none", "within-tolerance", "undecided", "values", "shape", "dtype", "missing" or
				   "extra" */
	bool estimated;         /* `rel_l2` is from sketches, and the fields after it are -1 or NaN */
	double rel_l2;
	double max_abs_error;
	int64_t bad_count, first_index;
};

/**
 * Pair items by name and call, and give each pair to `each`, in the reference's order. `options` and `each` may be
 * NULL.
 * @return The worst enum tcgd_status. Two empty points are inconclusive.
 */
int tcgd_point_compare(const struct tcgd_point *reference, const struct tcgd_point *candidate,
		       const struct tcgd_compare_options *options, void (*each)(const struct tcgd_compared *, void *),
		       void *context);

/* Recording points. It needs no debugger. */

struct tcgd_recorder;

struct tcgd_recorder_options {
	size_t size;
	const char *path;     /* of the bundle to write; NULL keeps points in memory only */
	const char *metadata; /* a JSON object to store with it, or NULL */
	int rank;
	bool shared; /* other ranks write to the same bundle */
	bool force;  /* replace an existing bundle or, if it is shared, this rank's part */
};

enum tcgd_payload {
	TCGD_PAYLOAD_FULL,
	TCGD_PAYLOAD_SUMMARY
};

struct tcgd_recorder *tcgd_recorder_open(const struct tcgd_recorder_options *options);
/** Start a point, which is the recording's next step. Points do not nest. */
int tcgd_recorder_begin(struct tcgd_recorder *recorder, const char *label);
/** Add a tensor to the point. Of the flags, TCGD_PROBE_GRADIENT applies. */
int tcgd_recorder_observe(struct tcgd_recorder *recorder, const char *name, const struct tcgd_tensor *tensor,
			  enum tcgd_payload payload, unsigned flags);
/**
 * End the point: write it if `keep`, else drop it.
 * @param[out] point The point, with its values in memory, for tcgd_point_free(). May be NULL.
 */
int tcgd_recorder_end(struct tcgd_recorder *recorder, bool keep, struct tcgd_point **point);
/** Drop any open point and free the recorder, also on failure. */
int tcgd_recorder_close(struct tcgd_recorder *recorder, bool complete);

/* Reading the points of a recording or a dump, as a stream. */

struct tcgd_points;

/** A rank of -1 means the bundle's first. */
struct tcgd_points *tcgd_points_open(const char *path, int rank);
/** @param[out] point The next one, for tcgd_point_free(), or NULL at the end. */
int tcgd_points_next(struct tcgd_points *points, struct tcgd_point **point);
/** At the end: whether the writer finished. */
bool tcgd_points_complete(const struct tcgd_points *points);
/** The recorder's metadata, as a JSON object. It lives as long as `points`. */
const char *tcgd_points_metadata(const struct tcgd_points *points);
/** Its points stay valid. */
void tcgd_points_close(struct tcgd_points *points);

#ifdef __cplusplus
}
#endif

#endif
