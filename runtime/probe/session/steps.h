/* What the hooks and the API call to count steps. Those that count return whether a hit is open. */
#pragma once

#include "runtime/base/base.h"

void tcgd_hook_optimizer_made(int optimizer);
void tcgd_hook_optimizer_gone(int optimizer);
/** Whether this optimizer's next update ends the step. */
bool tcgd_hook_optimizer_leads(int optimizer);
bool tcgd_hook_optimizer_done(int optimizer);
/** A module is about to be called from outside every other. */
bool tcgd_hook_outermost(int site);
int64_t tcgd_hook_current_step(void);
/** The program counts a step. */
bool tcgd_hook_step(const char *requester);
/** Add or remove one of the program's own requesters. */
void tcgd_session_add_requester(const char *requester);
bool tcgd_session_remove_requester(const char *requester);
