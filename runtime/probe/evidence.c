/* Copies of the tensors that explain a stop, within a limit on their size. */
#include "runtime/probe/hit.h"

#define MAX_TENSORS 256
#define MAX_ROWS_SCANNED 65536
#define ROWS_LISTED 8
#define ALIGNMENT 16

static const char *const kind_names[TCGD_EVIDENCE_KIND_COUNT] = { "value",  "reference", "input", "parameter",
								  "buffer", "attribute", "rng" };

void tcgd_evidence_add(struct hit *hit, const char *name, enum tcgd_evidence_kind kind, const struct tcgd_view *view,
		       const struct tcgd_held *held, const struct tcgd_summary *summary, int64_t focus, double share)
{
	size_t item = tcgd_dtype_size(view->dtype);
	size_t offset = (hit->evidence_size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
	size_t room = offset < hit->evidence_limit ? hit->evidence_limit - offset : 0;
	int64_t numel = summary->numel, count = (int64_t)((double)room * share) / (int64_t)item;
	int64_t least = held ? held->start : 0, end = held ? least + held->count : numel;
	count = count < end - least ? count : end - least;
	char *grown = count ? realloc(hit->evidence, offset + (size_t)count * item) : NULL;
	if (!grown) {
		hit->evidence_lost |= count > 0;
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
	json_t *json =
		json_pack("{so ss ss so so so sb sI sI sI sI}", "name", tcgd_json_text(name), "kind", kind_names[kind],
			  "dtype", tcgd_dtype_name(view->dtype), "shape", tcgd_shape_json(view->sizes, view->ndim),
			  "strides", tcgd_shape_json(view->strides, view->ndim), "stats",
			  tcgd_summary_json(summary, view->dtype), "partial", count < numel, "start", (json_int_t)start,
			  "count", (json_int_t)count, "offset", (json_int_t)offset, "focus", (json_int_t)focus);
	if (kind == TCGD_EVIDENCE_INPUT && hit->role == TCGD_ROLE_OUT && view->data == hit->data)
		json_object_set_new(json, "overwritten", json_true());
	if (hit->late)
		json_object_set_new(json, "later", json_true());
	json_array_append_new(json_object_get(hit->stop, "tensors"), json);
}

json_t *tcgd_evidence_rows(const struct tcgd_view *view, enum tcgd_leniency leniency)
{
	if (view->ndim < 2 || view->sizes[0] < 2 || view->sizes[0] > MAX_ROWS_SCANNED)
		return NULL;
	struct tcgd_view row = *view;
	row.sizes[0] = 1;
	json_t *listed = json_array();
	json_int_t count = 0;
	for (int64_t i = 0; i < view->sizes[0]; i++) {
		struct tcgd_digest digest;
		int64_t first;
		row.data = (const char *)view->data + i * view->strides[0] * (int64_t)tcgd_dtype_size(view->dtype);
		tcgd_digest_compute(&row, TCGD_PART_NONFINITE, &digest);
		if (tcgd_count_bad(&digest.summary, leniency, &first) && count++ < ROWS_LISTED)
			json_array_append_new(listed, json_integer(i));
	}
	return json_pack("{sI so}", "count", count, "first", listed);
}

void tcgd_hook_late(void)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_current();
	if (!hit)
		return;
	hit->late = true;
	json_object_set_new(hit->stop, "late", json_true());
	json_object_set_new(hit->stop, "synchronous", json_boolean(runtime->journal.urgent));
	tcgd_culprit_weigh_probes(runtime, hit);
}

void tcgd_hook_evidence(const char *name, int kind, int probe, const struct tcgd_hook_tensor *tensor)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_current();
	TCGD_CLEANUP(tcgd_fetched_clear) struct fetched fetched = { .job = NULL };
	if (!hit || kind < 0 || kind >= TCGD_EVIDENCE_KIND_COUNT)
		return;
	size_t room = hit->evidence_size < hit->evidence_limit ? hit->evidence_limit - hit->evidence_size : 0;
	bool kept = json_array_size(json_object_get(hit->stop, "tensors")) < MAX_TENSORS &&
		    tcgd_tensor_fetch(runtime, tensor, TCGD_PART_STATS | TCGD_PART_FINGERPRINT, room, &fetched);
	const struct tcgd_summary *summary = &fetched.digest.summary;
	if (kept) {
		int64_t first;
		tcgd_count_bad(summary, TCGD_ALLOW_NEG_INF, &first);
		/* One large tensor must leave room for those after it. */
		tcgd_evidence_add(hit, name, kind, &fetched.view, fetched.job ? &fetched.job->held : NULL, summary,
				  first, 0.75);
	}
	if (kept && probe == TCGD_MEMBER_OF_CULPRIT)
		tcgd_culprit_weigh_member(hit, name, &fetched.view, summary);
	if (probe >= 0)
		tcgd_culprit_weigh_input(hit, tcgd_probe_get(runtime, probe), &fetched.view, kept ? summary : NULL);
}
