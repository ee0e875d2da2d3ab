#include "runtime/probe/rules/padding.h"

#include "kernels/last_rows.h"
#include "runtime/probe/rules/leniency.h"
#include "runtime/probe/rules/scaler.h"
#include "runtime/probe/state/rules.h"

#define BATCHES 32

/** The padded batches of the latest calls. Each thread has its own calls, and a call may have several batches. */
static struct batch {
	struct padding padding;
	const struct probe *probe; /* that showed it */
	int64_t step;
	uint64_t turn;
} batches[BATCHES];
static size_t batch_count; /* number N is at N % BATCHES */

static void reset(struct runtime *runtime)
{
	(void)runtime;
	memset(batches, 0, sizeof(batches));
	batch_count = 0;
}

const struct feature tcgd_padding_feature = { .reset = reset };

bool tcgd_hook_has_padding(void)
{
	LOCK_RUNTIME(runtime);
	return batch_count && batches[(batch_count - 1) % BATCHES].step + 1 >= runtime->steps.step;
}

static bool is_activation(const struct probe *probe)
{
	return probe->role <= TCGD_ROLE_GRAD_OUT || probe->role >= TCGD_ROLE_OP;
}

/** Whether `count` indices of one dimension hold a bad element. */
static bool has_bad(const struct tcgd_view *view, int dim, int64_t start, int64_t count, unsigned leniency)
{
	struct tcgd_view part = *view;
	struct tcgd_digest digest;
	part.sizes[dim] = count;
	part.data = (const char *)view->data + start * view->strides[dim] * (int64_t)tcgd_dtype_size(view->dtype);
	tcgd_digest_compute(&part, TCGD_PART_NONFINITE, &digest);
	return tcgd_bad_span_of(&digest.summary, leniency).count;
}

static int64_t first_bad_row(const struct scan *scan, struct tcgd_bad_span bad)
{
	return bad.first / (scan->observation.digest.summary.numel / scan->view.sizes[0]);
}

static enum tcgd_truth is_in_last_rows(const struct scan *scan, struct tcgd_bad_span bad, unsigned leniency)
{
	const struct tcgd_view *view = &scan->view;
	enum tcgd_truth truth =
		tcgd_is_in_last_rows(bad, scan->observation.digest.summary.numel, view->ndim ? view->sizes[0] : 0);
	if (truth != TCGD_UNKNOWN || !scan->readable)
		return truth;
	for (int64_t row = view->sizes[0] - 1; row > first_bad_row(scan, bad); row--)
		if (!has_bad(view, 0, row, 1, leniency))
			return TCGD_FALSE;
	return TCGD_TRUE;
}

/** The first dimension may also be the batch merged with the next ones, as tokens or heads are. */
static bool leads(struct padding padding, const struct tcgd_view *view)
{
	return padding.rows && view->ndim && view->sizes[0] % padding.rows == 0;
}

static bool holds(struct padding padding, const struct tcgd_view *view, const struct tcgd_summary *summary)
{
	return leads(padding, view) &&
	       tcgd_bad_span_of(summary, TCGD_ALLOW_NEG_INF).first >= summary->numel / padding.rows * padding.from;
}

bool tcgd_padding_holds(const struct hit *hit, const struct tcgd_view *view, const struct tcgd_summary *summary)
{
	for (const struct batch *batch = batches; !hit && batch < batches + BATCHES; batch++)
		if (batch->probe && batch->turn == tcgd_turn_current() && holds(batch->padding, view, summary))
			return true;
	return hit && holds(hit->padding, view, summary);
}

/** Whether a later dimension is the batch, as after a transpose, and only its padding is bad. */
static bool is_transposed(const struct scan *scan, struct padding padding, struct tcgd_bad_span bad, unsigned leniency)
{
	const struct tcgd_view *view = &scan->view;
	int64_t numel = scan->observation.digest.summary.numel, inner = numel / view->sizes[0];
	for (int dim = 1; dim < view->ndim; dim++) {
		inner /= view->sizes[dim];
		if (view->sizes[dim] != padding.rows || bad.first / inner % padding.rows < padding.from)
			continue;
		/* A digest cannot prove it. If it misleads, the NaN shows once the batch comes first again. */
		if (scan->readable ? !has_bad(view, dim, 0, padding.from, leniency)
				   : bad.count <= numel / padding.rows * (padding.rows - padding.from))
			return true;
	}
	return false;
}

