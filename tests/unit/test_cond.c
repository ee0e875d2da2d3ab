/* Conditions, from their text to their truth. */
#include <math.h>
#include <string.h>

#include "repl/commands/command.h"
#include "tests/unit/support.h"

/* Every field has a value of its own. */
static const struct tcgd_summary full = { .parts = TCGD_PART_ALL,
					  .numel = 100,
					  .nan = 1,
					  .pos_inf = 2,
					  .neg_inf = 3,
					  .zeros = 4,
					  .min = -9,
					  .max = 8,
					  .absmax = 9,
					  .mean = 0.5,
					  .std = 1.5,
					  .l2 = 30 };
static const struct tcgd_summary other = { .parts = TCGD_PART_ALL, .numel = 50, .l2 = 2 };
static const struct tcgd_summary counts_only = { .parts = TCGD_PART_NONFINITE, .numel = 100, .nan = 1 };
static const struct tcgd_summary empty = { .parts = TCGD_PART_ALL, .absmax = NAN, .mean = NAN };
static const struct tcgd_summary all_nan = { .parts = TCGD_PART_ALL, .numel = 2, .nan = 2, .absmax = NAN };

static const struct {
	const char *text;
	enum tcgd_truth truth;
	const struct tcgd_summary *now, *prev, *ref;
} conditions[] = {
	{ "nan == 1 && inf == 5 && zeros == 4 && numel == 100", TCGD_TRUE, &full, NULL, NULL },
	{ "min == -9 && max == 8 && absmax == 9 && mean == .5 && std == 1.5 && l2 == 3e1", TCGD_TRUE, &full, NULL,
	  NULL },
	{ "step == 7 && call == 6 && replay == 11 && rank == 3", TCGD_TRUE, &full, NULL, NULL },
	{ "l2 > 10 * prev.l2 && prev.step == 6 && ref.l2 == 30", TCGD_TRUE, &full, &other, &full },
	{ "ref.numel == 50 && ref.step == 12 && prev.numel == 100", TCGD_TRUE, &full, &full, &other },
	{ "zeros/numel>0.04", TCGD_FALSE, &full, NULL, NULL },
	/* What is absent is unknown, unless the rest settles the answer. */
	{ "l2 > prev.l2", TCGD_UNKNOWN, &full, NULL, &full },
	{ "!(l2 > ref.l2)", TCGD_UNKNOWN, &full, &full, NULL },
	{ "0 * abs(-prev.step) == 0", TCGD_UNKNOWN, &full, NULL, NULL },
	{ "prev.l2 > 0 && 1", TCGD_UNKNOWN, &full, NULL, NULL },
	{ "0 || prev.l2 > 0", TCGD_UNKNOWN, &full, NULL, NULL },
	{ "prev.l2 || ref.l2", TCGD_UNKNOWN, &full, NULL, NULL },
	{ "prev.l2 == 0 && 0", TCGD_FALSE, &full, NULL, NULL },
	{ "0 && prev.l2 == 0", TCGD_FALSE, &full, NULL, NULL },
	{ "prev.l2 > 0 || 2", TCGD_TRUE, &full, NULL, NULL },
	{ "2 || prev.l2 > 0", TCGD_TRUE, &full, NULL, NULL },
	{ "step % 0 == 0", TCGD_UNKNOWN, &full, NULL, NULL },
	{ "step % 0.5 == 0", TCGD_UNKNOWN, &full, NULL, NULL },
	{ "1e19 % -1 == 0", TCGD_UNKNOWN, &full, NULL, NULL },
	{ "absmax % 2 == 0", TCGD_UNKNOWN, &all_nan, NULL, NULL },
	{ "nan == 1 && numel == 100", TCGD_TRUE, &counts_only, NULL, NULL },
	{ "zeros == 0", TCGD_UNKNOWN, &counts_only, NULL, NULL },
	{ "absmax < 1", TCGD_UNKNOWN, &empty, NULL, NULL },
	{ "l2 == 0 && zeros == 0 && numel == 0", TCGD_TRUE, &empty, NULL, NULL },
	{ "absmax < 1 || absmax >= 1", TCGD_FALSE, &all_nan, NULL, NULL },
};

static struct tcgd_cond compile(const char *text)
{
	struct tcgd_cond cond;
	ASSERT_OK(cond_compile(text, 1, &cond));
	ck_assert_msg(cond.count && tcgd_cond_is_valid(&cond), "%s", text);
	return cond;
}

