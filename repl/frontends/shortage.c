/*
 * What the programs do when memory runs out. An answer is made of thousands of small pieces, and with one left out it
 * would be a wrong answer, so they end. Only a large block is refused to its caller, which can name the file.
 *
 * The linker sends our own calls here: files.am has the list. Defining malloc() itself would not go together with a
 * preloaded allocator or a sanitizer.
 */
#include <errno.h>
#include <jansson.h>
#include <stdarg.h>

#include "repl/formats/insist.h"

#define LARGE ((size_t)1 << 20)

static void *insist_if_small(void *block, size_t count, size_t size)
{
	return count && size && count < LARGE / size ? insist(block) : block;
}

static int insist_on_text(int length)
{
	if (length < 0 && errno == ENOMEM)
		end_for_lack_of_memory();
	return length;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker has chosen these names
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size), *__wrap_realloc(void *old, size_t size);
void *__real_reallocarray(void *old, size_t count, size_t size);
void *__wrap_reallocarray(void *old, size_t count, size_t size);
char *__real_strdup(const char *text), *__wrap_strdup(const char *text);
char *__real_strndup(const char *text, size_t most), *__wrap_strndup(const char *text, size_t most);
int __real_vasprintf(char **text, const char *format, va_list arguments);
int __wrap_vasprintf(char **text, const char *format, va_list arguments);
int __real___vasprintf_chk(char **text, int level, const char *format, va_list arguments);
int __wrap___vasprintf_chk(char **text, int level, const char *format, va_list arguments);

void *__wrap_malloc(size_t size)
{
	return insist_if_small(__real_malloc(size), 1, size);
}

void *__wrap_calloc(size_t count, size_t size)
{
	return insist_if_small(__real_calloc(count, size), count, size);
}

void *__wrap_realloc(void *old, size_t size)
{
	return insist_if_small(__real_realloc(old, size), 1, size);
}

void *__wrap_reallocarray(void *old, size_t count, size_t size)
{
	return insist_if_small(__real_reallocarray(old, count, size), count, size);
}

char *__wrap_strdup(const char *text)
{
	return insist(__real_strdup(text));
}

char *__wrap_strndup(const char *text, size_t most)
{
	return insist(__real_strndup(text, most));
}

int __wrap_vasprintf(char **text, const char *format, va_list arguments)
{
	return insist_on_text(__real_vasprintf(text, format, arguments));
}

/** What _FORTIFY_SOURCE makes of vasprintf(). */
int __wrap___vasprintf_chk(char **text, int level, const char *format, va_list arguments)
{
	return insist_on_text(__real___vasprintf_chk(text, level, format, arguments));
}

static void *allocate_for_json(size_t size)
{
	return insist(__real_malloc(size));
}
// NOLINTEND(bugprone-reserved-identifier)

__attribute__((constructor)) static void include_json(void)
{
	json_set_alloc_funcs(allocate_for_json, free);
}
