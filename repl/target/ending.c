/*
 * The probed processes exit first, all at once. Their launchers are held meanwhile, since one that saw a child exit
 * would kill the others or go on to its next command; each is ended when its children have gone. Helpers, such as
 * DataLoader workers and the readers of pipes, are left to their parents and ended last.
 * runtime/python/tcgd/_startup/_ending.py is the other side.
 */
#include "repl/target/ending.h"

#include <signal.h>

#include "repl/target/process.h"
#include "repl/target/system.h"

#define HELPER_SECONDS 2 /* for a helper to finish by itself */
#define LAST_SECONDS 5   /* for what is told to exit only at the end of the grace period */
#define REPEAT_SECONDS 0.25

enum role {
	ROLE_HELPER,
	ROLE_LAUNCHER, /* it is held */
	ROLE_EXITING
};

struct member {
	pid_t pid, parent;
	unsigned long long started;
	enum role role;
	bool is_rank;
	bool is_told; /* to exit */
};

static struct member *find(const struct ending *ending, pid_t pid)
{
	for (size_t i = 0; i < ending->count; i++)
		if (ending->members[i].pid == pid)
			return &ending->members[i];
	return NULL;
}

static bool is_alive(const struct member *member)
{
	struct process_facts facts;
	return system_process_facts(member->pid, &facts) && facts.started == member->started && facts.state != 'Z' &&
	       facts.state != 'X';
}

void ending_adopt(struct ending *ending, pid_t pid)
{
	TCGD_AUTO_FREE pid_t *family = pid > 0 ? process_family(pid) : NULL;
	for (const pid_t *next = family; next && *next; next++) {
		struct process_facts facts;
		if (find(ending, *next) || !system_process_facts(*next, &facts))
			continue;
		struct member *member = tcgd_array_extend(&ending->members, ending->count, sizeof(*member));
		if (!member)
			return;
		*member = (struct member){ .pid = *next, .parent = facts.parent, .started = facts.started };
		ending->count++;
	}
}

static bool has_handlers(const struct member *member)
{
	return system_process_has_signal(member->pid, "SigCgt", TCGD_EXIT_SIGNAL);
}

/** It goes to the main thread, the only one on which Python runs handlers. */
static void signal_python(const struct member *member, int number)
{
	tgkill(member->pid, member->pid, number);
}

static void hold(const struct member *member)
{
	if (has_handlers(member))
		signal_python(member, TCGD_HOLD_SIGNAL);
	else
		kill(member->pid, SIGSTOP);
}

static void tell(struct member *member)
{
	/* A launcher may have stopped waiting, and be on its way out. */
	member->is_told |= member->role == ROLE_LAUNCHER && process_is_python(member->pid) &&
			   system_process_has_signal(member->pid, "SigIgn", TCGD_EXIT_SIGNAL);
	if (has_handlers(member))
		signal_python(member, TCGD_EXIT_SIGNAL);
	else if (!member->is_told)
		kill(member->pid, SIGTERM);
	if (member->role != ROLE_EXITING)
		kill(member->pid, SIGCONT);
	member->is_told = true;
	member->role = ROLE_EXITING;
}

static void add_target(struct ending *ending, const struct target *target)
{
	if (!target_is_alive(target))
		return;
	ending_adopt(ending, target->holder);
	struct member *member = find(ending, target->holder);
	if (!member)
		return;
	member->role = ROLE_EXITING;
	member->is_rank = target->board.header->world.size > 1;
	/* At a stop it exits by itself, so it needs no SIGTERM. A Python that has no handlers left is exiting already.
	 */
	member->is_told = target_is_waiting(target) || target->board.header->finished;
}

/** A rank that has yet to call a module has no board. Its launcher has given it a RANK. */
static bool is_unprobed_rank(const struct member *member)
{
	return has_handlers(member) && process_has_variable(member->pid, "RANK") &&
	       !process_has_variable(member->parent, "RANK");
}

/** A rank that has started the others is not held, since they may be waiting for it in a collective. */
static void find_launchers(struct ending *ending)
{
	for (size_t i = 0; i < ending->count; i++) {
		struct member *above = &ending->members[i];
		for (size_t depth = 0; ending->members[i].role == ROLE_EXITING && depth < ending->count &&
				       (above = find(ending, above->parent));
		     depth++)
			if (!above->is_rank && (above->role != ROLE_EXITING || has_handlers(above)))
				above->role = ROLE_LAUNCHER;
	}
}

void ending_begin(struct ending *ending, struct run *run, pid_t root)
{
	*ending = (struct ending){ .began = tcgd_now() };
	ending_adopt(ending, root);
	for (size_t i = 0; i < ending->count; i++)
		if (ending->members[i].pid == root || is_unprobed_rank(&ending->members[i]))
			ending->members[i].role = ROLE_EXITING;
	for (size_t i = 0; i < run->target_count; i++)
		add_target(ending, run->targets[i]);
	struct member *first = find(ending, root);
	if (first && !process_target(run, root))
		first->role = ROLE_LAUNCHER;
	find_launchers(ending);
	run_refresh(run);
	for (size_t i = 0; i < ending->count; i++)
		if (ending->members[i].role == ROLE_LAUNCHER)
			hold(&ending->members[i]);
	/* Every process has its signal before any leaves its stop, and with it the others' collectives. */
	ending_advance(ending);
	run_dismiss(run);
}

static bool has_exiting_child(const struct ending *ending, const struct member *parent)
{
	for (size_t i = 0; i < ending->count; i++) {
		const struct member *member = &ending->members[i];
		if (member->parent == parent->pid && member->role != ROLE_HELPER && is_alive(member))
			return true;
	}
	return false;
}

bool ending_advance(struct ending *ending)
{
	double now = tcgd_now();
	bool late = now > ending->began + ENDING_GRACE_SECONDS, repeats = now >= ending->next_signal;
	bool everyone = late || (ending->drained > 0 && now > ending->drained + HELPER_SECONDS);
	bool left = false, only_helpers = true;
	if (repeats)
		ending->next_signal = now + REPEAT_SECONDS;
	for (size_t i = 0; i < ending->count; i++) {
		struct member *member = &ending->members[i];
		if (!is_alive(member))
			continue;
		left = true;
		only_helpers &= member->role == ROLE_HELPER;
		if (member->role == ROLE_EXITING
			    ? repeats
			    : everyone || (member->role == ROLE_LAUNCHER && !has_exiting_child(ending, member)))
			tell(member);
	}
	if (only_helpers && ending->drained <= 0)
		ending->drained = now;
	return left && now < ending->began + ENDING_GRACE_SECONDS + LAST_SECONDS;
}

void ending_finish(struct ending *ending)
{
	for (size_t i = 0; i < ending->count; i++)
		if (is_alive(&ending->members[i]))
			ending->killed += kill(ending->members[i].pid, SIGKILL) == 0;
	free(ending->members);
	ending->members = NULL;
	ending->count = 0;
}
