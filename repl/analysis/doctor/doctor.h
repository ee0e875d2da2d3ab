/* Checks of what tcgd needs from the machine. Each appends its findings to an array that docs/formats.md describes. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/json.h"

/**
 * The driver, NVRTC, and the kernels on each device. They are tried in a child, which may crash or hang.
 * @param python Whose packages may hold NVRTC, or NULL for the one on the PATH. It is an error if this cannot run.
 */
struct tcgd_error *doctor_check_cuda(json_t *checks, const char *python);
/** Which private names the PyTorch of that Python lacks, and what is lost by that. */
struct tcgd_error *doctor_check_pytorch(json_t *checks, const char *python);
void doctor_check_debuggers(json_t *checks);
void doctor_check_ptrace(json_t *checks);

/**
 * One finding, which takes over `detail`.
 * @param status "ok", "absent", "limited" or "failed".
 * @param advice Or NULL.
 */
static inline json_t *doctor_finding(const char *name, const char *status, json_t *detail, const char *advice)
{
	return json_pack("{ss ss so ss?}", "name", name, "status", status, "detail", detail, "advice", advice);
}
