#include "runtime/probe/stop/evidence.h"

#include "runtime/probe/device/fetch.h"
#include "runtime/probe/device/queue.h"
#include "runtime/probe/stop/carry.h"
#include "runtime/probe/stop/culprit.h"

#define MAX_TENSORS 256
#define MAX_WITH_REQUESTED 1024 /* as many as a bundle takes */
#define MAX_ROWS_SCANNED 65536
#define ALIGNMENT 16

void tcgd_evidence_add(struct hit *hit, const char *name, enum tcgd_evidence_kind kind, const struct tcgd_view *view,
		       const struct tcgd_copied_values *held, const struct tcgd_summary *summary, int64_t focus,
		       double share)
{
	size_t item = tcgd_dtype_size(view->dtype);
	size_t offset = (hit->evidence_size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
	size_t room = offset < hit->evidence_limit ? hit->evidence_limit - offset : 0;
	int64_t numel = summary->numel, count = (int64_t)((double)room * share) / (int64_t)item;
	int64_t least = held ? held->start : 0, end = held ? least + held->count : numel;
	count = count < end - least ? count : end - least;
	char *grown = count ? realloc(hit->evidence, offset + (size_t)count * item) : NULL;
	if (!grown) {
		count = 0;
		offset = 0;
	}
	int64_t start = focus - count / 2 > least ? focus - count / 2 : least;
	start = start < end - count ? start : end - count;
	if (count) {
		hit->evidence = grown;
		memset(grown + hit->evidence_size, 0, offset - hit->evidence_size);
		if (held)
			memcpy(grown + offset, (const char *)held->data + (size_t)(start - least) * item,
			       (size_t)count * item);
		else
			tcgd_view_gather(view, start, count, grown + offset);
		hit->evidence_size = offset + (size_t)count * item;
	}
	struct kept_tensor *kept = tcgd_array_extend(&hit->tensors, hit->tensor_count, sizeof(*kept));
	if (!kept)
		return;
	*kept = (struct kept_tensor){ strdup(name), kind,  *view,  *summary,           start,
				      count,        focus, offset, .later = hit->later };
	kept->overwritten = kind == TCGD_EVIDENCE_INPUT && hit->blame.role == TCGD_ROLE_OUT && view->data == hit->data;
	hit->tensor_count += kept->name != NULL;
}

struct bad_rows tcgd_evidence_rows(const struct tcgd_view *view, enum tcgd_leniency leniency)
{
	if (view->ndim < 2 || view->sizes[0] < 2 || view->sizes[0] > MAX_ROWS_SCANNED)
		return (struct bad_rows){ .count = -1 };
	struct tcgd_view row = *view;
	row.sizes[0] = 1;
	struct bad_rows rows = { 0 };
	for (int64_t i = 0; i < view->sizes[0]; i++) {
		struct tcgd_digest digest;
		int64_t first;
		row.data = (const char *)view->data + i * view->strides[0] * (int64_t)tcgd_dtype_size(view->dtype);
		tcgd_digest_compute(&row, TCGD_PART_NONFINITE, &digest);
		if (tcgd_count_bad(&digest.summary, leniency, &first) && rows.count++ < ROWS_LISTED)
			rows.first[rows.count - 1] = i;
	}
	return rows;
}

/** Whether the culprit has read any bad values that a member holds now. At a late stop they may be a consequence. */
static bool is_as_read(const struct runtime *runtime, const struct hit *hit, const char *name, int kind)
{
	if (!hit->later || (kind == TCGD_EVIDENCE_PARAMETER && !tcgd_queue_has_training()))
		return true;
	for (size_t i = 0; i < runtime->probe_count; i++)
		if (runtime->probes[i]->was_bad && strcmp(runtime->probes[i]->name, name) == 0)
			return true;
	return false;
}

void tcgd_hook_evidence(const char *name, int kind, int probe, const struct tcgd_hook_tensor *tensor)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_current();
	TCGD_CLEANUP(tcgd_fetched_clear) struct fetched fetched = { .job = NULL };
	if (!hit || kind < 0 || kind >= TCGD_EVIDENCE_KIND_COUNT)
		return;
	bool is_requested = kind == TCGD_EVIDENCE_REQUESTED;
	if (is_requested)
		hit->evidence_limit = hit->evidence_size + ALIGNMENT + (size_t)runtime->config.evidence_bytes;
	size_t room = hit->evidence_size < hit->evidence_limit ? hit->evidence_limit - hit->evidence_size : 0;
	bool kept = hit->tensor_count < (is_requested ? MAX_WITH_REQUESTED : MAX_TENSORS) &&
		    tcgd_tensor_fetch(runtime, tensor, TCGD_PART_STATS | TCGD_PART_FINGERPRINT, room, &fetched);
	const struct tcgd_summary *summary = &fetched.digest.summary;
	if (kept) {
		int64_t first;
		tcgd_count_bad(summary, TCGD_ALLOW_NEG_INF, &first);
		/* One large tensor must leave room for those after it. */
		tcgd_evidence_add(hit, name, kind, &fetched.view, fetched.job ? &fetched.job->values : NULL, summary,
				  first, is_requested ? 1 : 0.75);
	}
	if (kept && (probe == TCGD_UNCHANGED_MEMBER ||
		     (probe == TCGD_MEMBER_OF_CULPRIT && is_as_read(runtime, hit, name, kind))))
		tcgd_culprit_weigh_member(hit, name, &fetched.view, summary);
	if (probe < 0)
		return;
	TCGD_CLEANUP(tcgd_fetched_clear) struct fetched part = { .job = NULL };
	struct tcgd_window window;
	tcgd_culprit_weigh_input(hit, tcgd_probe_get(runtime, probe), &fetched.view, kept ? summary : NULL,
				 tcgd_slice_carry(runtime, hit, tensor, &window, &part) ? &part.digest.summary : NULL);
}

bool tcgd_hook_matches(const char *pattern, const char *name)
{
	return tcgd_pattern_matches(pattern, name);
}
