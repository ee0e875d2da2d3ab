/* The kernels run inside someone else's program: they must not disturb it, or be disturbed by it. */
#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "kernels/workers.h"
#include "tests/unit/kernels_support.h"

enum {
	FLUSH_TO_ZERO = 0x8040, /* in MXCSR, for results and for operands */
};

/* Large enough for threads, and transposed, so that it needs memory too. */
static struct tensor large_tensor(int dtype, enum values values)
{
	struct rng rng = { 1 };
	const int64_t sizes[] = { 256, 4096 / (int64_t)tcgd_dtype_size(dtype) }, strides[] = { 1, 256 };
	struct tensor tensor = tensor_make(dtype, 2, sizes, strides);
	tensor_fill(&rng, &tensor, values);
	return tensor;
}

struct answers {
	struct tcgd_digest digest, scan;
	struct tcgd_comparison comparison;
	struct tcgd_value value;
	double distance;
};

static void ask_everything(const struct tcgd_view *view, struct answers *out)
{
	static const struct tcgd_tolerance tolerance = { .rtol = 1e-3 };
	struct tcgd_view first_row = *view;
	first_row.strides[0] = 0;
	*out = (struct answers){ 0 };
	tcgd_digest_compute(view, TCGD_PART_ALL, &out->digest);
	tcgd_digest_compute(view, TCGD_PART_NONFINITE, &out->scan);
	tcgd_compare(view, &first_row, &tolerance, &out->comparison);
	out->value = tcgd_view_get(view, 3);
	out->distance = tcgd_sketch_distance(out->digest.sketch, out->scan.sketch);
}

static bool answers_are(const struct answers *want, const struct tcgd_view *view)
{
	struct answers got;
	ask_everything(view, &got);
	return same_bytes(&got, want, sizeof(got));
}

static const struct {
	int dtype;
	enum values values;
} awkward[] = {
	{ TCGD_FLOAT32, VALUES_DENORMAL }, { TCGD_BFLOAT16, VALUES_DENORMAL }, { TCGD_FLOAT64, VALUES_DENORMAL },
	{ TCGD_FLOAT32, VALUES_ANY_BITS }, { TCGD_FLOAT64, VALUES_HUGE },
};

static void count_visit(void *context)
{
	++*(atomic_int *)context;
}

START_TEST(the_floating_point_state_is_neither_used_nor_changed)
{
	struct tensor tensor = large_tensor(awkward[_i / BACK_ENDS].dtype, awkward[_i / BACK_ENDS].values);
	struct answers want;
	use_back_end(_i % BACK_ENDS, 1);
	feclearexcept(FE_ALL_EXCEPT);
	ask_everything(&tensor.view, &want);
	ck_assert_int_eq(fetestexcept(FE_ALL_EXCEPT), 0);

	fenv_t before, after;
	atomic_int visits = 0;
	tcgd_kernels_set_threads(2);
	fesetround(FE_UPWARD);
	feenableexcept(FE_ALL_EXCEPT);
#ifdef __x86_64__
	_mm_setcsr(_mm_getcsr() | FLUSH_TO_ZERO);
#endif
	tcgd_workers_run(count_visit, &visits, 1); /* starts a helper, which inherits this state */
	fegetenv(&before);
	errno = EDOM;
	bool same = answers_are(&want, &tensor.view);
	int errno_after = errno;
	fegetenv(&after);
	fesetenv(FE_DFL_ENV);
	ck_assert(same);
	ck_assert(same_bytes(&before, &after, sizeof(before)));
	ck_assert_int_eq(errno_after, EDOM);
	tensor_free(&tensor);
}
END_TEST

/* Work that ends only when `expected` threads are in it at once. */
struct meeting {
	int expected;
	pthread_t caller;
	atomic_int present, helper_id, helpers_open_to_signals;
};

static void meet(void *context)
{
	struct meeting *meeting = context;
	if (!pthread_equal(pthread_self(), meeting->caller)) {
		sigset_t blocked;
		pthread_sigmask(SIG_BLOCK, NULL, &blocked);
		meeting->helper_id = gettid();
		meeting->helpers_open_to_signals += !sigismember(&blocked, SIGINT) || !sigismember(&blocked, SIGTERM) ||
						    !sigismember(&blocked, SIGCHLD) || !sigismember(&blocked, SIGRTMAX);
	}
	meeting->present++;
	while (meeting->present < meeting->expected)
		sched_yield();
}

static void hold(struct meeting *meeting, int helpers)
{
	*meeting = (struct meeting){ .expected = helpers + 1, .caller = pthread_self() };
	tcgd_workers_run(meet, meeting, helpers);
}

START_TEST(helpers_persist_and_take_no_signals)
{
	struct meeting first, later;
	hold(&first, 1);
	for (int i = 0; i < 100; i++) {
		hold(&later, 1);
		ck_assert_int_eq(later.helper_id, first.helper_id);
	}
	hold(&later, 3);
	ck_assert_int_eq(later.present, 4);
	ck_assert_int_eq(later.helpers_open_to_signals, 0);
	sigset_t blocked;
	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	ck_assert(!sigismember(&blocked, SIGINT));
}
END_TEST

