/* `break exception`: a hit at an exception that nothing has caught, and where a device's fault lies. */
#pragma once

#include "runtime/probe/device/event.h"

extern const struct feature tcgd_exception_feature;

/** Call it for each tensor that has been judged. The first that a faulted device has lost tells where that failed. */
void tcgd_exception_note(const struct runtime *runtime, const struct event *event);
/**
 * Open a hit, unless the user has disabled the rule. After a device's fault it is at the first tensor that was lost.
 * @param site The module in which the exception was raised.
 */
bool tcgd_hook_exception(int site, int phase);
/** Whether a device has faulted, so that the program raises wherever it next uses that. */
bool tcgd_hook_has_faulted(void);
