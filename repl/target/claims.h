/* Making attached processes that have no board yet wait for the rules when they open one. */
#pragma once

#include "runtime/base/error.h"

/** Start from all zeros. */
struct claims {
	int *fds;
	size_t count;
};

/** Claim these processes, and no others. The list ends with 0, and may be NULL. */
void claims_renew(struct claims *claims, const pid_t *pids);
