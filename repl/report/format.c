#include "repl/report/format.h"

#include <limits.h>
#include <string.h>

void add_value(struct line *line, const json_t *value, int digits)
{
	if (json_is_integer(value)) {
		line_add(line, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
	} else if (json_is_real(value)) {
		line_add(line, "%.*g", digits, json_real_value(value));
	} else if (json_is_boolean(value)) {
		line_add(line, json_is_true(value) ? "True" : "False");
	} else if (json_is_string(value)) {
		line_add(line, "%s", json_string_value(value));
	} else if (json_array_size(value) == 2 && !json_is_array(json_array_get(value, 0)) &&
		   !json_is_array(json_array_get(value, 1))) {
		AUTO_LINE imaginary = { 0 };
		add_value(line, json_array_get(value, 0), digits);
		add_value(&imaginary, json_array_get(value, 1), digits);
		line_add(line, "%s%sj", *line_text(&imaginary) == '-' ? "" : "+", line_text(&imaginary));
	} else {
		line_add(line, "-");
	}
}

int digits_to_tell_apart(const json_t *a, const json_t *b)
{
	for (int digits = 6; digits <= 17; digits++) {
		AUTO_LINE first = { 0 };
		AUTO_LINE second = { 0 };
		add_value(&first, a, digits);
		add_value(&second, b, digits);
		if (strcmp(line_text(&first), line_text(&second)) != 0)
			return digits;
	}
	return 6;
}

void add_tensor_type(struct line *line, const json_t *tensor)
{
	line_add(line, "%s[", tcgd_json_get_text(tensor, "dtype"));
	FOR_EACH_ITEM(i, item, json_object_get(tensor, "shape"))
		line_add(line, "%s%" JSON_INTEGER_FORMAT, i ? ", " : "", json_integer_value(item));
	line_add(line, "]");
}

void add_index(struct line *line, const json_t *shape, int64_t index)
{
	line_add(line, "[");
	for (size_t i = 0; i < json_array_size(shape); i++) {
		int64_t rest = index, place = 0;
		for (size_t j = json_array_size(shape); j-- > i;) {
			int64_t size = json_integer_value(json_array_get(shape, j));
			place = size > 0 ? rest % size : 0;
			rest = size > 0 ? rest / size : 0;
		}
		line_add(line, "%s%jd", i ? ", " : "", (intmax_t)place);
	}
	line_add(line, "]");
}

bool add_nonfinite(struct line *line, const json_t *stats)
{
	static const char *const keys[] = { "nan", "pos_inf", "neg_inf" }, *const names[] = { "NaN", "+Inf", "-Inf" };
	int kinds = 0, added = 0;
	for (int i = 0; i < 3; i++)
		kinds += tcgd_json_get_int(stats, keys[i]) > 0;
	for (int i = 0; i < 3; i++) {
		int64_t count = tcgd_json_get_int(stats, keys[i]);
		if (count <= 0)
			continue;
		line_add(line, "%s%jd %s",
			 !added               ? ""
			 : added + 1 == kinds ? " and "
					      : ", ",
			 (intmax_t)count, names[i]);
		added++;
	}
	return kinds;
}

void add_stats(struct line *line, const json_t *stats)
{
	static const char *const keys[] = { "min", "max", "mean", "std", "l2" };
	bool started = add_nonfinite(line, stats);
	if (tcgd_json_is(stats, "min", "nan")) {
		line_add(line, started ? ", nothing finite" : "empty");
		return;
	}
	for (size_t i = 0; i < TCGD_LENGTH(keys) && json_object_get(stats, keys[i]); i++, started = true) {
		line_add(line, "%s%s ", started ? ", " : "", keys[i]);
		add_value(line, json_object_get(stats, keys[i]), 6);
	}
	if (!started)
		line_add(line, json_object_get(stats, "nan") ? "all finite" : "not scanned");
}

struct label count_label(int64_t count, const char *noun)
{
	return label_of("%jd %s%s", (intmax_t)count, noun, count == 1 ? "" : "s");
}

struct label count_at(const json_t *object, const char *key, const char *noun)
{
	return count_label(tcgd_json_get_int(object, key), noun);
}

void add_shell_word(struct line *line, const char *word)
{
	static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
	bool quoted = !*word || word[strspn(word, plain)];
	line_add(line, "%s%s", line->length ? " " : "", quoted ? "'" : "");
	for (; *word; word++)
		line_add(line, *word == '\'' ? "'\\''" : "%c", *word);
	line_add(line, quoted ? "'" : "");
}

const char *short_path(const char *path)
{
	static const char packages[] = "-packages/";
	const char *inside = strstr(path, packages);
	if (inside)
		return inside + strlen(packages);
	char folder[PATH_MAX];
	size_t length = getcwd(folder, sizeof(folder)) ? strlen(folder) : 0;
	return length > 1 && strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : path;
}

void add_rounding(struct line *line, const json_t *distances, const json_t *factor)
{
	if (json_object_get(distances, "allowed_own_rel_l2"))
		line_add(line, "; %.2g from the reference's inputs, where rounding explains %.2g",
			 tcgd_json_get_real(distances, "own_rel_l2"),
			 tcgd_json_get_real(distances, "allowed_own_rel_l2"));
	else if (json_object_get(distances, "rounding_rel_l2"))
		line_add(line, ", where rounding explains %.2g", tcgd_json_get_real(distances, "rounding_rel_l2"));
	if (json_is_number(factor))
		line_add(line, "; it is %.7g times the reference", json_number_value(factor));
}