START_TEST(fields_decide_conditions)
{
	const struct tcgd_facts facts[TCGD_SOURCE_COUNT] = {
		[TCGD_SOURCE_NOW] = { .summary = conditions[_i].now, .step = 7, .call = 6, .replay = 11, .rank = 3 },
		[TCGD_SOURCE_PREV] = { .summary = conditions[_i].prev, .step = 6 },
		[TCGD_SOURCE_REF] = { .summary = conditions[_i].ref, .step = 12 },
	};
	struct tcgd_cond cond = compile(conditions[_i].text);
	ck_assert_msg(tcgd_cond_evaluate(&cond, facts) == conditions[_i].truth, "%s", conditions[_i].text);
}
END_TEST

/* Where there are two operators, the other grouping gives the other answer. */
static const struct {
	const char *text;
	bool holds;
} constants[] = {
	{ "2 + 3 * 4 == 14", true },
	{ "(2 + 3) * 4 == 20", true },
	{ "10 - 4 - 3 == 3", true },
	{ "24 / 4 / 2 == 3", true },
	{ "2 * 7 % 4 == 2", true },
	{ "1 + 7 % 4 == 4", true },
	{ "-2 + 3 == 1", true },
	{ "2 - -3 == 5", true },
	{ "abs(2 - 5) - 4 == -1", true },
	{ "1 || 0 && 0", true },
	{ "0 and 0 or 1", true },
	{ "0 && 0 == 0", false },
	{ "!1 == 2", false },
	{ "not 1 == 2", true },
	{ "not 0 and 0", false },
	{ "7 / 2 == 3.5", true },
	{ "-7 % 3 == -1", true },
	{ "7.9 % 2.9 == 1", true },
	{ "1 / 0 > 1e308", true },
	{ "1 <= 1 && 1 >= 1 && 1 < 2 && 2 > 1 && 1 != 2", true },
	{ "1 < 1 || 1 > 1 || 2 <= 1 || 1 >= 2 || 1 != 1 || 1 == 2", false },
	{ "(2 && 3) + (0 || 5) + !!7 == 3", true },
	{ " \t0.25 ", true },
};

static bool holds(const char *text)
{
	const struct tcgd_facts none[TCGD_SOURCE_COUNT] = { { 0 } };
	struct tcgd_cond cond = compile(text);
	enum tcgd_truth truth = tcgd_cond_evaluate(&cond, none);
	ck_assert_msg(truth != TCGD_UNKNOWN, "%s", text);
	return truth == TCGD_TRUE;
}

START_TEST(operators_bind_as_in_c)
{
	ck_assert_msg(holds(constants[_i].text) == constants[_i].holds, "%s", constants[_i].text);
}
END_TEST

/* Each text starts at column 11 of its line. */
static const struct {
	const char *text, *message;
} mistakes[] = {
	{ "", "expected a field or a number at column 11, where the condition ends" },
	{ "l2 > ", "expected a field or a number at column 16, where the condition ends" },
	{ "l2 > * 2", "expected a field or a number at column 16, not '*'" },
	{ "absmx > 1", "unknown field 'absmx' at column 11; did you mean absmax?" },
	{ "1 < prev.maen", "unknown field 'maen' at column 20; did you mean mean?" },
	{ "temperature > 1", "unknown field 'temperature' at column 11; `help watch`" },
	{ "nothing", "unknown field 'nothing' at column 11" },
	{ "step = 3", "expected '==' at column 16" },
	{ "nan & inf", "expected an operator at column 15, not '&'" },
	{ "nan order", "expected an operator at column 15, not 'order'" },
	{ "(nan", "expected ')' at column 15" },
	{ "nan)", "expected an operator at column 14, not ')'" },
	{ "abs min", "expected '(' at column 15" },
	{ "0 < l2 < 1", "comparisons do not chain (column 18)" },
	{ "l2 > 10k", "expected a finite number at column 16, not '10k'" },
	{ "l2 > 1.2.3", "expected a finite number at column 16" },
	{ "l2 > 1e999", "expected a finite number at column 16" },
};

START_TEST(mistakes_name_their_column)
{
	struct tcgd_cond cond;
	ASSERT_ERROR(cond_compile(mistakes[_i].text, 11, &cond), mistakes[_i].message);
}
END_TEST

static char *repeat(const char *before, const char *middle, const char *after, int times)
{
	struct line line = { 0 };
	for (int i = 0; i < times; i++)
		line_add(&line, "%s", before);
	line_add(&line, "%s", middle);
	for (int i = 0; i < times; i++)
		line_add(&line, "%s", after);
	return line.text;
}

