#include "runtime/base/progress.h"

#include <math.h>
#include <string.h>

#define FIRST_DELAY 0.5
#define INTERVAL 0.1

struct progress progress_on(FILE *file, const char *what)
{
	return (struct progress){ .terminal = isatty(fileno(file)) ? file : NULL,
				  .what = what,
				  .due = tcgd_now() + FIRST_DELAY,
				  .lock = PTHREAD_MUTEX_INITIALIZER };
}

void progress_add(struct progress *progress, double amount)
{
	if (!progress->terminal)
		return;
	pthread_mutex_lock(&progress->lock);
	progress->done += amount;
	double now = tcgd_now();
	if (now >= progress->due) {
		fprintf(progress->terminal, "\r%s: %3.0f%%", progress->what,
			fmin(100 * progress->done / progress->total, 100));
		fflush(progress->terminal);
		progress->due = now + INTERVAL;
		progress->shown = true;
	}
	pthread_mutex_unlock(&progress->lock);
}

void progress_end(struct progress *progress)
{
	if (!progress->shown)
		return;
	fprintf(progress->terminal, "\r%*s\r", (int)(strlen(progress->what) + strlen(": 100%")), "");
	fflush(progress->terminal);
	progress->shown = false;
}
