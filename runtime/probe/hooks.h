/*
 * What the Python hooks call. It is private to one installation: runtime/python/tcgd/_native.py mirrors it.
 *
 * No function fails or changes errno; a fault is put on the board instead. Those that return true have opened a hit
 * on the calling thread, which must then add what it knows with tcgd_hook_evidence() and call tcgd_hook_commit().
 */
#ifndef TCGD_PROBE_HOOKS_H
#define TCGD_PROBE_HOOKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** A site number for code outside every module. */
#define TCGD_SITE_SCRIPT (-1)
/** A site number for "not known". */
#define TCGD_SITE_UNKNOWN (-2)

struct tcgd_hook_tensor {
	int64_t dtype; /* or, if it cannot be scanned, -1 less the enum tcgd_gap; the other fields are then unread */
	uint64_t data, storage, storage_size;
	int64_t ndim;
	uint64_t device; /* 0 for the host, or 1 more than a CUDA device's ordinal */
	uint64_t stream; /* on which a device's tensor is ready */
	int64_t dims[];  /* the sizes, then the strides */
};

enum tcgd_hook_flag {
	TCGD_HOOK_SAME = 1,         /* the tensor of this thread's last observation, and no code has run since */
	TCGD_HOOK_FROZEN = 2,       /* a parameter that nothing trains */
	TCGD_HOOK_ON_REQUEST = 4,   /* only for rules that name it; never recorded or compared */
	TCGD_HOOK_BASELINE = 8,     /* not an observation: note whether this parameter starts out as a mask */
	TCGD_HOOK_EXPLICIT = 16,    /* the program asked for it, so whoever called is to blame */
	TCGD_HOOK_RETRY = 32,       /* it has been answered with TCGD_WAIT_AND_RETRY */
	TCGD_HOOK_GUARDED = 64,     /* as ON_REQUEST, but for `break nonfinite` too */
	TCGD_HOOK_GUARD_ONLY = 128, /* for that alone, and no observation unless it stops */
	TCGD_HOOK_EXCUSED = 256,    /* its NaN was put there on purpose, or is what new memory held */
	TCGD_HOOK_WRITTEN = 512,    /* an argument after the call, as the probe `out.ROLE` */
	TCGD_HOOK_IN_OBJECT = 1024, /* an argument's member, such as a cache, of which a call may read nothing */
	TCGD_HOOK_PASSING = 2048,   /* a stop here is not worth ending the program for */
	TCGD_HOOK_NO_GRAD = 4096,   /* an input of an outermost call that is made with gradients off */
	TCGD_HOOK_TRAINING = 8192,  /* the same with gradients on, to a module in training mode */
	TCGD_HOOK_FIRST_SIGHT =
		16384 /* what a module holds before its first call, or an optimizer before its first update */
};

/** What the debugger's commands need from the hooks. */
enum tcgd_want {
	TCGD_WANT_TENSORS = 1,  /* without it the runtime is dormant */
	TCGD_WANT_REQUESTS = 2, /* a rule may want parameters and buffers that no optimizer's update will show */
	TCGD_WANT_ATTRS = 4,
	TCGD_WANT_OPS = 8,
	TCGD_WANT_INSIDE_COMPILED = 16,
	TCGD_WANT_HAZARDS = 32, /* `break graph` */
	TCGD_WANT_PROFILE = 64, /* call tcgd_hook_profile(), and poll again; by itself it leaves the runtime dormant */
	TCGD_WANT_MEMORY = 128,
	TCGD_WANT_REPLICAS = 256 /* `break rank-drift` */
};

/**
 * What became of a tensor. A positive answer means that it will be judged later: that is the number of its place times
 * TCGD_PLACE_UNIT, plus flags. The hooks keep what they know of each place for as long as it is needed.
 */
enum tcgd_outcome {
	TCGD_NOTHING = 0,
	TCGD_HIT_OPEN = -1,
	TCGD_HIT_COMPLETE = -2,   /* open too, and to be committed with an empty context */
	TCGD_WAIT_AND_RETRY = -3, /* judge all that is waiting, and show it again */
	TCGD_PLACE_URGENT = 1,    /* judge it before the program goes on */
	TCGD_PLACE_CAPTURED = 2,  /* it is part of the graph that tcgd_hook_capturing() gives */
	TCGD_PLACE_UNIT = 4
};

enum tcgd_replay_advice {
	TCGD_REPLAY_FREE,
	TCGD_REPLAY_QUEUED,    /* it has added to what is waiting */
	TCGD_REPLAY_URGENT,    /* judge that once the graph is launched */
	TCGD_REPLAY_WAIT_FIRST /* judge all that is waiting, and call again */
};

