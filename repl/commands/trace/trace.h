/* The handlers of the commands for profiler traces. */
#pragma once

#include "repl/commands/handlers.h"

struct question;

/* profile.c */
handler do_profile;
/* trace.c */
handler do_trace;

/* question.c */

/** What a call's options ask. It points into the call. Whatever the result, release it with question_clear(). */
struct tcgd_error *question_parse(const struct call *call, struct question *question);
void question_clear(struct question *question);
