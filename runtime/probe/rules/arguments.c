#include "runtime/probe/rules/arguments.h"

#include <utlist.h>

#include "runtime/probe/stop/culprit.h"

/* A cache can have hundreds of tensors. Beyond these, a bad one is only named as a suspect. */
#define MAX_HITS_IN_OBJECTS 4
/* The most bytes of one that a device keeps at each call. More would crowd out the evidence of a stop. */
#define MAX_KEPT_BY_DEVICE 65536

struct held_argument {
	struct held_argument *next;
	struct probe *probe;
	int call;
	uint64_t turn;
	const void *data;
	struct tcgd_summary summary;
	int dtype;
	void *values; /* in logical order, or null */
	struct hit *hit;
	bool is_only;   /* the call's one positional argument, which it surely reads */
	bool excusable; /* it is no stop if the call's results are good */
	bool returned;
};

static struct held_argument *arguments;
static struct {
	const void *data;
	uint64_t turn;
} in_doubt;

bool tcgd_arguments_want_values(const struct event *event)
{
	bool is_argument = (event->flags & TCGD_HOOK_WRITTEN) || event->probe->role == TCGD_ROLE_IN;
	return is_argument &&
	       tcgd_view_numel(&event->view) <= MAX_KEPT_BY_DEVICE / (int64_t)tcgd_dtype_size(event->view.dtype);
}

bool tcgd_arguments_are_in_doubt(const struct event *event)
{
	return in_doubt.data == event->view.data && in_doubt.turn == event->turn;
}

static void drop(struct held_argument *held)
{
	LL_DELETE(arguments, held);
	tcgd_hit_free(held->hit);
	free(held->values);
	free(held);
}

static void reset(struct runtime *runtime)
{
	(void)runtime;
	while (arguments)
		drop(arguments);
}

bool tcgd_hook_holds_arguments(void)
{
	LOCK_RUNTIME(runtime);
	const struct held_argument *held;
	LL_FOREACH(arguments, held)
		if (!held->returned)
			return true;
	return false;
}

/** Such as "in.0". */
static const char *role_of(const struct probe *probe)
{
	size_t length;
	tcgd_name_role(probe->name, &length);
	return probe->name + length + 1;
}

static bool is_in_progress(const struct held_argument *held, uint64_t turn)
{
	return !held->returned && held->turn == turn;
}

static void *copy_values(const struct runtime *runtime, const struct scan *scan)
{
	int64_t numel = scan->observation.digest.summary.numel;
	int64_t size = numel * (int64_t)tcgd_dtype_size(scan->view.dtype);
	void *values = scan->readable && size <= runtime->config.evidence_bytes ? malloc((size_t)size) : NULL;
	if (values)
		tcgd_view_gather(&scan->view, 0, numel, values);
	return values;
}

bool tcgd_arguments_hold(struct runtime *runtime, struct scan *scan)
{
	const struct event *event = scan->event;
	struct probe *probe = scan->probe;
	if (probe->role != TCGD_ROLE_IN)
		return false;
	struct held_argument *held, *next, *outer = NULL;
	int hits = 0;
	LL_FOREACH_SAFE(arguments, held, next) {
		if (held->returned && held->probe == probe) {
			drop(held);
		} else if (is_in_progress(held, event->turn)) {
			outer = held->data == event->view.data ? held : outer;
			hits += held->hit != NULL;
		}
	}
	bool is_only = strcmp(role_of(probe), "in") == 0, in_object = event->flags & TCGD_HOOK_IN_OBJECT;
	if ((is_only && !outer && event->caller != TCGD_SITE_SCRIPT) || !(held = malloc(sizeof(*held))))
		return false;
	*held = (struct held_argument){ .probe = probe,
					.call = event->call,
					.turn = event->turn,
					.data = event->view.data,
					.summary = scan->observation.digest.summary,
					.dtype = event->view.dtype,
					.values = is_only ? NULL : copy_values(runtime, scan),
					.is_only = is_only && !outer,
					.excusable = in_object || (outer && outer->excusable) };
	LL_APPEND(arguments, held);
	scan->provisional = in_object && hits >= MAX_HITS_IN_OBJECTS ? 0 : scan->nonfinite;
	return true;
}

/** The first bad input with a hit, of a call of that site that is in progress. */
static struct held_argument *find_input(int site, uint64_t turn)
{
	struct held_argument *held;
	LL_FOREACH(arguments, held)
		if (held->hit && held->probe->site == site && is_in_progress(held, turn))
			break;
	return held;
}

/** Stop at an input, or at the caller's input that it came from. */
static bool release(struct held_argument *held)
{
	for (struct held_argument *outer; held->hit && (outer = find_input(held->hit->blame.culprit, held->turn)) &&
					  outer->hit->observation.sequence < held->hit->observation.sequence;)
		held = outer;
	struct hit *hit = held->hit;
	uint64_t turn = held->turn;
	held->hit = NULL;
	for (struct held_argument *each = arguments, *next; hit && each; each = next) {
		next = each->next;
		if (each->turn == turn)
			drop(each);
	}
	if (hit)
		tcgd_hit_reopen(hit);
	return hit;
}

