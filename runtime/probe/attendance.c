/* Debuggers come and go. Without one the runtime is dormant: it names modules and counts steps, and no more. */
#include <fcntl.h>

#include "runtime/probe/arguments.h"
#include "runtime/probe/drift.h"
#include "runtime/probe/graphs.h"

#define CLAIM_PATIENCE_SECONDS 10

void tcgd_session_end(struct runtime *runtime)
{
	tcgd_recording_end(runtime, false);
	tcgd_journal_clear(runtime);
	tcgd_drift_clear(runtime);
	tcgd_reference_close(runtime->reference);
	runtime->reference = NULL;
	tcgd_hit_free(runtime->scaler.overflow);
	runtime->scaler.overflow = NULL;
	runtime->scaler.open = runtime->scaler.armed;
	tcgd_arguments_clear(runtime);
	tcgd_makers_clear(&runtime->makers);
	runtime->config.rule_count = 0;
	runtime->config.address[0] = '\0';
	runtime->generation++;
	tcgd_rules_adopt(runtime);
	tcgd_journal_publish(runtime);
	runtime->board.header->awake = runtime->awake = false;
}

void tcgd_session_begin(struct runtime *runtime, uint64_t session)
{
	struct tcgd_board_header *header = runtime->board.header;
	tcgd_session_end(runtime);
	tcgd_tables_reset(runtime);
	tcgd_memory_reset(runtime);
	memcpy(runtime->part, header->control.part, sizeof(runtime->part) - 1);
	memset(runtime->suspects, 0, sizeof(runtime->suspects));
	runtime->step_serial = runtime->reference_serial = runtime->recording.serial = 0;
	runtime->scaler.skips_in_a_row = 0;
	runtime->observed_step = runtime->hidden_step = -1;
	runtime->pause_step = runtime->begun_step;
	runtime->orphaned = runtime->starved = false;
	/* Whatever was wrong before now has gone unchecked. */
	if (runtime->begun_step >= 0)
		runtime->blind_step = runtime->steps.step;
	header->steps = header->order = 0;
	header->replicas = (struct tcgd_replicas){ 0 };
	header->observations = header->skipped_updates = header->reference_left = header->realigned = 0;
	memset(header->gaps, 0, sizeof(header->gaps));
	if (runtime->session)
		header->failures = 0;
	header->session = runtime->session = session;
	header->awake = runtime->awake = true;
}

void tcgd_session_abandon(struct runtime *runtime)
{
	runtime->orphaned = true;
	if (!runtime->config.lasting)
		tcgd_session_end(runtime);
}

/** A debugger that attaches locks the byte at each process's id. Forked children share their parent's file. */
static bool is_claimed(int sign, pid_t pid)
{
	struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = pid, .l_len = 1 };
	return fcntl(sign, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_RDLCK && lock.l_start == pid;
}

void tcgd_hook_await_debugger(int sign)
{
	LOCK_RUNTIME(runtime);
	double deadline = tcgd_now() + CLAIM_PATIENCE_SECONDS;
	while (runtime->board.header && !runtime->awake && tcgd_now() < deadline &&
	       (is_claimed(sign, getpid()) || is_claimed(sign, getppid()))) {
		usleep(1000);
		tcgd_config_refresh(runtime);
	}
}

static unsigned wants_of(const struct runtime *runtime)
{
	unsigned wants = TCGD_WANT_TENSORS;
	wants |= tcgd_rules_of_kind(runtime, TCGD_RULE_OPS) ? TCGD_WANT_OPS : 0;
	wants |= tcgd_rules_of_kind(runtime, TCGD_RULE_GRAPH) ? TCGD_WANT_HAZARDS : 0;
	wants |= tcgd_memory_is_wanted(runtime) ? TCGD_WANT_MEMORY : 0;
	wants |= tcgd_rules_of_kind(runtime, TCGD_RULE_RANK_DRIFT) ? TCGD_WANT_REPLICAS : 0;
	/* Probes stay in compiled code for good, so a debugger that has only come by puts none there. */
	if (runtime->config.lasting && !tcgd_rules_of_kind(runtime, TCGD_RULE_OUTSIDE_COMPILED))
		wants |= TCGD_WANT_INSIDE_COMPILED;
	wants |= tcgd_pattern_names_role(runtime->config.record.pattern, TCGD_ROLE_ATTR) ? TCGD_WANT_ATTRS : 0;
	for (uint32_t i = 0; i < runtime->config.rule_count; i++) {
		const struct tcgd_board_rule *entry = &runtime->config.rules[i];
		bool judges = entry->rule.kind <= TCGD_RULE_LOG && entry->pattern[0];
		if (!entry->rule.enabled)
			continue;
		wants |= judges ? TCGD_WANT_REQUESTS : 0;
		if (judges ? tcgd_pattern_asks_for_attrs(entry->pattern)
			   : entry->rule.kind == TCGD_RULE_PROBE &&
				     tcgd_pattern_names_role(entry->pattern, TCGD_ROLE_ATTR))
			wants |= TCGD_WANT_ATTRS;
	}
	return wants;
}

unsigned tcgd_hook_poll(void)
{
	LOCK_RUNTIME(runtime);
	if (!runtime->board.header)
		return 0;
	tcgd_config_refresh(runtime);
	if (runtime->awake && !runtime->config.lasting && !tcgd_board_is_held(&runtime->board, TCGD_LOCK_CONTROLLER))
		tcgd_session_abandon(runtime);
	unsigned wants = tcgd_profile_wants(runtime, runtime->awake ? wants_of(runtime) : 0);
	return wants | (tcgd_graphs_want_tensors(runtime) ? TCGD_WANT_TENSORS : 0);
}

bool tcgd_hook_wants_ops(int site)
{
	LOCK_RUNTIME(runtime);
	uint64_t rules = tcgd_rules_of_kind(runtime, TCGD_RULE_OPS);
	if (site < TCGD_SITE_SCRIPT || site >= (int)runtime->site_count)
		return false;
	do {
		char name[TCGD_MESSAGE_SIZE];
		snprintf(name, sizeof(name), "%s:op", site < 0 ? TCGD_SCRIPT : runtime->sites[site].path);
		const char *within = tcgd_site_short_name(runtime, site, name);
		FOR_EACH_RULE(i, rules)
			if (tcgd_pattern_matches(runtime->config.rules[i].pattern, name) ||
			    (within && tcgd_pattern_matches(runtime->config.rules[i].pattern, within)))
				return true;
	} while (site >= 0 && (site = runtime->sites[site].parent) >= 0);
	return false;
}
