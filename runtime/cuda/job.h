/*
 * A job is one run of the probe kernel, from its order to its report.
 *
 * Reports and values come back through pinned memory. So collecting them takes no call to the driver: it is safe
 * during a capture, and works after the context has died.
 */
#ifndef TCGD_CUDA_JOB_H
#define TCGD_CUDA_JOB_H

#include "runtime/cuda/station.h"

/** Some of a tensor's elements, packed in logical order. */
struct tcgd_held {
	void *data;
	int64_t start, count;
};

enum tcgd_job_state {
	TCGD_JOB_DRAFT, /* the device has not been told of it */
	TCGD_JOB_QUEUED,
	TCGD_JOB_DONE,
	TCGD_JOB_LOST
};

struct tcgd_job {
	enum tcgd_job_state state;
	/* Once it is done: */
	int64_t replay;
	struct tcgd_digest digest;
	struct tcgd_summary slices[TCGD_DEVICE_SLICES];
	struct tcgd_held held;

	struct tcgd_station *station;
	struct tcgd_job *next;
	bool listed, released;
	struct tcgd_order order;
	int dtype;
	int64_t numel;
	struct tcgd_tray *tray;
	uint64_t tray_end;
	const struct tcgd_report *report;
	const char *copy;
	struct tcgd_host_shelf *shelf;
};

/** What a job is to do. */
struct tcgd_request {
	struct tcgd_order order; /* without its pointers and sequence number */
	const struct tcgd_rule *rules;
	size_t rule_count;
	uint64_t rules_version; /* changes with them; not 0 */
	size_t evidence_bytes;
	const struct tcgd_hint *hints;
	int past; /* the number under which the device remembers the probe, or -1 */
};

/** The sequence number that the next job will have. */
uint64_t tcgd_job_next_sequence(void);
/** @param[out] job A draft, or NULL if the device is too far behind to take more. */
struct tcgd_error *tcgd_job_draft(struct tcgd_station *station, const struct tcgd_request *request, int dtype,
				  int64_t numel, struct tcgd_job **job);
/** Queue a draft on a stream that is not capturing. If that fails, the job is lost. */
struct tcgd_error *tcgd_job_launch(struct tcgd_job *job, void *stream, const struct tcgd_view *view);
/** Whether it is done or lost. It never waits. */
bool tcgd_job_is_over(struct tcgd_job *job);
/** Wait until it is over, or the device has finished nothing for that many seconds. */
bool tcgd_job_await(struct tcgd_job *job, double patience);
/** It may still be running. NULL is fine. */
void tcgd_job_release(struct tcgd_job *job);

/**
 * Digest a tensor after all that is queued on its stream, and wait for that.
 * @param start, count The elements to bring back, at least.
 * @param[out] job A job that is done, or NULL if the device does not answer.
 */
struct tcgd_error *tcgd_job_run(struct tcgd_station *station, void *stream, const struct tcgd_view *view,
				unsigned parts, int64_t start, int64_t count, struct tcgd_job **job);

/** Let the device get on, a little longer at each `turn`. @return The seconds that this counts for. */
double tcgd_station_pause(struct tcgd_station *station, unsigned turn);
/** Pinned room until the next job is over. It is empty if the device is too far behind. */
struct tcgd_error *tcgd_station_lend(struct tcgd_station *station, size_t size, struct tcgd_block *room);

/* The program waits this long for a device that finishes nothing, before tcgd lets observations go. */
#define TCGD_PATIENCE_SECONDS 10.0
/* No job brings back more. */
#define TCGD_MAX_COPY ((size_t)4 << 30)

#endif
