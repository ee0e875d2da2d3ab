/* Errors gain context as they rise. NULL is success; whoever gets an error owns it. */
#pragma once

#include "runtime/base/base.h"

#define TCGD_ERROR_RESULT __attribute__((returns_nonnull, warn_unused_result))

struct tcgd_error;

TCGD_ERROR_RESULT TCGD_PRINTF(1) struct tcgd_error *tcgd_error_new(const char *format, ...);
/** The message, followed by a colon and the text for errno. */
TCGD_ERROR_RESULT TCGD_PRINTF(1) struct tcgd_error *tcgd_error_os(const char *format, ...);
/** Put the message and a colon in front of `error`, which it takes over. */
TCGD_ERROR_RESULT TCGD_PRINTF(2) struct tcgd_error *tcgd_error_wrap(struct tcgd_error *error, const char *format, ...);
TCGD_ERROR_RESULT struct tcgd_error *tcgd_error_memory(void);
/** Give an error the errno that best describes its kind, and leave its message as it is. */
TCGD_ERROR_RESULT struct tcgd_error *tcgd_error_numbered(struct tcgd_error *error, int number);

const char *tcgd_error_message(const struct tcgd_error *error);
/** The errno that it began with, or 0. */
int tcgd_error_number(const struct tcgd_error *error);
/** NULL is fine. */
void tcgd_error_free(struct tcgd_error *error);

/* The analyzer does not heed returns_nonnull, and would follow each failure as a success too. */
#if defined(__clang_analyzer__) && !defined(TCGD_DEFINING_ERRORS)
static inline struct tcgd_error *tcgd_error_assured(struct tcgd_error *error)
{
	if (!error)
		abort();
	return error;
}
#define tcgd_error_new(...) tcgd_error_assured(tcgd_error_new(__VA_ARGS__))
#define tcgd_error_os(...) tcgd_error_assured(tcgd_error_os(__VA_ARGS__))
#define tcgd_error_wrap(...) tcgd_error_assured(tcgd_error_wrap(__VA_ARGS__))
#define tcgd_error_numbered(...) tcgd_error_assured(tcgd_error_numbered(__VA_ARGS__))
#define tcgd_error_memory() tcgd_error_assured(tcgd_error_memory())
#endif
