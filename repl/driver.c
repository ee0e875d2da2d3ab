#include "repl/driver.h"

#include <sys/wait.h>

#define LONGEST_NAP_MILLISECONDS 20

struct tcgd_error *driver_check_queue(struct driver *driver, bool *starts)
{
	struct session *dry = session_create(driver->session->front, stderr);
	if (!dry || json_array_extend(dry->queue, driver->session->queue)) {
		session_destroy(dry);
		return tcgd_error_memory();
	}
	dry->dry = true;
	struct tcgd_error *error = NULL;
	while (!error && json_array_size(dry->queue) && dry->request != REQUEST_QUIT) {
		error = queue_execute_one(dry);
		if (dry->request == REQUEST_RUN)
			dry->run.state = RUN_ACTIVE;
	}
	*starts = dry->run.state == RUN_ACTIVE;
	/* A rule that comes after `run` declines the default too. */
	driver->session->has_chosen |= dry->has_chosen;
	session_destroy(dry);
	return error;
}

static struct stop *earliest_held(const struct run *run)
{
	struct stop *earliest = NULL;
	for (size_t i = 0; i < run->target_count; i++) {
		struct stop *held = run->targets[i]->held;
		if (held && (!earliest || stop_compare(&held, &earliest) < 0))
			earliest = held;
	}
	return earliest;
}

/** Wait until a process halts or the program ends. */
static void await_event(struct driver *driver)
{
	struct session *session = driver->session;
	for (int nap = 0;;) {
		bool running = job_is_running(&driver->job) || session_has_live_process(session);
		bool active = session_poll(session, running ? nap : 0);
		struct stop *stop = earliest_held(&session->run);
		if (stop) {
			session_announce(session, stop);
			return;
		}
		if (!running && !active)
			break;
		nap = active ? 0 : nap + (nap < LONGEST_NAP_MILLISECONDS);
	}
	int status = driver->job.status;
	session_end_run(session, WIFEXITED(status) ? WEXITSTATUS(status) : -1,
			WIFSIGNALED(status) ? WTERMSIG(status) : 0);
}

void driver_end_program(struct driver *driver)
{
	struct session *session = driver->session;
	if (session->run.state != RUN_ACTIVE)
		return;
	job_end(&driver->job);
	session_end_run(session, -1, 0);
	/* Other processes may have stopped in the meantime. */
	for (size_t i = 0; i < session->run.stop_count; i++)
		if (!stop_is_pause(session->run.stops[i]))
			session_announce(session, session->run.stops[i]);
}

static struct tcgd_error *start(struct driver *driver)
{
	struct session *session = driver->session;
	if (!driver->program)
		return tcgd_error_new("there is no program to run");
	enum tcgd_pause pause = session->pause;
	driver_end_program(driver);
	session->pause = pause;
	TCGD_AUTO_FREE char *variables = NULL;
	struct tcgd_error *error = session_begin_run(session, &variables);
	if (error)
		return error;
	if ((error = job_launch(&driver->job, driver->program, variables, session->front == FRONT_REPL)))
		session->run.state = RUN_NOT_STARTED;
	else
		await_event(driver);
	return error;
}

static void resume(struct driver *driver)
{
	struct run *run = &driver->session->run;
	for (size_t i = 0; i < run->target_count; i++) {
		const struct stop *held = run->targets[i]->held;
		if (held && (held->reported || stop_is_pause(held)))
			target_release(run->targets[i]);
	}
	await_event(driver);
}

struct tcgd_error *driver_execute_queue(struct driver *driver)
{
	struct session *session = driver->session;
	struct tcgd_error *error = NULL;
	while (!error && !driver->has_quit && json_array_size(session->queue)) {
		session->request = REQUEST_NONE;
		error = queue_execute_one(session);
		if (session->request == REQUEST_RUN)
			error = start(driver);
		else if (session->request == REQUEST_RESUME)
			resume(driver);
		driver->has_quit = session->request == REQUEST_QUIT;
	}
	json_array_clear(session->queue);
	return error;
}

void driver_let_finish(struct driver *driver)
{
	struct session *session = driver->session;
	session->config.first_only = true;
	session->pause = TCGD_PAUSE_NONE;
	session_apply(session);
	run_request_pause(&session->run, TCGD_PAUSE_NONE);
	while (session->run.state == RUN_ACTIVE)
		resume(driver);
}
