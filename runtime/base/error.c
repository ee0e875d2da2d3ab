#define TCGD_DEFINING_ERRORS
#include "runtime/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct tcgd_error {
	char *message;
	int number; /* errno, or 0 */
};

static struct tcgd_error out_of_memory = { "out of memory", ENOMEM };

static struct tcgd_error *compose(int number, const char *cause, const char *format, va_list arguments)
{
	char *text = NULL;
	if (vasprintf(&text, format, arguments) < 0)
		return &out_of_memory;
	struct tcgd_error *error = malloc(sizeof(*error));
	if (!error || asprintf(&error->message, "%s%s%s", text, cause ? ": " : "", cause ? cause : "") < 0) {
		free(error);
		error = &out_of_memory;
	} else {
		error->number = number;
	}
	free(text);
	return error;
}

struct tcgd_error *tcgd_error_new(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	struct tcgd_error *error = compose(0, NULL, format, arguments);
	va_end(arguments);
	return error;
}

struct tcgd_error *tcgd_error_os(const char *format, ...)
{
	char buffer[128];
	int number = errno;
	const char *cause = strerror_r(number, buffer, sizeof(buffer));
	va_list arguments;
	va_start(arguments, format);
	struct tcgd_error *error = compose(number, cause, format, arguments);
	va_end(arguments);
	return error;
}

struct tcgd_error *tcgd_error_wrap(struct tcgd_error *error, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	struct tcgd_error *wrapped = compose(error->number, error->message, format, arguments);
	va_end(arguments);
	tcgd_error_free(error);
	return wrapped;
}

struct tcgd_error *tcgd_error_memory(void)
{
	return &out_of_memory;
}

struct tcgd_error *tcgd_error_numbered(struct tcgd_error *error, int number)
{
	if (error != &out_of_memory)
		error->number = number;
	return error;
}

const char *tcgd_error_message(const struct tcgd_error *error)
{
	return error->message;
}

int tcgd_error_number(const struct tcgd_error *error)
{
	return error->number;
}

void tcgd_error_free(struct tcgd_error *error)
{
	if (!error || error == &out_of_memory)
		return;
	free(error->message);
	free(error);
}
