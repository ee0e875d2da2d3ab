/* The functions that the command table points to. */
#pragma once

#include "repl/analysis/tensor/values.h"
#include "repl/commands/command.h"
#include "repl/report/table.h"

typedef struct tcgd_error *handler(struct session *session, const struct call *call);

/* rules.c */
handler do_break_divergence;
handler do_rule, do_break, do_break_graph, do_break_step, do_check, do_log, do_probe, do_delete, do_enable, do_disable;
/* bundles.c */
handler do_record, do_reference, do_dump;
/* control.c */
handler do_run, do_continue, do_next, do_step, do_interrupt, do_quit;
/* attach.c */
handler do_attach, do_detach;
/* export.c */
handler do_export;
/* verify.c */
handler do_verify;
/* open.c */
handler do_open;
/* ps.c */
handler do_ps;
/* settings.c */
handler do_set_evidence, do_set_statistics, do_set_step, do_set_seed, do_set_deterministic, do_set_sync,
	do_set_graph_probes, do_info_settings;
/* look.c */
handler do_print, do_stats, do_where, do_info_stop, do_save;
/* draw.c */
handler do_hist, do_heatmap, do_diff, do_trend;
/* repro.c */
handler do_repro;

/* why.c */
/** Have the current stop's process answer, if it can. With `*pending` set, the command runs again once gdb has let it.
 */
struct tcgd_error *why_ask(struct session *session, const struct call *call, bool *pending);
/** What `tcgd run` does before it reports a stop at a NaN: the answer becomes part of the stop. */
void why_ask_unbidden(struct session *session, struct stop *stop);
handler do_why;
/* python.c */
handler do_py, do_pdb;
/* info.c */
handler do_info_probes, do_info_rules, do_info_counters, do_info_coverage, do_info_pairs, do_verdict;
/* help.c */
handler do_help;
/* execute.c */
handler do_source;

/** The tensor and slice that `word` names. If the command has nothing to do, `stop` is left null. Give it an
 * AUTO_SELECTION. */
struct tcgd_error *select_tensor(struct session *session, const struct call *call, const char *word, bool reference,
				 struct selection *selection);
/** What a dump keeps of the session: the report and the rules. */
json_t *dump_state(struct session *session);
/** The rules, with their counters. */
json_t *rules_json(const struct run *run, const struct tcgd_config *config);
/** The same for the rules that act on the session's run: its own, another debugger's, or a file's. */
json_t *rules_in_force(struct session *session);
/** Give a `check --expect` its tolerances, and put its values where the program will find them. */
struct tcgd_error *expect_prepare(struct session *session, const struct call *call, struct tcgd_board_rule *entry);
/** Print JSON if the call asks for that, and otherwise report it as text. A null one means out of memory. */
struct tcgd_error *show(const struct session *session, const struct call *call, const json_t *json,
			void (*report)(const struct output *, const json_t *));
/** Print rows as a table, or as JSON under `key`. */
void show_rows(const struct session *session, const struct call *call, const char *key, json_t *rows,
	       const char *columns);
/** A process's arguments, joined by blanks. */
json_t *command_line_of(pid_t pid);
/** What keeps the process of the current stop from being asked a question, or NULL. */
const char *session_cannot_ask(const struct session *session);
/**
 * Ask it, and wait. It takes over the question, a JSON object whose "ask" says what is wanted.
 * @param[out] answer Null if gdb must first resume the process. The call is then executed again, and gets the answer.
 */
struct tcgd_error *session_ask(struct session *session, const struct call *call, json_t *question, json_t **answer);
/** The same, of any stop at which a process waits, also one that does not halt it. `line` is the command's. */
struct tcgd_error *session_ask_waiting(struct session *session, struct stop *stop, const char *line, json_t *question,
				       json_t **answer);
/** Fail while a program is being debugged. */
struct tcgd_error *refuse_if_active(const struct session *session);
/** Fail, or give notice, that there is no stop to look at. */
struct tcgd_error *no_stop(struct session *session, const struct call *call);

/** Confirm a command to someone who is there to read it. */
TCGD_PRINTF(2) void confirm(const struct session *session, const char *format, ...);
/**
 * Fail for lack of a stop or a program. Once the program has ended that is no mistake, since a script's command may
 * be meant for a stop that never came: it is then passed over with a notice.
 */
struct tcgd_error *nothing_to_do(struct session *session, const struct call *call, const char *why);
