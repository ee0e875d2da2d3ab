#include "runtime/probe/rules/rerun.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

#include "runtime/base/io.h"
#include "runtime/probe/rules/origin.h"

/* The child may wait for a lock, or for the work, of a thread that it does not have. */
#define PATIENCE_SECONDS 120
#define MAX_FINDING (1 << 20)

static struct {
	struct hit *hit;
	json_t *finding;
	int fd;
} rerun;

static json_t *impossible(json_t *obstacle)
{
	return json_pack("{ss so}", "outcome", "impossible", "obstacle", obstacle);
}

void tcgd_hook_rerun_begin(int fd)
{
	rerun.hit = tcgd_hit_take();
	rerun.fd = fd;
	tcgd_origin_follow(rerun.hit);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	/* A signal to the job's process group must not run the program's handlers a second time. */
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	TCGD_AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	DIR *open_files = opendir("/proc/self/fd");
	if (nothing < 0 || !open_files)
		tcgd_hook_rerun_end("the program's files could not be kept from it");
	for (const struct dirent *entry; (entry = readdir(open_files));) {
		int other = (int)strtol(entry->d_name, NULL, 10);
		if (entry->d_name[0] != '.' && other != fd && other != dirfd(open_files))
			dup2(nothing, other);
	}
	closedir(open_files);
}

/** Whether two digests have their non-finite elements in the same places, as far as they tell. */
static bool has_same_fault(const struct tcgd_summary *a, const struct tcgd_summary *b)
{
	return tcgd_judge_nonfinite(a, TCGD_ALLOW_NOTHING) == TCGD_HIT && a->numel == b->numel &&
	       tcgd_has_same_nonfinite(a, b);
}

bool tcgd_hook_rerun_compare(int key, const struct tcgd_hook_tensor *tensor)
{
	LOCK_RUNTIME(runtime);
	struct tcgd_view view;
	if (!rerun.hit || tcgd_tensor_view(tensor, &view) != TCGD_GAP_COUNT)
		return false;
	const struct tcgd_observation *first = &rerun.hit->observation;
	struct tcgd_observation again = tcgd_observation_of(&view, TCGD_PART_STATS | TCGD_PART_FINGERPRINT);
	bool same = tcgd_is_identical(&again, first);
	if (same || has_same_fault(&again.digest.summary, &first->digest.summary)) {
		json_decref(rerun.finding);
		rerun.finding = json_pack("{ss so*}", "outcome", same ? "confirmed" : "similar", "origin",
					  tcgd_origin_describe(key, false));
	}
	return same;
}

void tcgd_hook_rerun_end(const char *obstacle)
{
	const json_t *finding = *obstacle       ? impossible(tcgd_json_text(obstacle))
				: rerun.finding ? rerun.finding
						: json_pack("{ss}", "outcome", "not-reproduced");
	_exit(json_dumpfd(finding, rerun.fd, JSON_COMPACT) != 0);
}

/** Asking again calls the question off. @return Why the child had to be killed, or NULL if it has ended. */
static const char *await_child(const struct runtime *runtime, pid_t child)
{
	const struct tcgd_board_header *header = runtime->board.header;
	double deadline = tcgd_now() + PATIENCE_SECONDS;
	while (waitpid(child, NULL, WNOHANG) == 0) {
		bool wanted = (uint32_t)(header->control.asked - header->stop.answered) == 1 &&
			      tcgd_board_is_held(&runtime->board, TCGD_LOCK_CONTROLLER);
		if (!wanted || tcgd_now() > deadline) {
			kill(child, SIGKILL);
			TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
			return wanted ? "its second run took over two minutes, or waits for another thread"
				      : "its second run was interrupted";
		}
		nanosleep(&(struct timespec){ .tv_nsec = 2000000 }, NULL);
	}
	return NULL;
}

json_t *tcgd_rerun_await(const struct runtime *runtime, pid_t child, int fd, const char *obstacle)
{
	TCGD_AUTO_FREE char *text = NULL;
	size_t size;
	if (child <= 0 || (obstacle = await_child(runtime, child)))
		return impossible(tcgd_json_text(obstacle));
	json_t *finding = lseek(fd, 0, SEEK_SET) == 0 && tcgd_read_text(fd, MAX_FINDING, &text, &size)
				  ? tcgd_json_load(text)
				  : NULL;
	return finding ? finding : impossible(json_string("its second run crashed"));
}
