/* Patterns, near names, text, errors and the other small things of runtime/base. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>

#include "runtime/base/io.h"
#include "runtime/base/text.h"
#include "tests/unit/support.h"

static const struct {
	const char *pattern, *name;
	bool matches;
} patterns[] = {
	{ "", "fc:out", true },
	{ "*", ":out", true },
	{ "fc:out", "fc:out", true },
	{ "fc:out", "fc:in", false },
	{ "fc:out", "blocks.0.fc:out", false },
	{ ":out", ":out", true },
	{ ":out", "fc:out", false },
	/* Without a colon it means every role of exactly that path. */
	{ "fc", "fc:grad_in", true },
	{ "fc", "fc2:out", false },
	{ "fc", "fc.weight:param", false },
	{ "*out", "fc:out", false },
	{ "fc*", "fc.weight:state.exp_avg", true },
	/* A role covers what is nested in it, but not a longer role. */
	{ "cell:out", "cell:out.1.halt", true },
	{ "cell:out.1", "cell:out.10", false },
	{ "*:state", "fc.weight:state.exp_avg", true },
	{ "*:state.exp_avg", "fc.weight:state.exp_avg_sq", false },
	{ "*:grad", "fc:grad_out", false },
	{ "*:grad*", "fc:grad_out", true },
	{ "*:in", "fc:grad_in", false },
	{ "blocks.*.mlp:out", "blocks.10.inner.mlp:out", true },
	{ "blocks.?.mlp", "blocks.10.mlp:out", false },
	{ "blocks.[01].fc", "blocks.1.fc:out", true },
	{ "blocks.[01].fc", "blocks.2.fc:out", false },
	{ "heads[a]", "heads[a]:out", true },
	{ "heads[a]:out", "heads[a]:out.0", true },
	{ "Critic#2.fc", "Critic#2.fc:in", true },
};

START_TEST(patterns_select_probes)
{
	ck_assert_msg(tcgd_pattern_matches(patterns[_i].pattern, patterns[_i].name) == patterns[_i].matches,
		      "'%s' against '%s'", patterns[_i].pattern, patterns[_i].name);
}
END_TEST

START_TEST(the_longest_pattern_is_used_whole)
{
	char pattern[TCGD_PATTERN_SIZE] = "?";
	memset(pattern + 1, 'a', sizeof(pattern) - 2);
	TCGD_AUTO_FREE char *same = tcgd_text_format("b%s:out", pattern + 1);
	TCGD_AUTO_FREE char *longer = tcgd_text_format("b%sa:out", pattern + 1);
	ck_assert(tcgd_pattern_matches(pattern, same));
	ck_assert(!tcgd_pattern_matches(pattern, longer));
}
END_TEST

START_TEST(specific_patterns_name_a_role_or_the_end_of_a_path)
{
	static const char *const specific[] = { "mask", "*.mask", "mask:*", "*:buffer", "blocks.*:buffer" };
	static const char *const broad[] = { "", "*", "*:*", "blocks.*", "blocks.*:*" };
	for (int i = 0; i < LENGTH(specific); i++)
		ck_assert_msg(tcgd_pattern_is_specific(specific[i]), "'%s'", specific[i]);
	for (int i = 0; i < LENGTH(broad); i++)
		ck_assert_msg(!tcgd_pattern_is_specific(broad[i]), "'%s'", broad[i]);
}
END_TEST

static const struct {
	const char *why, *word, *names[6], *hint;
} near_names[] = {
	{ "nothing is offered", "head", { NULL }, "" },
	{ "nothing is near", "optimizer", { "head", "embed" }, "" },
	{ "a letter is missing", "hed", { "embed", "head" }, "; did you mean head?" },
	{ "a swap is one edit", "haed", { "hxyd", "head" }, "; did you mean head?" },
	{ "only the nearest are kept", "blocks", { "blo", "block", "bloc" }, "; did you mean block?" },
	{ "two tie", "fc", { "fc1", "fc2" }, "; did you mean fc1 or fc2?" },
	{ "at most three", "fc", { "fc1", "fc2", "fc3", "fc4" }, "; did you mean fc1, fc2 or fc3?" },
	{ "a path is named once", "hed", { "head:in", "head:out" }, "; did you mean head:in?" },
	{ "a role counts if given", "hed:out", { "head:in", "head:out" }, "; did you mean head:out?" },
	{ "the start is left out", "mlp:out", { "blocks.0.mlp:out", "head:out" }, "; did you mean blocks.0.mlp:out?" },
	{ "a star is free", "blokcs.*:out", { "blocks.0.attention:out" }, "; did you mean blocks.0.attention:out?" },
};

