/* Patterns with slices, and what a slice selects. Expected values follow Python and NumPy. */
#include <stdio.h>
#include <string.h>

#include "repl/commands/command.h"
#include "tests/unit/support.h"

static struct tcgd_slice slice_of(const char *text)
{
	char pattern[TCGD_PATTERN_SIZE];
	struct tcgd_slice slice;
	ASSERT_OK(parse_pattern(text, pattern, &slice));
	return slice;
}

/** What a slice selects from arange(...).reshape(sizes), as "(SHAPE) ELEMENTS", or "error". */
static void describe(const char *text, const int64_t *sizes, int ndim, struct line *line)
{
	struct tcgd_slice slice = slice_of(text);
	struct tcgd_window window;
	if (!tcgd_slice_resolve(&slice, sizes, ndim, &window)) {
		line_add(line, "error");
		return;
	}
	int32_t values[24];
	for (int i = 0; i < LENGTH(values); i++)
		values[i] = i;
	struct tcgd_view view = { .data = values, .dtype = TCGD_INT32, .ndim = ndim };
	memcpy(view.sizes, sizes, (size_t)ndim * sizeof(*sizes));
	tcgd_view_make_contiguous(&view);
	tcgd_window_apply(&window, sizeof(*values), &view);

	line_add(line, "(");
	for (int i = 0; i < window.ndim; i++)
		if (!window.ranges[i].dropped)
			line_add(line, "%s%d", line->length > 1 ? "," : "", (int)view.sizes[i]);
	line_add(line, ")");
	for (int64_t i = 0; i < tcgd_view_numel(&view); i++) {
		int64_t value = tcgd_view_get(&view, i).integer;
		EXPECT(tcgd_window_locate(&window, sizes, i) == value, "%s: element %d is misplaced", text, (int)i);
		line_add(line, " %d", (int)value);
	}
}

static const struct {
	const char *text;
	int ndim;
	int64_t sizes[3];
	const char *selected;
} selections[] = {
	{ "fc:out", 1, { 3 }, "(3) 0 1 2" },
	{ "[-5]", 1, { 5 }, "() 0" },
	{ "[-6]", 1, { 5 }, "error" },
	{ "[5]", 1, { 5 }, "error" },
	{ "[0]", 1, { 0 }, "error" },
	{ "[99999999999999999999]", 1, { 5 }, "error" },
	{ "[-99999999999999999999:99999999999999999999]", 1, { 3 }, "(3) 0 1 2" },
	{ "[::-99999999999999999999]", 2, { 3, 4 }, "(1,4) 8 9 10 11" },
	{ "[ 1 : 4 : 2 ]", 1, { 5 }, "(2) 1 3" },
	{ "[3:0:-2]", 1, { 5 }, "(2) 3 1" },
	{ "[...]", 0, { 0 }, "() 0" },
	{ "[:]", 0, { 0 }, "error" },
	{ "[1]", 3, { 2, 3, 2 }, "(3,2) 6 7 8 9 10 11" },
	{ "[1, 2, 3]", 3, { 2, 3, 4 }, "() 23" },
	{ "[..., -1]", 3, { 2, 3, 4 }, "(2,3) 3 7 11 15 19 23" },
	{ "[1, ..., ::-2]", 3, { 2, 3, 4 }, "(3,2) 15 13 19 17 23 21" },
	{ "[::-1, 1:, 0]", 3, { 2, 3, 4 }, "(2,2) 16 20 4 8" },
	{ "[:, 2:1]", 3, { 2, 3, 4 }, "(2,0,4)" },
	{ "[1, ..., 2]", 2, { 2, 3 }, "() 5" },
	{ "[1, 2, ...]", 2, { 2, 3 }, "() 5" },
	{ "[0, 0, 0]", 2, { 2, 3 }, "error" },
	{ "[0, ..., 0, 0]", 2, { 2, 3 }, "error" },
};

START_TEST(slices_select_as_in_numpy)
{
	AUTO_LINE got = { 0 };
	describe(selections[_i].text, selections[_i].sizes, selections[_i].ndim, &got);
	ck_assert_str_eq(line_text(&got), selections[_i].selected);
}
END_TEST

enum {
	REACH = 6,
	OMITTED = REACH + 1
};

/** A bound as Python's language reference defines it for sequences. */
static int python_bound(int bound, int size, int step, bool is_start)
{
	int lowest = step < 0 ? -1 : 0, highest = lowest + size;
	if (bound == OMITTED)
		return is_start == (step > 0) ? lowest : highest;
	if (bound < 0)
		bound += size;
	return bound < lowest ? lowest : bound > highest ? highest : bound;
}

