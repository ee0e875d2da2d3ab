/* libFuzzer's way into the target that FUZZ_TARGET names. tests/fuzz/run starts it. */
#include <signal.h>
#include <string.h>
#include <time.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

static const struct fuzz_target *chosen;

/** libFuzzer's own limit counts wall time. It ends in good order at SIGUSR1. */
static void limit_cpu_time(long seconds)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	timer_t timer;
	FUZZ_EXPECT(timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer) == 0);
	FUZZ_EXPECT(timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_sec = seconds }, NULL) == 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	(void)argc;
	(void)argv;
	const char *name = getenv("FUZZ_TARGET"), *seconds = getenv("FUZZ_SECONDS"), *scratch = getenv("TMPDIR");
	for (chosen = fuzz_targets; name && chosen && strcmp(chosen->name, name) != 0;)
		chosen = chosen->next;
	if (!name || !chosen || !seconds || !scratch)
		fuzz_fail("start this through tests/fuzz/run, with a target that tests/fuzz/files.am lists");
	char folder[] = "XXXXXX";
	FUZZ_EXPECT(chdir(scratch) == 0 && mkdtemp(folder) && chdir(folder) == 0);
	limit_cpu_time(strtol(seconds, NULL, 10));
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_run(chosen, data, size);
	return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
	size_t changed = seed % 4 ? fuzz_mutate_json(data, size, most, seed) : 0;
	return changed ? changed : LLVMFuzzerMutate(data, size, most);
}