enum tcgd_profiler_action {
	TCGD_PROFILER_STAY,
	TCGD_PROFILER_BEGIN,
	TCGD_PROFILER_STEP,
	TCGD_PROFILER_END
};

enum tcgd_evidence_kind {
	TCGD_EVIDENCE_VALUE,
	TCGD_EVIDENCE_REFERENCE,
	TCGD_EVIDENCE_INPUT,
	TCGD_EVIDENCE_PARAMETER,
	TCGD_EVIDENCE_BUFFER,
	TCGD_EVIDENCE_ATTRIBUTE,
	TCGD_EVIDENCE_RNG,
	TCGD_EVIDENCE_KIND_COUNT
};

/* The process. */

/**
 * Open a board, and hand it to the debugger that launched the program, if one did.
 * @param environment A JSON object.
 * @param late The program has been running for a while.
 * @return Whether there is a board.
 */
bool tcgd_hook_start(int rank, int worker, const char *environment, int late);
/** If a debugger has attached before there was a board, wait for its rules. `sign` is the file that it has locked. */
void tcgd_hook_await_debugger(int sign);
/** Describe the distributed job, as struct tcgd_world does, before the start or later. `rank` is -1 if not known. */
void tcgd_hook_job(int rank, int size, int local_size, int timeout, uint64_t token);
/** Wake for a debugger, or go dormant without one. Call it where observing may begin. @return enum tcgd_want */
unsigned tcgd_hook_poll(void);
/** Close the board, if a debugger has come and gone, or none came. @return Whether it did. */
bool tcgd_hook_retire(void);
bool tcgd_hook_finish(void);
/** At the exit, tell the debugger that launched the program how many operations outside modules were followed. */
void tcgd_hook_followed(int operations);
/** Report a fault in the hooks themselves. */
void tcgd_hook_fail(const char *message);
void tcgd_hook_set_threads(int threads);
/** The enum tcgd_dtype of PyTorch's name, or -1. */
int tcgd_hook_dtype(const char *name);

/* Names. Each returns the number that stands for it from then on, or TCGD_SITE_UNKNOWN. */

int tcgd_hook_site(const char *path, int parent, unsigned flags);
int tcgd_hook_probe(const char *name, int site, int role);
/** The site of the explicit probes of that name. */
int tcgd_hook_explicit_site(const char *name);
/** Add an enum tcgd_site_flag. */
void tcgd_hook_mark(int site, unsigned flag);
/** Whether `probe --ops` covers a module, or the script. */
bool tcgd_hook_wants_ops(int site);

/* Steps. */

void tcgd_hook_optimizer_made(int optimizer);
void tcgd_hook_optimizer_gone(int optimizer);
/** Whether this optimizer's next update ends the step. */
bool tcgd_hook_optimizer_leads(int optimizer);
bool tcgd_hook_optimizer_done(int optimizer);
/** A module is about to be called from outside every other. */
bool tcgd_hook_outermost(int site);
int64_t tcgd_hook_current_step(void);
/** The program counts a step. */
bool tcgd_hook_step(const char *requester);
/** A module's call begins. @return Its index within the step or, in a capture, a negative number in its place. */
int tcgd_hook_enter(int site);
/** While on, the program computes with uninitialised memory, as in a dry run, so NaN and Inf are let pass. */
void tcgd_hook_dry_run(int on);
/** While on, calls are PyTorch's own warm-up: they count no steps, and only rules that name a probe see them. */
void tcgd_hook_rehearse(int on);

/* Profiles. */

/** What is due with torch.profiler, and the file for its trace. @return enum tcgd_profiler_action */
int tcgd_hook_profile(char *path, size_t size);
/** The profile is over. `problem` is "" if the trace has been written. */
void tcgd_hook_profiled(const char *problem);

/* Tensors. */

/** @return enum tcgd_outcome, or a place. */
int64_t tcgd_hook_observe(int probe, int call, int phase, int caller, unsigned flags,
			  const struct tcgd_hook_tensor *tensor);
/** Whether it can be scanned, and lies inside its storage. */
bool tcgd_hook_is_readable(const struct tcgd_hook_tensor *tensor);
/** Whether it is the host's, and holds a NaN or an Inf. */
bool tcgd_hook_is_nonfinite(const struct tcgd_hook_tensor *tensor);
#define TCGD_HAS_NAN 1
#define TCGD_HAS_POS_INF 2
/** The first of those two that it holds, or 0. On a device this waits for its stream. */
unsigned tcgd_hook_worst(const struct tcgd_hook_tensor *tensor);
/** Whether a NaN or Inf has been reported, excused or ignored in this step or the last, so that more may come of it. */
bool tcgd_hook_expects_nonfinite(void);
/** Whether a bad argument of a call in progress waits to be judged. */
bool tcgd_hook_holds_arguments(void);
/** Device memory of tcgd's own for use on one stream, or NULL. */
void *tcgd_hook_borrow(int device, void *stream, size_t size);
void tcgd_hook_give_back(int device, const void *address);