static const struct {
	const char *before, *middle, *after;
	int most;
	const char *message;
} limits[] = {
	{ "", "-1", " + 1", 31, "more than 64 terms" },        { "(", "1", ")", 31, "nested more than 32 deep" },
	{ "-", "1", "", 31, "nested more than 32 deep" },      { "not ", "0", "", 31, "nested more than 32 deep" },
	{ "1 + (", "1", ")", 31, "nested more than 32 deep" },
};

START_TEST(limits_are_errors)
{
	struct tcgd_cond cond;
	TCGD_AUTO_FREE char *most = repeat(limits[_i].before, limits[_i].middle, limits[_i].after, limits[_i].most);
	ck_assert(holds(most));
	for (int extra = 1; extra <= 1000; extra *= 1000) {
		TCGD_AUTO_FREE char *text =
			repeat(limits[_i].before, limits[_i].middle, limits[_i].after, limits[_i].most + extra);
		ASSERT_ERROR(cond_compile(text, 1, &cond), limits[_i].message);
	}
}
END_TEST

START_TEST(any_text_is_valid_code_or_an_error_with_a_column)
{
	static const char *const tokens[] = { "1",   "l2", "prev.", "nan", "(", ")", "-", "!",   "not ",
					      "abs", "&&", "<",     "%",   " ", ".", "e", "\xff" };
	uint64_t state = 0;
	int compiled = 0;
	for (int i = 0; i < 10000; i++) {
		char text[64] = "", *end = text;
		for (uint64_t count = draw(&state) % 7; count--;)
			end = stpcpy(end, tokens[draw(&state) % TCGD_LENGTH(tokens)]);
		struct tcgd_cond cond;
		struct tcgd_error *error = cond_compile(text, 1, &cond);
		if (error)
			ASSERT_ERROR(error, "column");
		else
			EXPECT(cond.count && tcgd_cond_is_valid(&cond), "%s", text);
		compiled += !error;
	}
	ck_assert_int_gt(compiled, 100);
}
END_TEST

static const struct {
	const char *text;
	unsigned parts;
	bool uses_prev, uses_ref;
} needs[] = {
	{ "step + call + replay + rank + numel", 0, false, false },
	{ "nan + inf", TCGD_PART_NONFINITE, false, false },
	{ "zeros", TCGD_PART_STATS, false, false },
	{ "prev.l2", TCGD_PART_STATS, true, false },
	{ "ref.l2", 0, false, true },
};

START_TEST(only_the_parts_used_are_needed)
{
	struct tcgd_cond cond = compile(needs[_i].text);
	ck_assert_uint_eq(tcgd_cond_parts(&cond), needs[_i].parts);
	ck_assert(tcgd_cond_uses(&cond, TCGD_SOURCE_PREV) == needs[_i].uses_prev);
	ck_assert(tcgd_cond_uses(&cond, TCGD_SOURCE_REF) == needs[_i].uses_ref);
}
END_TEST

static const struct {
	const char *why;
	struct tcgd_cond cond;
} malformed[] = {
	{ "too long", { .count = TCGD_COND_MAX_OPS + 1 } },
	{ "two results", { .count = 2 } },
	{ "no operand", { .count = 2, .ops = { { .code = TCGD_OP_NOT } } } },
	{ "one operand of two", { .count = 3, .ops = { [1] = { .code = TCGD_OP_ADD } } } },
	{ "no such operator", { .count = 3, .ops = { [2] = { .code = TCGD_OP_COUNT } } } },
	{ "no such source", { .count = 1, .ops = { { .code = TCGD_OP_FIELD, .source = TCGD_SOURCE_COUNT } } } },
	{ "no such field", { .count = 1, .ops = { { .code = TCGD_OP_FIELD, .field = TCGD_FIELD_COUNT } } } },
};

START_TEST(malformed_code_is_invalid)
{
	ck_assert_msg(!tcgd_cond_is_valid(&malformed[_i].cond), "%s", malformed[_i].why);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("cond");
	tcase_add_loop_test(tests, fields_decide_conditions, 0, LENGTH(conditions));
	tcase_add_loop_test(tests, operators_bind_as_in_c, 0, LENGTH(constants));
	tcase_add_loop_test(tests, mistakes_name_their_column, 0, LENGTH(mistakes));
	tcase_add_loop_test(tests, limits_are_errors, 0, LENGTH(limits));
	tcase_add_test(tests, any_text_is_valid_code_or_an_error_with_a_column);
	tcase_add_loop_test(tests, only_the_parts_used_are_needed, 0, LENGTH(needs));
	tcase_add_loop_test(tests, malformed_code_is_invalid, 0, LENGTH(malformed));
	return run_suite("rules", tests);
}
