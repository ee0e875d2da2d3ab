/* Tensors from any source, seen alike: a set has a run for each process, a run has points, and a point has entries. */
#pragma once

#include "repl/formats/tensor/tensors.h"
#include "runtime/bundle/part_log.h"

enum tensor_source {
	SOURCE_RECORDING,
	SOURCE_DUMP,
	SOURCE_FOREIGN, /* another tool's recording, of tensors that were picked by hand; each rank has its own path */
	SOURCE_FILE     /* or a folder of them */
};

extern const char *const tensor_source_names[];

struct tensor_run;

struct tensor_entry {
	const struct tensor_run *run;
	const char *name;
	const char *key; /* the name by which a comparison pairs it */
	/** Its digest's parts say what is known. A foreign entry may not say where its first NaN or Inf is. */
	struct tcgd_observation observation;
	bool has_values;
	const char *sha256;                /* of its values, if the source gives it */
	const struct named_tensor *stored; /* in a file */
	enum plain_kind plain;
};

/** What is known of a point before it is loaded. */
struct point_head {
	int64_t step;
	char *label; /* unique in its run: the step's number if it has no other */
	bool whole;  /* it was not cut off */
};

/** Start from all zeros. It must not outlive its set. */
struct tensor_point {
	const struct point_head *head;
	struct tensor_entry *entries; /* in the order of execution, unless they are from a file */
	size_t count;
};

struct tensor_run {
	enum tensor_source source;
	char *path;    /* of the bundle or file */
	char part[64]; /* "rank-0" */
	int64_t rank;
	bool complete;
	bool labelled; /* its points have names of their own */
	json_t *manifest;
	struct point_head *heads;
	size_t head_count;
	json_t *by_label; /* indices of heads */
	/* Its reader's. The second opens the file of an entry's values, and the caller frees `*path`. */
	struct tcgd_error *(*load)(struct tensor_run *run, struct tensor_point *point);
	struct tcgd_error *(*open_values)(const struct tensor_entry *entry, char **path, int *fd);

	/* Of a .tcgd bundle. */
	json_t *names;             /* by probe number */
	json_t *stop;              /* what a dump is about, in the run that stopped */
	bool from_stop;            /* its one point is that stop's tensors */
	bool trains;               /* it has parameters' gradients */
	bool captures;             /* it captured a CUDA graph */
	struct tcgd_part_log *log; /* open from the first load until the run rests */

	struct tensor_list file;
};

/** Start from all zeros. */
struct tensor_set {
	enum tensor_source source;
	struct tensor_run **runs; /* by rank */
	size_t count;
	int64_t world_size; /* if the source declares it, else 0 */
	bool wants_plain;   /* set it before opening, to get a file's values that are not tensors too */
};

/** Which of a dump's tensors are wanted. */
enum dump_view {
	DUMP_EVIDENCE, /* those that its stop kept whole */
	DUMP_HISTORY   /* the digests of its last steps */
};

/* repl/formats/open.c */

/** Whatever the result, release the set with tensor_set_clear(). No values are read yet. */
struct tcgd_error *tensor_set_open(const char *path, enum dump_view view, struct tensor_set *set);
/** What a path holds, judged by its outside alone. */
enum tensor_source tensor_source_of(const char *path);
/** Whether it holds tensors that another tool wrote. */
bool tensor_source_is_others(const char *path);

/* tensor_set.c */

struct tcgd_error *tensor_set_open_file(const char *path, struct tensor_set *set);
void tensor_set_clear(struct tensor_set *set);
#define AUTO_TENSOR_SET TCGD_CLEANUP(tensor_set_clear) struct tensor_set
/** Replace a point's entries. A recording is read fastest in order. */
struct tcgd_error *tensor_run_load(struct tensor_run *run, size_t index, struct tensor_point *point);
/** Close the run's files until it is next loaded from. */
void tensor_run_rest(struct tensor_run *run);
/** The index of the point with that label, or -1. */
int64_t tensor_run_find(const struct tensor_run *run, const char *label);
/** The index of the point of that step, or -1. */
int64_t tensor_run_find_step(const struct tensor_run *run, int64_t step);
/** The index of the point that a user means by a label or a step's number. */
struct tcgd_error *tensor_run_find_named(const struct tensor_run *run, const char *word, size_t *index);
void tensor_point_clear(struct tensor_point *point);
#define AUTO_TENSOR_POINT TCGD_CLEANUP(tensor_point_clear) struct tensor_point
size_t tensor_entry_size(const struct tensor_entry *entry);

/* For the readers of each source. */

struct tensor_run *tensor_set_add(struct tensor_set *set, const char *path);
/** A label that is taken gets "#2", and a null one is the step's number. */
void tensor_run_add(struct tensor_run *run, const char *label, int64_t step, bool whole);
struct tensor_entry *tensor_point_add(struct tensor_point *point, const struct tensor_run *run, const char *name);

/* tensor_recording.c */

struct tcgd_error *recording_open(const char *path, enum dump_view view, struct tensor_set *set);

/* tensor_values.c. Values are checked against their hash once they have all been read. */

#define TENSOR_CHUNK 32768

/** `count` elements of each tensor, from logical index `start` on. */
typedef void chunk_visitor(void *context, const void *first, const void *second, int64_t start, int64_t count);

/** Go through one entry's values, or two of the same number of elements, a chunk at a time. Any thread may call it. */
struct tcgd_error *tensor_values_walk(const struct tensor_entry *first, const struct tensor_entry *second,
				      chunk_visitor *visit, void *context);
/** All the values at once. The caller frees `*owned`. */
struct tcgd_error *tensor_values_load(const struct tensor_entry *entry, struct tcgd_view *view, void **owned);
/** The SHA-256 of the values, as sha256_finish() gives it. They also go to `copy`, if that is not null. */
struct tcgd_error *tensor_values_sha256(const struct tensor_entry *entry, FILE *copy, char *text);
/** The entry's observation with every part of its digest, which is computed from its values. */
struct tcgd_error *tensor_values_digest(const struct tensor_entry *entry, struct tcgd_observation *observation);