START_TEST(near_names_are_suggested)
{
	struct tcgd_near near = { .word = near_names[_i].word };
	for (const char *const *name = near_names[_i].names; *name; name++)
		tcgd_near_offer(&near, *name);
	const char *hint = tcgd_near_hint(&near);
	ck_assert_msg(strcmp(hint, near_names[_i].hint) == 0, "%s: '%s'", near_names[_i].why, hint);
}
END_TEST

START_TEST(long_names_fit_the_hint)
{
	char names[TCGD_NEAR_COUNT][2000] = { "" };
	struct tcgd_near near = { .word = "a*" };
	for (int i = 0; i < TCGD_NEAR_COUNT; i++) {
		memset(names[i], 'a' + i, sizeof(names[i]) - 1);
		names[i][0] = 'a';
		tcgd_near_offer(&near, names[i]);
	}
	const char *hint = tcgd_near_hint(&near);
	ck_assert_ptr_nonnull(strstr(hint, " or accc"));
	ck_assert_str_eq(hint + strlen(hint) - 2, "c?");
}
END_TEST

/* A null result means that the text is unchanged. */
static const struct {
	const char *why, *text, *as_utf8, *for_terminal;
} texts[] = {
	{ "empty", "", NULL, NULL },
	{ "each length of sequence", "a \xc3\xa9 \xe2\x82\xac \xf4\x8f\xbf\xbf", NULL, NULL },
	{ "escape, newline and delete", "\x1b[2J\n\x7f", NULL, "\\x1b[2J\\x0a\\x7f" },
	{ "a C1 control", "\xc2\x9b", NULL, "\\xc2\\x9b" },
	{ "a mark of direction, and a new line", "\xd8\x9c\xe2\x80\xa8", NULL, "\\xd8\\x9c\\xe2\\x80\\xa8" },
	{ "an override of direction", "\xe2\x80\xae\xe2\x80\xac", NULL, "\\xe2\\x80\\xae\\xe2\\x80\\xac" },
	{ "stray bytes", "\x80z\xff", "\\x80z\\xff", "\\x80z\\xff" },
	{ "cut short", "z\xe2\x82", "z\\xe2\\x82", "z\\xe2\\x82" },
	{ "overlong", "\xc0\xaf\xe0\x9f\xbf", "\\xc0\\xaf\\xe0\\x9f\\xbf", "\\xc0\\xaf\\xe0\\x9f\\xbf" },
	{ "a surrogate", "\xed\xa0\x80", "\\xed\\xa0\\x80", "\\xed\\xa0\\x80" },
	{ "beyond Unicode", "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80", "\\xf4\\x90\\x80\\x80" },
};

START_TEST(text_is_cleaned)
{
	const char *wanted[] = { texts[_i].as_utf8, texts[_i].for_terminal };
	for (int controls = 0; controls < 2; controls++) {
		TCGD_AUTO_FREE char *clean = tcgd_text_clean(texts[_i].text, controls);
		ck_assert_msg(strcmp(clean, wanted[controls] ? wanted[controls] : texts[_i].text) == 0, "%s: '%s'",
			      texts[_i].why, clean);
	}
}
END_TEST

START_TEST(cleaning_changes_exactly_what_jansson_refuses)
{
	uint64_t state = 0;
	for (int i = 0; i < 20000; i++) {
		char text[5] = { (char)(0xc0 | draw(&state)) };
		for (uint64_t at = 1, length = 1 + draw(&state) % 4; at < length; at++)
			text[at] = (char)(0x70 + draw(&state) % 0x60);
		TCGD_AUTO_FREE char *clean = tcgd_text_clean(text, false);
		json_auto_t *before = json_string(text);
		json_auto_t *after = json_string(clean);
		EXPECT(after && (strcmp(clean, text) == 0) == (before != NULL), "'%s'", clean);
	}
}
END_TEST

START_TEST(copies_are_cut_to_fit)
{
	char out[4];
	ck_assert(tcgd_text_copy(out, sizeof(out), "abc"));
	ck_assert(!tcgd_text_copy(out, sizeof(out), "wxyz"));
	ck_assert_str_eq(out, "wxy");
}
END_TEST