bool tcgd_arguments_defer(struct hit *hit)
{
	struct held_argument *held, *own = NULL;
	LL_FOREACH(arguments, held)
		if (!held->hit && held->data == hit->data && is_in_progress(held, hit->turn))
			own = held;
	if (!own)
		return false;
	own->excusable |= hit->deliberate;
	own->hit = hit;
	if (own->excusable || !(own->is_only || hit->computed))
		return true;
	release(own);
	return false;
}

static bool is_bad(struct tcgd_value value)
{
	return value.real != value.real || value.imag != value.imag || value.real == __builtin_inf();
}

/** What a call has done to an argument that was bad before, and still is. */
enum change {
	UNCHANGED,
	ONLY_GOOD_WRITTEN,
	BAD_WRITTEN
};

static enum change change_of(const struct runtime *runtime, const struct held_argument *held, const struct scan *scan)
{
	const struct tcgd_summary *now = &scan->observation.digest.summary, *before = &held->summary;
	bool is_alike = held->values && held->dtype == scan->view.dtype && before->numel == now->numel;
	TCGD_AUTO_FREE char *values = is_alike ? copy_values(runtime, scan) : NULL;
	if (!values && (now->nan > before->nan || now->pos_inf > before->pos_inf))
		return BAD_WRITTEN;
	if (!values && tcgd_has_same_nonfinite(now, before))
		return UNCHANGED;
	if (!values) {
		in_doubt.data = held->data;
		in_doubt.turn = held->turn;
		return ONLY_GOOD_WRITTEN;
	}
	const struct tcgd_view row = { values, held->dtype, 1, { now->numel }, { 1 } };
	size_t size = tcgd_dtype_size(held->dtype);
	enum change change = UNCHANGED;
	for (int64_t i = 0; i < now->numel && change != BAD_WRITTEN; i++)
		if (memcmp(values + (size_t)i * size, (const char *)held->values + (size_t)i * size, size) != 0)
			change = is_bad(tcgd_view_get(&row, i)) ? BAD_WRITTEN : ONLY_GOOD_WRITTEN;
	return change;
}

static enum argument_fate see_again(struct runtime *runtime, struct held_argument *held, const struct scan *scan)
{
	const struct tcgd_summary *now = &scan->observation.digest.summary;
	bool is_good = tcgd_judge_nonfinite(now, TCGD_ALLOW_NEG_INF) != TCGD_HIT;
	enum change change = is_good ? ONLY_GOOD_WRITTEN : change_of(runtime, held, scan);
	/* An update in place gives new bits to the NaN that it reads, in the same few places. */
	bool has_spread = tcgd_has_same_nonfinite(now, &held->summary) && now->nan < now->numel;
	if (is_good || (change == BAD_WRITTEN && !has_spread)) {
		held->probe->overwritten = held->probe->last.sequence;
		drop(held);
		return ARGUMENT_AS_USUAL;
	}
	held->excusable |= change == ONLY_GOOD_WRITTEN;
	return !held->excusable && release(held) ? ARGUMENT_STOPS : ARGUMENT_EXCUSED;
}

enum argument_fate tcgd_arguments_see_output(struct runtime *runtime, const struct scan *scan)
{
	const struct event *event = scan->event;
	const struct probe *probe = scan->probe;
	struct held_argument *held;
	LL_FOREACH(probe->role == TCGD_ROLE_OUT ? arguments : NULL, held) {
		if (held->probe->site != probe->site || held->call != event->call || held->turn != event->turn)
			continue;
		if (event->flags & TCGD_HOOK_WRITTEN) {
			if (strcmp(role_of(held->probe), role_of(probe) + strlen("out.")) != 0)
				continue;
			held->returned = true;
			return see_again(runtime, held, scan);
		}
		held->returned = true;
		if (!held->excusable && release(held))
			return ARGUMENT_STOPS;
	}
	return ARGUMENT_AS_USUAL;
}

bool tcgd_arguments_blame(struct runtime *runtime, const struct scan *scan)
{
	const struct event *event = scan->event;
	struct tcgd_blame blame;
	tcgd_culprit_find(runtime, event, &blame);
	int producer = blame.culprit;
	bool is_output = scan->probe->role == TCGD_ROLE_OUT && scan->probe->site == producer;
	struct held_argument *held;
	/* Bad values among a cache's unused slots are no reason for new ones in it. */
	bool is_written = event->flags & TCGD_HOOK_WRITTEN;
	LL_FOREACH(arguments, held)
		if (held->hit && held->probe->site == producer && held->turn == event->turn &&
		    !(is_written && held->excusable) && (is_output ? held->call == event->call : !held->returned))
			return release(held);
	return false;
}

bool tcgd_arguments_settle(struct runtime *runtime, uint64_t turn)
{
	(void)runtime;
	for (struct held_argument *held = arguments, *next; held; held = next) {
		next = held->next;
		if (turn && held->turn && THREAD_OF(held->turn) != THREAD_OF(turn))
			continue;
		if (!held->returned && release(held))
			return true;
		drop(held);
	}
	return false;
}

const struct feature tcgd_arguments_feature = { .end_step = tcgd_arguments_settle, .reset = reset };