/* What waits for a device. */

/** Judge what is ready, up to a hit. @return enum tcgd_outcome, or the number of the place where a hit is open. */
int64_t tcgd_hook_drain(int ending);
/** The number of the first place that is still waiting, or one more than the last. */
int64_t tcgd_hook_oldest(void);
int64_t tcgd_hook_newest(void);
/** Wait a little for the first. It needs no interpreter lock. @return False once it has taken so many seconds. */
bool tcgd_hook_await(int patience);

/* CUDA graphs. They are numbered from 1, and 0 stands for none. `facts` is a JSON object. */

/** A capture is about to begin. */
void tcgd_hook_capture_prepare(int device);
/** It has begun. @param own By the program itself, after a warm-up of its own. */
int tcgd_hook_capture_begin(int device, void *stream, int own);
/** The capture in which this thread takes part. */
int tcgd_hook_capturing(void);
/** Take part in whichever capture that stream belongs to. */
void tcgd_hook_capture_join(int device, void *stream);
/** What has just been launched on that stream is tcgd's own work, should it be captured. */
void tcgd_hook_capture_claim(int device, void *stream);
/** It is about to end. */
void tcgd_hook_capture_seal(int graph);
void tcgd_hook_capture_end(int graph, int failed, const char *facts);
/** Take in a graph whose capture was not seen. */
int tcgd_hook_graph_adopt(int device, const char *facts);
/** The tensor at a place has been freed, so its node must not read it any more. */
void tcgd_hook_graph_retire(int graph, int64_t place);
void tcgd_hook_graph_dropped(int graph);
/** The target's executable now runs the source's nodes. */
void tcgd_hook_graph_updated(int target, int source);
/** As tcgd_graph_update(), for graphs with numbers. A refusal fires nothing, but sets `*hazard`, for tcgd_free(). */
int tcgd_hook_update_graph(void *executable, void *graph, void *original, int target, int source, char **hazard);
/**
 * A graph is about to be launched.
 * @param within The site whose call launches it, TCGD_SITE_SCRIPT, or TCGD_SITE_UNKNOWN in backward.
 * @return enum tcgd_replay_advice
 */
int tcgd_hook_replay(int graph, int within, int waited);
void tcgd_hook_replay_failed(int graph);
/** `break graph` has looked for hazards before a replay. */
void tcgd_hook_graph_checked(void);
/** Fire `break graph`. The JSON object has "kind" and "text", and may have "probe" and "before_replay". */
bool tcgd_hook_graph_fault(int graph, const char *hazard);

/* Operations. A key stands for a storage, or for an edge of the autograd graph. An operation is a JSON object. */

/** `deliberate`: it was given an infinite scalar, as when a mask is filled in. */
void tcgd_hook_op_begin(const char *op, int deliberate);
/** Each input comes before the operation runs, and each result after. */
void tcgd_hook_op_input(int key, const struct tcgd_hook_tensor *tensor);
void tcgd_hook_op_result(int key, const struct tcgd_hook_tensor *tensor);
/** If the origin of the bad values under this key is known, and the open hit has none yet, give it that. */
void tcgd_hook_op_blame(int key);

/* Loss scalers. Answers are those of tcgd_hook_observe(). */

/** A scaler has been given this loss: gradients may overflow until tcgd_hook_scaler_decide(). */
int64_t tcgd_hook_scaler_open(const struct tcgd_hook_tensor *loss);
bool tcgd_hook_scaler_is_open(void);
/** Whether the next backward pass may be a scaled one: a scaler is open, or there has been a float16 activation. */
bool tcgd_hook_scaler_is_possible(void);
/** The factor by which a backward pass multiplies the loss's gradient. A hit that it opens is complete. */
int64_t tcgd_hook_scaler_factor(const struct tcgd_hook_tensor *factor);
/** One of the flags by which it skips an update, if any is not zero. */
int64_t tcgd_hook_scaler_flag(const struct tcgd_hook_tensor *found_inf);
/** A hit that it opens is complete. */
int64_t tcgd_hook_scaler_decide(void);

/* The CUDA allocator. */

/** Where a point is taken. The last two kinds are neither recorded nor judged, and last until the next point. */
enum tcgd_hook_point {
	TCGD_HOOK_POINT_STEP,
	TCGD_HOOK_POINT_MARK,
	TCGD_HOOK_POINT_CAPTURE,
	TCGD_HOOK_POINT_EXIT,
	TCGD_HOOK_POINT_STOP,
	TCGD_HOOK_POINT_QUERY
};

