/*
 * Eight threads use every part of the runtime at once. Each makes 50 observations of its own probe and 50 of a shared
 * one, and thread 3 has a NaN in its 20th. Then one more thread is cancelled while it probes.
 */
#include <pthread.h>
#include <stdatomic.h>

#include "runtime/probe/session/process.h"
#include "tests/faults/loop.h"

#define THREADS 8
#define ROUNDS 50
#define LARGE (1 << 20)

static float large[LARGE];
static atomic_int cancellable_rounds;

static void probe(const char *name, const float *values, int64_t count)
{
	REQUIRE(tcgd_probe(name, &(struct tcgd_tensor){ values, "float32", 1, &count, NULL }, 0) == 0);
}

static void record(int number, const float *values)
{
	struct tcgd_recorder_options options = { sizeof(options), "threads.tcgd", NULL, number, true, false };
	struct tcgd_recorder *recorder = tcgd_recorder_open(&options);
	struct tcgd_tensor tensor = { values, "float32", 1, &(int64_t){ number ? CELLS : LARGE }, NULL };
	REQUIRE(recorder && !tcgd_recorder_begin(recorder, "point"));
	REQUIRE(!tcgd_recorder_observe(recorder, "x", &tensor, TCGD_PAYLOAD_FULL, 0));
	REQUIRE(!tcgd_recorder_end(recorder, true, NULL) && !tcgd_recorder_close(recorder, true));
}

static void *work(void *argument)
{
	int number = *(const int *)argument;
	char name[16];
	snprintf(name, sizeof(name), "thread%d", number);
	tcgd_add_requester(name);
	for (int round = 0; round < ROUNDS; round++) {
		float values[CELLS] = { number == 3 && round == 19 ? NAN : (float)round };
		probe(name, values, CELLS);
		probe("shared", large, round == number ? LARGE : CELLS);
		tcgd_step(name);
		REQUIRE(tcgd_check_status(NULL));
		if (round == 5 * number)
			REQUIRE(tcgd_command("log none", NULL) == 0);
		if (round == 1)
			record(number, large);
	}
	REQUIRE(tcgd_remove_requester(name));
	return NULL;
}

static void *work_until_cancelled(void *unused)
{
	while (++cancellable_rounds) {
		probe("cancelled", large, CELLS);
		pthread_testcancel();
	}
	return unused;
}

int main(void)
{
	pthread_t threads[THREADS];
	int numbers[THREADS];
	tcgd_hook_set_threads(2);
	for (int i = 0; i < THREADS; i++) {
		numbers[i] = i;
		REQUIRE(pthread_create(&threads[i], NULL, work, &numbers[i]) == 0);
	}
	for (int i = 0; i < THREADS; i++)
		REQUIRE(pthread_join(threads[i], NULL) == 0);
	REQUIRE(pthread_create(threads, NULL, work_until_cancelled, NULL) == 0);
	while (cancellable_rounds < 10)
		usleep(100);
	REQUIRE(pthread_cancel(threads[0]) == 0 && pthread_join(threads[0], NULL) == 0);
	probe("last", large, CELLS);
	return puts("done") < 0;
}
