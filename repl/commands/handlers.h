/* The functions that the command table points to. */
#ifndef TCGD_COMMANDS_HANDLERS_H
#define TCGD_COMMANDS_HANDLERS_H

#include "repl/analysis/tensor/values.h"
#include "repl/commands/command.h"

typedef struct tcgd_error *handler(struct session *session, const struct call *call);

/* rules.c */
handler do_break, do_break_nonfinite, do_break_divergence, do_break_check, do_break_step, do_watch, do_check, do_log,
	do_probe, do_ignore, do_delete, do_enable, do_disable;
/* bundles.c */
handler do_record, do_reference, do_dump;
/* control.c */
handler do_run, do_continue, do_next, do_step, do_quit;
/* settings.c */
handler do_set_evidence, do_set_step, do_set_seed, do_set_deterministic, do_info_settings;
/* look.c */
handler do_print, do_stats, do_where, do_info_stop;
/* info.c */
handler do_info_probes, do_info_rules, do_info_counters, do_info_coverage, do_verdict;
/* help.c */
handler do_help;
/* execute.c */
handler do_source;

/** The tensor and slice that the first argument names. If the command has nothing to do, `stop` is left null. */
struct tcgd_error *select_tensor(struct session *session, const struct call *call, bool reference,
				 struct selection *selection);
/** Write the run to a bundle. */
struct tcgd_error *dump_run(struct session *session, const char *path, bool force);
/** The rules, with their counters. */
json_t *rules_json(const struct session *session);

/** Confirm a command to someone who is there to read it. */
TCGD_PRINTF(2) void confirm(const struct session *session, const char *format, ...);
/**
 * Fail for lack of a stop or a program. Once the program has ended that is no mistake, since a script's command may
 * be meant for a stop that never came: it is then passed over with a notice.
 */
struct tcgd_error *nothing_to_do(struct session *session, const struct call *call, const char *why);

#endif
