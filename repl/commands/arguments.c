/* Arguments as numbers, paths, patterns and slices. */
#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "repl/commands/command.h"
#include "runtime/base/text.h"

struct tcgd_error *parse_integer(const char *text, const char *what, int64_t least, int64_t most, int64_t *value)
{
	char *end;
	errno = 0;
	*value = strtoll(text, &end, 10);
	if (end == text || *end || errno || *value < least || *value > most)
		return tcgd_error_new("%s must be a whole number from %jd to %jd, not '%s'", what, (intmax_t)least,
				      (intmax_t)most, text);
	return NULL;
}

struct tcgd_error *parse_count(const struct call *call, const char *option, int64_t most, int64_t *value)
{
	const char *text = call_option(call, option);
	return text ? parse_integer(text, option, 1, most, value) : NULL;
}

struct tcgd_error *parse_word(const char *text, const char *what, const char *const *words, int *place)
{
	AUTO_LINE list = { 0 };
	for (int i = 0; text && words[i]; i++) {
		if (strcmp(text, words[i]) == 0) {
			*place = i;
			return NULL;
		}
		line_add(&list, "%s%s", !i ? "" : words[i + 1] ? ", " : " or ", words[i]);
	}
	return text ? tcgd_error_new("%s takes %s, not '%s'", what, line_text(&list), text) : NULL;
}

struct tcgd_error *parse_amount(const char *text, const char *what, double *value)
{
	char *end;
	*value = strtod(text, &end);
	if (end == text || *end || !isfinite(*value) || *value < 0)
		return tcgd_error_new("%s must be a number that is not negative, not '%s'", what, text);
	return NULL;
}

double read_size(const char *text, char **end)
{
	static const char units[] = "KMGT";
	double size = strtod(text, end);
	const char *unit = *end != text && **end ? strchr(units, toupper((unsigned char)**end)) : NULL;
	if (!unit)
		return size;
	*end += strncasecmp(*end + 1, "iB", 2) == 0 ? 3 : strncasecmp(*end + 1, "B", 1) == 0 ? 2 : 1;
	return ldexp(size, 10 * (int)(unit - units + 1));
}

struct tcgd_error *parse_path(const char *text, char *path)
{
	char folder[PATH_MAX] = "";
	const char *home = getenv("HOME");
	if (!*text)
		return tcgd_error_new("the path is empty");
	if (strncmp(text, "~/", 2) == 0 && home && *home == '/') {
		tcgd_text_copy(folder, sizeof(folder), home);
		text += 2;
	} else if (*text != '/' && !getcwd(folder, sizeof(folder))) {
		return tcgd_error_os("cannot find the current folder");
	}
	int length = snprintf(path, PATH_MAX, "%s%s%s", folder, *text == '/' || !folder[1] ? "" : "/", text);
	if (length >= PATH_MAX - NAME_MAX)
		return tcgd_error_new("the path is too long");
	while (length > 1 && path[length - 1] == '/')
		path[--length] = '\0';
	return NULL;
}

static const char *skip_spaces(const char *text)
{
	return text + strspn(text, " \t");
}

/** Read a number if there is one. */
static bool take_number(const char **at, int64_t *value)
{
	char *end;
	int64_t number = strtoll(*at, &end, 10), limit = INT64_MAX / 4;
	if (end == *at)
		return false;
	*value = number > limit ? limit : number < -limit ? -limit : number;
	*at = skip_spaces(end);
	return true;
}

static bool take_mark(const char **at, const char *mark)
{
	*at = skip_spaces(*at);
	if (strncmp(*at, mark, strlen(mark)) != 0)
		return false;
	*at = skip_spaces(*at + strlen(mark));
	return true;
}

static bool take_term(const char **at, struct tcgd_term *term)
{
	*term = (struct tcgd_term){ .step = 1 };
	if (take_mark(at, "...")) {
		term->flags = TCGD_TERM_ELLIPSIS;
		return true;
	}
	bool has_start = take_number(at, &term->start);
	if (!take_mark(at, ":")) {
		term->flags = TCGD_TERM_INDEX;
		return has_start;
	}
	term->flags = (has_start ? TCGD_TERM_START : 0) | (take_number(at, &term->stop) ? TCGD_TERM_STOP : 0);
	if (take_mark(at, ":"))
		take_number(at, &term->step);
	return term->step != 0;
}

static struct tcgd_error *parse_slice(const char *text, struct tcgd_slice *slice)
{
	const char *at = text + 1;
	int ellipses = 0;
	bool sound = true;
	do {
		if (slice->count == TCGD_SLICE_MAX_TERMS)
			return tcgd_error_new("a slice has at most %d terms", TCGD_SLICE_MAX_TERMS);
		struct tcgd_term *term = &slice->terms[slice->count++];
		sound = take_term(&at, term) && (ellipses += term->flags == TCGD_TERM_ELLIPSIS) < 2;
	} while (sound && take_mark(&at, ","));
	if (sound && take_mark(&at, "]") && !*at)
		return NULL;
	return tcgd_error_new("'%s' is not a slice, such as [0, 2:8, ..., -1]", text);
}