/** The enum tcgd_history that the debugger wants. */
int tcgd_hook_memory_history(void);
/** Whether points are wanted at steps and captures. */
bool tcgd_hook_memory_is_followed(void);
/** The kind of the next point that is due, or -1. `label` has room for TCGD_LABEL_SIZE bytes. */
int tcgd_hook_memory_due(char *label);
/** Keep a point, as docs/formats.md describes it. */
void tcgd_hook_memory_point(int kind, const void *bytes, int64_t size);
/**
 * Show a point to the rules.
 * @param table For each device: its index, free and total bytes or -1, and its count of segments. Then for each of
 *   those: its total, allocated and active bytes, whether it is expandable and is private, and its count of blocks.
 *   Then for each of those: its size, its requested size and its enum block_state.
 */
bool tcgd_hook_memory_judge(int kind, const char *label, const int64_t *table, int devices);
/** A request has failed. */
bool tcgd_hook_memory_oom(int device);

/* Replicas. */

enum tcgd_store_op {
	TCGD_STORE_OFFER, /* set the key, unless it is set */
	TCGD_STORE_APPEND,
	TCGD_STORE_READ,  /* as much as fits; the answer is the value's size, or 0 if there is none */
	TCGD_STORE_COUNT, /* add 1; the answer is the sum */
	TCGD_STORE_REMOVE
};

enum tcgd_drift_due {
	TCGD_DRIFT_NOTHING,
	TCGD_DRIFT_TO_READ,
	TCGD_DRIFT_TO_SEND
};

/** The job's key-value store. @return -1 if it has failed. */
typedef int64_t tcgd_store(int op, const char *key, void *data, size_t size);

/**
 * Name a group of ranks, in rising order, at each update.
 * @param collectives How many they have made together so far, or -1.
 * @return Its number, or 0 for one that has nothing to compare.
 */
int tcgd_hook_replicas(const int *ranks, int count, int64_t collectives);
/** A parameter is the same on those ranks, or is `assumed` to be if a pattern asks for it. */
void tcgd_hook_replica(int probe, int group, int assumed);
/** @return enum tcgd_drift_due */
int tcgd_hook_drift_due(void);
/** Talk to the store. One thread at a time may, and other hooks can be called meanwhile. */
void tcgd_hook_drift_exchange(tcgd_store *store);
/** Judge what that has brought, up to a hit. @return enum tcgd_outcome, or 1 more than the probe of an open hit. */
int tcgd_hook_drift_judge(void);

/* The open hit. */

/** The site that is to blame as far as the probes can tell. */
int tcgd_hook_culprit(void);
/**
 * Replace the culprit of a gradient by the sites whose code lies between it and the last good gradients.
 * TCGD_SITE_UNKNOWN alone says that they cannot be told.
 */
void tcgd_hook_candidates(const int *sites, int count);
/** Whether it was opened earlier and put off, so that it has its evidence already. */
bool tcgd_hook_is_complete(void);
/** The program has gone on since the hit: tensors that are added from now on have later values. */
void tcgd_hook_late(void);
#define TCGD_MEMBER_OF_CULPRIT (-3)
/** `probe` is the one that observes an input of the culprit; that constant for its weights and buffers; or -1. */
void tcgd_hook_evidence(const char *name, int kind, int probe, const struct tcgd_hook_tensor *tensor);
/** Merge in a JSON object with the stacks, and stop. @return Whether the debugger asks why, so the stop goes on. */
bool tcgd_hook_commit(const char *context);
/**
 * Answer, and wait on.
 * @param child, fd The process that runs the culprit again and the file that it writes to; or 0 and -1.
 * @param obstacle Why there is no such process.
 * @return As tcgd_hook_commit().
 */
bool tcgd_hook_answer(int child, int fd, const char *obstacle);
/** Whether the debugger has ended the program, so that the thread must exit from its stop. */
bool tcgd_hook_is_dismissed(void);

/* In the forked child that runs the culprit again. */

/** Take over the open hit, and cut the process off from every file and socket of its parent's but `fd`. */
void tcgd_hook_inquire(int fd);
/** Whether this is the stop's tensor, bit for bit. */
bool tcgd_hook_recognise(int key, const struct tcgd_hook_tensor *tensor);
/** Write the finding and exit. `obstacle` is "", or says what kept the culprit from running. */
_Noreturn void tcgd_hook_conclude(const char *obstacle);

/** Does nothing. It is called at each stop, so that a debugger can put a breakpoint on it. */
void tcgd_stop_hook(void);

#endif