START_TEST(errors_gain_context)
{
	errno = ENOENT;
	struct tcgd_error *error = tcgd_error_wrap(tcgd_error_os("cannot open %s", "100%s"), "rank %d", 3);
	ck_assert_str_eq(tcgd_error_message(error), "rank 3: cannot open 100%s: No such file or directory");
	tcgd_error_free(error);
	ASSERT_ERROR(tcgd_error_wrap(tcgd_error_memory(), "reading"), "reading: out of memory");
	ASSERT_ERROR(tcgd_error_memory(), "out of memory");
}
END_TEST

START_TEST(arrays_grow_by_zeroed_items)
{
	TCGD_AUTO_FREE size_t *items = NULL;
	for (size_t i = 0; i < 100; i++) {
		size_t *item = tcgd_array_extend(&items, i, sizeof(*item));
		EXPECT(item == items + i && *item == 0, "item %zu", i);
		*item = i + 1;
	}
	for (size_t i = 0; i < 100; i++)
		EXPECT(items[i] == i + 1, "item %zu", i);
}
END_TEST

static const size_t file_sizes[] = { 1, 4095, 4096, 8193 };

START_TEST(reading_text_respects_its_limit)
{
	static char contents[10000];
	size_t size = file_sizes[_i], got = 0;
	memset(contents, 'x', size);
	file_write("file", contents, size);
	TCGD_AUTO_CLOSE int fd = open("file", O_RDONLY);
	TCGD_AUTO_FREE char *text = NULL;
	ck_assert(!tcgd_read_text(fd, size - 1, &text, &got) && errno == EFBIG);
	ck_assert(lseek(fd, 0, SEEK_SET) == 0 && tcgd_read_text(fd, size, &text, &got));
	ck_assert(got == size && strlen(text) == size && bytes_equal(text, contents, size));
}
END_TEST

START_TEST(json_holds_nonfinite_numbers)
{
	json_auto_t *json = json_pack("{so so so so}", "a", tcgd_json_real(NAN), "b", tcgd_json_real(INFINITY), "c",
				      tcgd_json_real(-INFINITY), "d", tcgd_json_real(0.5));
	ASSERT_JSON(json, "{'a': 'nan', 'b': 'inf', 'c': '-inf', 'd': 0.5}");
	ck_assert(isnan(tcgd_json_get_real(json, "a")));
	ck_assert(tcgd_json_get_real(json, "b") == INFINITY);
	ck_assert(tcgd_json_get_real(json, "c") == -INFINITY);
	ck_assert(tcgd_json_get_real(json, "d") == 0.5);
}
END_TEST

static const char *const unfit_objects[] = { "{}", "[1]", "{'key': null}", "{'key': [1]}" };

START_TEST(json_getters_have_defaults)
{
	json_auto_t *json = parse_json(unfit_objects[_i]);
	ck_assert_str_eq(tcgd_json_get_text(json, "key"), "");
	ck_assert_int_eq(tcgd_json_get_int(json, "key"), -1);
	ck_assert(isnan(tcgd_json_get_real(json, "key")));
	ck_assert(!tcgd_json_get_bool(json, "key") && !tcgd_json_is(json, "key", ""));
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("base");
	tcase_add_loop_test(tests, patterns_select_probes, 0, LENGTH(patterns));
	tcase_add_test(tests, the_longest_pattern_is_used_whole);
	tcase_add_test(tests, specific_patterns_name_a_role_or_the_end_of_a_path);
	tcase_add_loop_test(tests, near_names_are_suggested, 0, LENGTH(near_names));
	tcase_add_test(tests, long_names_fit_the_hint);
	tcase_add_loop_test(tests, text_is_cleaned, 0, LENGTH(texts));
	tcase_add_test(tests, cleaning_changes_exactly_what_jansson_refuses);
	tcase_add_test(tests, copies_are_cut_to_fit);
	tcase_add_test(tests, errors_gain_context);
	tcase_add_test(tests, arrays_grow_by_zeroed_items);
	tcase_add_loop_test(tests, reading_text_respects_its_limit, 0, LENGTH(file_sizes));
	tcase_add_test(tests, json_holds_nonfinite_numbers);
	tcase_add_loop_test(tests, json_getters_have_defaults, 0, LENGTH(unfit_objects));
	return run_suite("base", tests);
}
