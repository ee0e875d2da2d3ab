/* The runs that `why` proposes where it cannot name the operation itself. test_why_second_run.py tries each kind. */
#pragma once

#include "repl/commands/handlers.h"

/** The role of the stop's probe, without what follows a dot. */
const char *role_of(const json_t *stop);
bool is_update(const json_t *stop);
/**
 * Their command lines, which are none if no run would name it.
 * @param can_ask `why` has not been asked, and might have answered if the program were at this stop.
 */
json_t *propose_runs(struct session *session, const struct stop *stop, bool can_ask);