/** Brackets are a slice at the end of a role, or with no pattern before them. Elsewhere they belong to the glob. */
static const char *find_slice(const char *text, bool needs_role)
{
	const char *open = strrchr(text, '['), *close = open ? strchr(open, ']') : NULL;
	if (!open || (close && close[1]))
		return NULL;
	if (open == text)
		return open;
	bool after_role =
		(!needs_role || memchr(text, ':', (size_t)(open - text))) && open[-1] != '.' && open[-1] != ':';
	return after_role ? open : NULL;
}

static struct tcgd_error *check_role(const char *pattern)
{
	char role[TCGD_PATTERN_SIZE] = "";
	struct tcgd_near near = { .word = role };
	for (const char *colon = strchr(pattern, ':'); colon; colon = strchr(colon + 1, ':')) {
		snprintf(role, sizeof(role), "%.*s", (int)strcspn(colon + 1, "."), colon + 1);
		for (int i = 0; i < TCGD_ROLE_COUNT; i++)
			if (fnmatch(role, tcgd_role_names[i], 0) == 0)
				return NULL;
	}
	if (!strchr(pattern, ':') || strchr(role, '*'))
		return NULL;
	for (int i = 0; i < TCGD_ROLE_COUNT; i++)
		tcgd_near_offer(&near, tcgd_role_names[i]);
	return tcgd_error_new(
		"'%s' in %s is not a role%s", role, pattern,
		near.count ? tcgd_near_hint(&near)
			   : ": in, out, grad_in, grad_out, param, grad, buffer, state, attr, op or grad_op");
}

static struct tcgd_error *split_slice(const char *text, const char *brackets, char *pattern, struct tcgd_slice *slice)
{
	size_t length = brackets ? (size_t)(brackets - text) : strlen(text);
	if (length >= TCGD_PATTERN_SIZE)
		return tcgd_error_new("the pattern is longer than %d bytes", TCGD_PATTERN_SIZE - 1);
	memset(pattern, 0, TCGD_PATTERN_SIZE);
	snprintf(pattern, TCGD_PATTERN_SIZE, "%.*s", (int)length, text);
	if (slice)
		*slice = (struct tcgd_slice){ 0 };
	struct tcgd_error *error = check_role(pattern);
	if (error || !brackets)
		return error;
	return slice ? parse_slice(brackets, slice)
		     : tcgd_error_new("this command takes no slice, such as %s", brackets);
}

struct tcgd_error *parse_pattern(const char *text, char *pattern, struct tcgd_slice *slice)
{
	return split_slice(text, find_slice(text, true), pattern, slice);
}

struct tcgd_error *parse_stored_name(const char *text, char *pattern, struct tcgd_slice *slice)
{
	return split_slice(text, find_slice(text, false), pattern, slice);
}

struct tcgd_error *parse_steps(const char *text, int64_t *first_step, int64_t *end_step)
{
	TCGD_AUTO_FREE char *first = strdup(text);
	char *end = strchr(first, ':');
	if (!end)
		return tcgd_error_new("--steps takes A:B, A: or :B, not '%s'", text);
	*end++ = '\0';
	struct tcgd_error *error = *first ? parse_integer(first, "the first step", 0, MAX_STEP, first_step) : NULL;
	if (!error && *end)
		error = parse_integer(end, "the end of --steps, which is left out,", *first_step + 1, MAX_STEP + 1,
				      end_step);
	return error;
}

struct tcgd_error *parse_tolerances(const struct call *call, double *rel_l2, double *rtol, double *atol)
{
	const char *const names[] = { "--rel-l2", "--rtol", "--atol" };
	double *const values[] = { rel_l2, rtol, atol };
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < TCGD_LENGTH(names); i++) {
		const char *text = call_option(call, names[i]);
		*values[i] = -1;
		error = text ? parse_amount(text, names[i], values[i]) : NULL;
	}
	if (!error && call_option(call, "--rounding") &&
	    (*rel_l2 >= 0 || *rtol >= 0 || *atol >= 0 || call_option(call, "--noise")))
		return tcgd_error_new(
			"--rounding finds its own tolerances, so it takes no --rel-l2, --rtol, --atol or --noise");
	return error;
}

bool is_same_file(const char *a, const char *b)
{
	struct stat first, second;
	if (!*a || !*b || strcmp(a, b) == 0)
		return *a && *b;
	return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

const char *typed_path(const char *text, char *buffer)
{
	if (!text || *text != '~')
		return text;
	struct tcgd_error *error = parse_path(text, buffer);
	const char *path = error ? text : buffer;
	tcgd_error_free(error);
	return path;
}