/* The work is over at once, so most helpers wake too late; then they must keep out of it. */
START_TEST(no_helper_enters_work_that_has_ended)
{
	static atomic_int visits[20000];
	static int on_return[LENGTH(visits)];
	for (int i = 0; i < LENGTH(visits); i++) {
		tcgd_workers_run(count_visit, &visits[i], 2);
		on_return[i] = visits[i];
	}
	struct meeting all;
	hold(&all, 2);
	for (int i = 0; i < LENGTH(visits); i++)
		EXPECT(visits[i] == on_return[i] && on_return[i] >= 1 && on_return[i] <= 3, "call %d", i);
}
END_TEST

struct caller {
	const struct tcgd_view *view;
	const struct answers *want;
	pthread_t thread;
	int wrong;
};

static void *ask_repeatedly(void *context)
{
	struct caller *caller = context;
	for (int i = 0; i < 8; i++)
		caller->wrong += !answers_are(caller->want, caller->view);
	return NULL;
}

START_TEST(several_threads_call_at_once)
{
	struct tensor tensor = large_tensor(TCGD_FLOAT32, VALUES_FEW_BAD);
	struct answers want;
	struct caller callers[4];
	use_back_end(1, 1);
	ask_everything(&tensor.view, &want);
	tcgd_kernels_set_threads(3);
	for (int i = 0; i < LENGTH(callers); i++) {
		callers[i] = (struct caller){ .view = &tensor.view, .want = &want };
		ck_assert_int_eq(pthread_create(&callers[i].thread, NULL, ask_repeatedly, &callers[i]), 0);
	}
	for (int i = 0; i < LENGTH(callers); i++) {
		pthread_join(callers[i].thread, NULL);
		ck_assert_int_eq(callers[i].wrong, 0);
	}
	tensor_free(&tensor);
}
END_TEST

static void *wait_for_a_third(void *meeting)
{
	tcgd_workers_run(meet, meeting, 1);
	return NULL;
}

/* At the fork, another thread has hired the pool and its helper is at work. */
START_TEST(a_forked_child_gets_helpers_of_its_own)
{
	struct meeting busy = { .expected = 3 };
	pthread_t thread;
	ck_assert_int_eq(pthread_create(&thread, NULL, wait_for_a_third, &busy), 0);
	while (busy.present < 2)
		sched_yield();
	pid_t child = fork();
	if (child == 0) {
		struct meeting own;
		alarm(60);
		hold(&own, 1);
		_exit(own.present == 2 ? 0 : 1);
	}
	int status = -1;
	waitpid(child, &status, 0);
	busy.present++;
	pthread_join(thread, NULL);
	ck_assert_int_eq(status, 0);
}
END_TEST

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define CAN_LIMIT_MEMORY false /* a sanitizer aborts when it cannot map memory */
#elif defined(__has_feature)
#define CAN_LIMIT_MEMORY (!__has_feature(address_sanitizer) && !__has_feature(thread_sanitizer))
#else
#define CAN_LIMIT_MEMORY true
#endif

/* No helper can start, which also shows that the caller waits for none that has not. */
START_TEST(without_memory_or_threads_the_answers_are_the_same)
{
	struct tensor tensor = large_tensor(TCGD_FLOAT32, VALUES_FEW_BAD), packed = tensor_packed(&tensor.view);
	struct tcgd_digest want = digest_of(&packed.view, TCGD_PART_ALL);
	struct rlimit saved;
	getrlimit(RLIMIT_DATA, &saved);
	setrlimit(RLIMIT_DATA, &(struct rlimit){ 1, saved.rlim_max });
	/* Use up the heap: all of it, or all but room for small things. */
	void *spare = _i ? malloc(32768) : NULL, *hoard = NULL;
	for (void **block; (block = malloc(256));) {
		*block = hoard;
		hoard = block;
	}
	free(spare);
	tcgd_kernels_set_threads(2);
	errno = EDOM;
	struct tcgd_digest got = digest_of(&tensor.view, TCGD_PART_ALL);
	int errno_after = errno;
	setrlimit(RLIMIT_DATA, &saved);
	while (hoard) {
		void *next = *(void **)hoard;
		free(hoard);
		hoard = next;
	}
	ck_assert(same_bytes(&got, &want, sizeof(got)));
	ck_assert_int_eq(errno_after, EDOM);
	tensor_free(&packed);
	tensor_free(&tensor);
}
END_TEST

START_TEST(the_thread_count_is_kept_in_range)
{
	ck_assert_int_eq(tcgd_workers_limit(), 1);
	tcgd_kernels_set_threads(1000000);
	ck_assert_int_eq(tcgd_workers_limit(), TCGD_MAX_THREADS);
	tcgd_kernels_set_threads(-1);
	ck_assert_int_eq(tcgd_workers_limit(), 1);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("guest");
	tcase_add_test(tests, the_thread_count_is_kept_in_range);
	tcase_add_loop_test(tests, the_floating_point_state_is_neither_used_nor_changed, 0,
			    LENGTH(awkward) * BACK_ENDS);
	tcase_add_test(tests, helpers_persist_and_take_no_signals);
	tcase_add_test(tests, no_helper_enters_work_that_has_ended);
	tcase_add_test(tests, several_threads_call_at_once);
	tcase_add_test(tests, a_forked_child_gets_helpers_of_its_own);
	if (CAN_LIMIT_MEMORY)
		tcase_add_loop_test(tests, without_memory_or_threads_the_answers_are_the_same, 0, 2);
	return run_tests("kernels", tests);
}
