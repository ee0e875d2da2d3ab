/*
 * What the Python hooks call. It is private to one installation: runtime/python/tcgd/_native.py mirrors it.
 *
 * No function fails or changes errno; a fault is put on the board instead. Those that return true have opened a hit
 * on the calling thread, which must then add what it knows with tcgd_hook_evidence() and call tcgd_hook_commit().
 */
#ifndef TCGD_PROBE_HOOKS_H
#define TCGD_PROBE_HOOKS_H

#include <stdbool.h>
#include <stdint.h>

/** A site number for code outside every module. */
#define TCGD_SITE_SCRIPT (-1)
/** A site number for "not known". */
#define TCGD_SITE_UNKNOWN (-2)

struct tcgd_hook_tensor {
	int64_t dtype; /* or, if it cannot be scanned, -1 less the enum tcgd_gap; the other fields are then unread */
	uint64_t data, storage, storage_size;
	int64_t ndim;
	int64_t dims[]; /* the sizes, then the strides */
};

enum tcgd_hook_flag {
	TCGD_HOOK_SAME = 1,       /* the tensor of this thread's last observation, and no code has run since */
	TCGD_HOOK_FROZEN = 2,     /* a parameter that nothing trains */
	TCGD_HOOK_ON_REQUEST = 4, /* only for rules that name it; never recorded or compared */
	TCGD_HOOK_BASELINE = 8    /* not an observation: note whether this parameter starts out as a mask */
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

/** Open a board and hand it to the debugger. `environment` is a JSON object. @return Whether to observe. */
bool tcgd_hook_start(int rank, int worker, const char *environment);
bool tcgd_hook_finish(void);
/** Report a fault in the hooks themselves. */
void tcgd_hook_fail(const char *message);
void tcgd_hook_set_threads(int threads);
/** The enum tcgd_dtype of PyTorch's name, or -1. */
int tcgd_hook_dtype(const char *name);

/* Names. Each returns the number that stands for it from then on, or TCGD_SITE_UNKNOWN. */

int tcgd_hook_site(const char *path, int parent, unsigned flags);
int tcgd_hook_probe(const char *name, int site, int role);

/* Steps. */

void tcgd_hook_optimizer_made(int optimizer);
/** Whether this optimizer's next update ends the step. */
bool tcgd_hook_optimizer_leads(int optimizer);
bool tcgd_hook_optimizer_done(int optimizer);
/** A module is about to be called from outside every other. */
bool tcgd_hook_outermost(int site);
/** A module's call begins. @return Its index within the step. */
int tcgd_hook_enter(int site);

/* Tensors. */

bool tcgd_hook_observe(int probe, int call, int phase, int caller, unsigned flags,
		       const struct tcgd_hook_tensor *tensor);
/** Whether a rule may want parameters and buffers that no optimizer's update will show. */
bool tcgd_hook_has_requests(void);

/* Loss scalers. */

/** A scaler has been given this loss: gradients may overflow until tcgd_hook_scaler_decide(). */
void tcgd_hook_scaler_open(const struct tcgd_hook_tensor *loss);
bool tcgd_hook_scaler_is_open(void);
/** Whether an overflow awaits the scaler's decision. */
bool tcgd_hook_scaler_pending(void);
void tcgd_hook_scaler_decide(bool skipped);

/* The open hit. */

/** The site that is to blame as far as the probes can tell. */
int tcgd_hook_culprit(void);
/** Replace the culprit of a gradient by the sites whose code lies between it and the last good gradients. */
void tcgd_hook_candidates(const int *sites, int count);
/** For an input of the culprit, `probe` is the one that observes it; otherwise it is negative. */
void tcgd_hook_evidence(const char *name, int kind, int probe, const struct tcgd_hook_tensor *tensor);
/** Merge in a JSON object with the stacks, and stop. */
void tcgd_hook_commit(const char *context);

/** Does nothing. It is called at each stop, so that a debugger can put a breakpoint on it. */
void tcgd_stop_hook(void);

#endif
