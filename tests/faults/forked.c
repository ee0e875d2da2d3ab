/*
 * `forked loop`: before step 2, three children are forked while another thread is in tcgd. The first leaves at once,
 * the second execs, and the third does steps 2 to 4, with a NaN in the last if $CHILD_NAN is set. `forked recorder`: a
 * child uses the recorder and the reader of its parent, which must not notice.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>

#include "tests/faults/loop.h"

#define POINTS 400

static atomic_bool done;

static void *keep_busy(void *unused)
{
	while (!done)
		tcgd_check_status(NULL);
	return unused;
}

static void await(pid_t child)
{
	int status;
	REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void before(long step)
{
	pthread_t thread;
	if (step != 2)
		return;
	REQUIRE(pthread_create(&thread, NULL, keep_busy, NULL) == 0);
	for (int i = 0; i < 3; i++) {
		pid_t child = fork();
		if (child == 0 && i == 1)
			REQUIRE(execlp("true", "true", NULL) == 0);
		if (child == 0 && getenv("CHILD_NAN"))
			setenv("NAN_STEP", "4", 1);
		for (long own = step; child == 0 && i == 2 && own < 5; own++)
			loop_step(own);
		if (child == 0)
			exit(0);
		await(child);
	}
	done = true;
	REQUIRE(pthread_join(thread, NULL) == 0);
}

static int record(struct tcgd_recorder *recorder, int value)
{
	struct tcgd_tensor tensor = { &value, "int32", 0, NULL, NULL };
	return tcgd_recorder_begin(recorder, "point") ||
	       tcgd_recorder_observe(recorder, "x", &tensor, TCGD_PAYLOAD_SUMMARY, 0) ||
	       tcgd_recorder_end(recorder, true, NULL);
}

static void expect_points(struct tcgd_points *points, int first, int end)
{
	for (int i = first; i < end; i++) {
		struct tcgd_point *point = NULL;
		struct tcgd_item item = { .size = sizeof(item) };
		REQUIRE(!tcgd_points_next(points, &point) && point && !tcgd_point_get(point, 0, &item) &&
			item.max == i);
		tcgd_point_free(point);
	}
}

static void share_files(void)
{
	struct tcgd_recorder_options options = { .size = sizeof(options), .path = "points.tcgd" };
	struct tcgd_recorder *recorder = tcgd_recorder_open(&options);
	for (int i = 0; i < POINTS; i++)
		REQUIRE(recorder && !record(recorder, i));
	struct tcgd_points *points = tcgd_points_open(options.path, 0);
	REQUIRE(points);
	expect_points(points, 0, 1);
	pid_t child = fork();
	if (child == 0) {
		expect_points(points, 1, POINTS);
		REQUIRE(tcgd_recorder_close(recorder, true) == -1 && strstr(tcgd_last_error(), "forked child"));
		exit(0);
	}
	await(child);
	REQUIRE(!record(recorder, POINTS) && !tcgd_recorder_close(recorder, true));
	expect_points(points, 1, POINTS + 1);
	tcgd_points_close(points);
}

int main(int argc, char **argv)
{
	if (argc < 2 || strcmp(argv[1], "recorder") != 0)
		return loop_print(loop_run(before));
	share_files();
	return 0;
}
