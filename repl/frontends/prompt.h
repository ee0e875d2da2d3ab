/* The interactive side of tcgd-repl. */
#pragma once

#include "repl/frontends/driver.h"

/* prompt.c */

/** Make Ctrl-C interrupt the session's program. */
void prompt_catch_interrupts(struct session *session);
/** Execute lines from standard input until one quits or there are no more, attending to the program meanwhile. */
void prompt_loop(struct driver *driver);

/* completion.c */

void completion_install(struct session *session);