static void check_range(int size, int start, int stop, int step)
{
	AUTO_LINE text = { 0 };
	const int fields[] = { start, stop, step };
	for (int i = 0; i < LENGTH(fields); i++) {
		line_add(&text, i ? ":" : "[");
		if (fields[i] != OMITTED)
			line_add(&text, "%d", fields[i]);
	}
	line_add(&text, "]");

	char elements[32] = "", want[64];
	int count = 0, by = step == OMITTED ? 1 : step, end = python_bound(stop, size, by, false);
	for (int i = python_bound(start, size, by, true); by > 0 ? i < end : i > end; i += by, count++)
		sprintf(elements + strlen(elements), " %d", i);
	snprintf(want, sizeof(want), "(%d)%s", count, elements);

	AUTO_LINE got = { 0 };
	describe(line_text(&text), (const int64_t[]){ size }, 1, &got);
	EXPECT(strcmp(line_text(&got), want) == 0, "%s is %s, not %s", line_text(&text), line_text(&got), want);
}

START_TEST(every_small_range_follows_python)
{
	for (int start = -REACH; start <= OMITTED; start++)
		for (int stop = -REACH; stop <= OMITTED; stop++)
			for (int step = -REACH; step <= OMITTED; step += step == -1 ? 2 : 1)
				check_range(_i, start, stop, step);
}
END_TEST

static const struct {
	const char *text, *pattern;
	int terms;
} splits[] = {
	{ "", "", 0 },
	{ "[0]", "", 1 },
	{ "fc:out[0, 1:]", "fc:out", 2 },
	{ "cell:out.1[0]", "cell:out.1", 1 },
	{ "*:grad*[0,0,0,0,0,0,0,0]", "*:grad*", 8 },
	{ "blocks.[01]", "blocks.[01]", 0 },
	{ "blocks.[01].fc:out", "blocks.[01].fc:out", 0 },
	{ "blocks.[01].fc:out[2]", "blocks.[01].fc:out", 1 },
	{ "cell:out.[01]", "cell:out.[01]", 0 },
	{ "fc.weight:state.exp_avg", "fc.weight:state.exp_avg", 0 },
};

START_TEST(brackets_are_a_slice_only_after_a_role)
{
	char pattern[TCGD_PATTERN_SIZE];
	struct tcgd_slice slice;
	ASSERT_OK(parse_pattern(splits[_i].text, pattern, &slice));
	ck_assert_str_eq(pattern, splits[_i].pattern);
	ck_assert_int_eq(slice.count, splits[_i].terms);
}
END_TEST

static const struct {
	const char *text, *message;
} mistakes[] = {
	{ "fc:out[]", "'[]' is not a slice" },
	{ "fc:out[0", "'[0' is not a slice" },
	{ "fc:out[::0]", "is not a slice" },
	{ "fc:out[1:2:3:4]", "is not a slice" },
	{ "fc:out[1 2]", "is not a slice" },
	{ "fc:out[1.5]", "is not a slice" },
	{ "fc:out[..., ...]", "is not a slice" },
	{ "fc:out[0,0,0,0,0,0,0,0,0]", "at most 8 terms" },
	{ "fc:otu", "'otu' in fc:otu is not a role; did you mean out?" },
	{ "fc:activations", "is not a role: in, out," },
	{ "fc:", "is not a role" },
};

START_TEST(mistakes_are_explained)
{
	char pattern[TCGD_PATTERN_SIZE];
	struct tcgd_slice slice;
	ASSERT_ERROR(parse_pattern(mistakes[_i].text, pattern, &slice), mistakes[_i].message);
}
END_TEST

START_TEST(a_slice_is_refused_where_none_is_taken)
{
	char pattern[TCGD_PATTERN_SIZE];
	ASSERT_ERROR(parse_pattern("fc:out[0]", pattern, NULL), "takes no slice");
}
END_TEST

START_TEST(a_pattern_must_fit_its_buffer)
{
	char text[TCGD_PATTERN_SIZE + 1] = "", pattern[TCGD_PATTERN_SIZE];
	memset(text, 'a', TCGD_PATTERN_SIZE);
	ASSERT_ERROR(parse_pattern(text, pattern, NULL), "longer than 511 bytes");
	ASSERT_OK(parse_pattern(text + 1, pattern, NULL));
	ck_assert_str_eq(pattern, text + 1);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("slice");
	tcase_add_loop_test(tests, slices_select_as_in_numpy, 0, LENGTH(selections));
	tcase_add_loop_test(tests, every_small_range_follows_python, 0, REACH - 1);
	tcase_add_loop_test(tests, brackets_are_a_slice_only_after_a_role, 0, LENGTH(splits));
	tcase_add_loop_test(tests, mistakes_are_explained, 0, LENGTH(mistakes));
	tcase_add_test(tests, a_slice_is_refused_where_none_is_taken);
	tcase_add_test(tests, a_pattern_must_fit_its_buffer);
	return run_suite("commands", tests);
}
