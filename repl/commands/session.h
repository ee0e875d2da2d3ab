/* A session: what the user has asked for, and the run that it applies to. Each front end has one. */
#ifndef TCGD_COMMANDS_SESSION_H
#define TCGD_COMMANDS_SESSION_H

#include "repl/report/output.h"
#include "repl/target/run.h"
#include "runtime/board/link.h"

enum front {
	FRONT_SCRIPT, /* tcgd run */
	FRONT_GDB,
	FRONT_REPL,
	FRONT_SHELL /* one command on a file */
};

/** What a command needs the front end to do, since only that can start and resume a program. */
enum request {
	REQUEST_NONE,
	REQUEST_RUN,
	REQUEST_RESUME,
	REQUEST_QUIT
};

struct session {
	enum front front;
	bool dry; /* commands are only being checked */
	struct output out, err;

	struct tcgd_config config;
	char *rule_texts[TCGD_MAX_RULES];
	uint32_t last_rule_id;
	bool has_chosen; /* a command has set a rule or recorded, so no default is wanted */
	bool record_force, record_created;
	int64_t seed; /* or -1 */
	bool deterministic;

	struct run run;
	int listener;
	char address[80];
	enum tcgd_pause pause; /* how far the program may go when it is resumed */
	bool patterns_checked;
	bool serving; /* a message is being answered, so no other is taken */

	json_t *queue; /* lines still to be executed */
	int depth;     /* of `source`, for the line being executed */
	enum request request;
	json_t *mistakes; /* messages of commands that failed */

	/** For messages that are not from a runtime. It must reply. */
	void (*serve)(struct session *session, int link, struct tcgd_message *message);
};

/** @return NULL if out of memory. */
struct session *session_create(enum front front, FILE *out);
void session_destroy(struct session *session);
/** Open the socket on which processes hand over their boards. With a null address, make one up. */
struct tcgd_error *session_listen(struct session *session, const char *address);
/** Fail if the rules cannot work as they are. */
struct tcgd_error *session_check_rules(const struct session *session);
/** Forget the last run and prepare the next. The caller frees `*variables`, the lines for job_exec(). */
struct tcgd_error *session_begin_run(struct session *session, char **variables);
/** The program has ended, with an exit status (-1 if unknown) or by a signal. */
void session_end_run(struct session *session, int exit_status, int signal);
/** Create the recording's bundle, if that is still to be done. */
struct tcgd_error *session_start_recording(struct session *session);
/** Send the configuration to every live process. */
void session_apply(struct session *session);
bool session_has_live_process(const struct session *session);
/** Whether the current stop is where the program is now. */
bool session_is_at_stop(const struct session *session);
json_t *session_report(struct session *session);
const char *session_rule_text(const struct session *session, int64_t id);
/** Print an error, keep it for the verdict if nobody is there to correct it, and free it. */
void session_complain(struct session *session, struct tcgd_error *error, bool keep);

/* events.c */

/** Wait up to `milliseconds`, then take new boards, log lines and stops. @return Whether anything happened. */
bool session_poll(struct session *session, int milliseconds);
/** Print a stop, once, and make it current. */
void session_announce(struct session *session, struct stop *stop);

#endif
