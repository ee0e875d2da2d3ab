/* The step tracker's contract with its requesters, and who those are in a training loop. */
#include "runtime/probe/session/steps.h"
#include "runtime/probe/state/runtime.h"
#include "tests/unit/support.h"

static struct tcgd_steps steps;

static void count(const char *name, int times)
{
	while (times--)
		ck_assert(tcgd_steps_count(&steps, name));
}

START_TEST(steps_count_from_zero)
{
	ck_assert(tcgd_steps_register(&steps, "a"));
	ck_assert_int_eq(steps.step, 0);
	count("a", 1);
	ck_assert_int_eq(steps.step, 1);
}
END_TEST

START_TEST(the_step_is_the_maximum_over_requesters)
{
	ck_assert(tcgd_steps_register(&steps, "a") && tcgd_steps_register(&steps, "b"));
	count("a", 3);
	count("b", 3);
	ck_assert_int_eq(steps.step, 3);
	count("b", 2);
	ck_assert_int_eq(steps.step, 5);
}
END_TEST

START_TEST(a_lagging_requester_does_not_lower_the_step)
{
	ck_assert(tcgd_steps_register(&steps, "slow"));
	count("fast", 5);
	count("slow", 1);
	ck_assert_int_eq(steps.step, 5);
}
END_TEST

START_TEST(registering_aligns_a_new_requester)
{
	count("a", 4);
	ck_assert(tcgd_steps_register(&steps, "late"));
	ck_assert_int_eq(steps.step, 4);
	count("late", 1);
	ck_assert_int_eq(steps.step, 5);
}
END_TEST

START_TEST(registering_does_nothing_to_a_known_requester)
{
	ck_assert(tcgd_steps_register(&steps, "slow"));
	count("fast", 4);
	ck_assert(tcgd_steps_register(&steps, "slow"));
	count("slow", 4);
	ck_assert_int_eq(steps.step, 4);
	count("slow", 1);
	ck_assert_int_eq(steps.step, 5);
}
END_TEST

START_TEST(counting_registers_an_unknown_requester)
{
	count("a", 4);
	ck_assert(!tcgd_steps_knows(&steps, "b"));
	count("b", 1);
	ck_assert(tcgd_steps_knows(&steps, "b"));
	ck_assert_int_eq(steps.step, 5);
}
END_TEST

START_TEST(erasing_never_rolls_back)
{
	ck_assert(tcgd_steps_register(&steps, "slow"));
	count("fast", 6);
	ck_assert(tcgd_steps_erase(&steps, "fast"));
	count("slow", 1);
	ck_assert(tcgd_steps_erase(&steps, "slow"));
	ck_assert_int_eq(steps.step, 6);
}
END_TEST

START_TEST(erasing_tells_whether_the_name_was_known)
{
	ck_assert(!tcgd_steps_erase(&steps, "ab"));
	ck_assert(tcgd_steps_register(&steps, "ab"));
	ck_assert(!tcgd_steps_erase(&steps, "a"));
	ck_assert(tcgd_steps_erase(&steps, "ab"));
	ck_assert(!tcgd_steps_erase(&steps, "ab"));
}
END_TEST

START_TEST(an_erased_requester_comes_back_as_new)
{
	ck_assert(tcgd_steps_register(&steps, "slow"));
	count("fast", 6);
	ck_assert(tcgd_steps_erase(&steps, "slow"));
	count("slow", 1);
	ck_assert_int_eq(steps.step, 7);
}
END_TEST

START_TEST(skipping_ahead_keeps_each_lag)
{
	ck_assert(tcgd_steps_register(&steps, "slow"));
	count("fast", 2);
	tcgd_steps_skip_to(&steps, 40000);
	ck_assert(tcgd_steps_leads(&steps, "fast"));
	count("slow", 2);
	ck_assert_int_eq(steps.step, 40000);
	count("slow", 1);
	ck_assert_int_eq(steps.step, 40001);
}
END_TEST

START_TEST(skipping_back_is_ignored)
{
	count("a", 3);
	tcgd_steps_skip_to(&steps, 1);
	count("a", 1);
	ck_assert_int_eq(steps.step, 4);
}
END_TEST

START_TEST(leading_foretells_whether_a_count_raises_the_step)
{
	uint64_t state = 0;
	for (int i = 0; i < 2000; i++) {
		const char name[] = { (char)('a' + draw(&state) % 4), '\0' };
		int64_t want = steps.step;
		if (draw(&state) % 8 == 0) {
			tcgd_steps_erase(&steps, name);
		} else {
			want += tcgd_steps_leads(&steps, name);
			tcgd_steps_count(&steps, name);
		}
		EXPECT(steps.step == want, "operation %d", i);
	}
}
END_TEST

/* An event is a letter and a number: an optimizer is Made or Updates, or an outermost module is Called. */
static const struct {
	const char *why, *events, *steps_after;
} loops[] = {
	{ "an optimizer counts after its update", "M0 C0 U0 C0 U0", "0 0 1 1 2" },
	{ "the first of several optimizers ends the step", "M0 M1 U0 U1 U0 U1", "0 0 1 1 2 2" },
	{ "an optimizer registers when it is made", "M0 M1 U0 U0 U1 U1 U1", "0 0 1 2 2 2 3" },
	{ "an optimizer made later joins the current step", "M0 U0 U0 M1 U1 U0", "0 1 2 2 3 3" },
	{ "modules do not count beside an optimizer", "M0 C0 C0 C0 U0", "0 0 0 0 1" },
	{ "a module counts when its next call begins", "C0 C0 C0", "0 1 2" },
	{ "two modules in one loop share its steps", "C0 C1 C0 C1 C0 C1", "0 0 1 1 2 2" },
	{ "an optimizer takes over from the modules", "C0 C0 M0 C0 U0", "0 1 1 1 2" },
};

START_TEST(loops_are_counted)
{
	const char *events = loops[_i].events;
	for (size_t i = 0; 3 * i < strlen(events); i++) {
		int number = events[3 * i + 1] - '0';
		if (events[3 * i] == 'M')
			tcgd_hook_optimizer_made(number);
		else if (events[3 * i] == 'U')
			tcgd_hook_optimizer_done(number);
		else
			tcgd_hook_outermost(number);
		LOCK_RUNTIME(runtime);
		ck_assert_msg(runtime->steps.step == loops[_i].steps_after[2 * i] - '0', "%s: event %zu", loops[_i].why,
			      i);
	}
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("steps");
	tcase_add_test(tests, steps_count_from_zero);
	tcase_add_test(tests, the_step_is_the_maximum_over_requesters);
	tcase_add_test(tests, a_lagging_requester_does_not_lower_the_step);
	tcase_add_test(tests, registering_aligns_a_new_requester);
	tcase_add_test(tests, registering_does_nothing_to_a_known_requester);
	tcase_add_test(tests, counting_registers_an_unknown_requester);
	tcase_add_test(tests, erasing_never_rolls_back);
	tcase_add_test(tests, erasing_tells_whether_the_name_was_known);
	tcase_add_test(tests, an_erased_requester_comes_back_as_new);
	tcase_add_test(tests, skipping_ahead_keeps_each_lag);
	tcase_add_test(tests, skipping_back_is_ignored);
	tcase_add_test(tests, leading_foretells_whether_a_count_raises_the_step);
	tcase_add_loop_test(tests, loops_are_counted, 0, LENGTH(loops));
	return run_suite("probe", tests);
}