/** Hold a tensor to a batch that its call has shown. @return TCGD_UNKNOWN if it seems to be of another batch. */
static enum tcgd_truth stays_in(const struct scan *scan, struct padding padding, struct tcgd_bad_span bad,
				unsigned leniency)
{
	const struct tcgd_view *view = &scan->view;
	int64_t width = scan->observation.digest.summary.numel / padding.rows;
	if (leads(padding, view) && bad.first >= width * padding.from)
		return TCGD_TRUE;
	bool is_inside = scan->event->caller != TCGD_SITE_SCRIPT && scan->probe->site != TCGD_SITE_SCRIPT;
	if (is_inside && is_transposed(scan, padding, bad, leniency))
		return TCGD_TRUE;
	/* If the program has cut the padding off and a bad row is left, that row was no padding. */
	bool is_cut = view->sizes[0] < padding.rows && first_bad_row(scan, bad) == padding.from;
	return leads(padding, view) || is_cut ? TCGD_FALSE : TCGD_UNKNOWN;
}

/** A later argument may be a buffer for the result, whose memory still holds an earlier batch's padding. */
static bool may_be_unwritten(const struct probe *probe)
{
	const char *role = strrchr(probe->name, ':') ?: "";
	return probe->role == TCGD_ROLE_IN && strcmp(role, ":in") != 0 && strcmp(role, ":in.0") != 0;
}

static void see_new_batch(struct runtime *runtime, struct scan *scan, struct tcgd_bad_span bad, unsigned leniency)
{
	const struct event *event = scan->event;
	enum tcgd_truth truth = is_activation(scan->probe) ? is_in_last_rows(scan, bad, leniency) : TCGD_FALSE;
	if (truth == TCGD_FALSE)
		return;
	if (truth == TCGD_UNKNOWN)
		tcgd_gap_note(runtime, scan->probe, TCGD_GAP_UNKNOWN_ROWS);
	scan->is_padded = true;
	scan->padding = (struct padding){ scan->view.sizes[0], first_bad_row(scan, bad) };
	if (!may_be_unwritten(scan->probe))
		batches[batch_count++ % BATCHES] =
			(struct batch){ scan->padding, scan->probe, event->step, event->turn };
}

void tcgd_padding_judge(struct runtime *runtime, struct scan *scan, uint64_t rules)
{
	const struct event *event = scan->event;
	const struct tcgd_summary *summary = &scan->observation.digest.summary;
	unsigned leniency = TCGD_ALLOW_ALL;
	FOR_EACH_RULE(i, rules)
		if (runtime->config.rules[i].rule.padding && (summary->parts & (TCGD_PART_NONFINITE | TCGD_PART_STATS)))
			leniency = tcgd_leniency_of(runtime, event, (int)i, tcgd_scaler_excuses(), summary);
	if (leniency == TCGD_ALLOW_ALL || tcgd_judge_nonfinite(summary, leniency) < TCGD_PROVISIONAL)
		return;
	struct tcgd_bad_span bad = tcgd_bad_span_of(summary, leniency);
	bool is_kept = scan->probe->role == TCGD_ROLE_BUFFER || scan->probe->role == TCGD_ROLE_ATTR;
	bool has_rows = scan->view.ndim && (is_activation(scan->probe) || is_kept), has_spread = false;
	for (struct batch *batch = batches; batch < batches + BATCHES; batch++) {
		/* A call that loops, as over generated tokens, may have another batch each time round. */
		if (batch->probe == scan->probe && batch->turn == event->turn)
			batch->probe = NULL;
		if (!batch->probe || batch->step != event->step || batch->turn != event->turn)
			continue;
		enum tcgd_truth truth = has_rows ? stays_in(scan, batch->padding, bad, leniency) : TCGD_FALSE;
		if (truth != TCGD_UNKNOWN || !scan->padding.rows)
			scan->padding = batch->padding;
		if ((scan->is_padded = truth == TCGD_TRUE))
			return;
		has_spread |= truth == TCGD_FALSE;
	}
	if (!has_spread)
		see_new_batch(runtime, scan, bad, leniency);
}

bool tcgd_padding_excuses(const struct scan *scan, const struct tcgd_rule *rule)
{
	return scan->is_padded && (rule->padding || rule->kind == TCGD_RULE_CHECK);
}

void tcgd_padding_explain(struct hit *hit, const struct scan *scan, enum tcgd_leniency leniency)
{
	struct tcgd_bad_span bad = tcgd_bad_span_of(&scan->observation.digest.summary, leniency);
	if (hit->rule.padding)
		hit->padding = scan->padding;
	if (hit->padding.rows)
		tcgd_hit_detail(hit, "padding",
				json_pack("{sI sI}", "from", (json_int_t)hit->padding.from, "rows",
					  (json_int_t)hit->padding.rows));
	bool is_plain = hit->kind == TCGD_RULE_NONFINITE && !hit->rule.padding && !hit->rule.strict &&
			!hit->rule.slice.count && leniency != TCGD_ALLOW_SCALED;
	if (is_plain && is_activation(scan->probe) && is_in_last_rows(scan, bad, leniency) == TCGD_TRUE)
		tcgd_hit_detail(hit, "last_rows", json_integer(scan->view.sizes[0] - first_bad_row(scan, bad)));
}
