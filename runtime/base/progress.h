/* How far some long work has come, as one line on a terminal. */
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "runtime/base/base.h"

struct progress {
	FILE *terminal; /* or null, to show nothing */
	const char *what;
	double total, done; /* in units of the worker's choice; it sets `total` */
	double due;
	bool shown;
	pthread_mutex_t lock;
};

/** Nothing is shown unless `file` is a terminal, or for work that ends within half a second. */
struct progress progress_on(FILE *file, const char *what);
/** Any thread may call it. */
void progress_add(struct progress *progress, double amount);
/** Erase the line. */
void progress_end(struct progress *progress);
