/* The TCGD_SIM_* variables, which README.md describes. */
#ifndef SIM_SETTINGS_H
#define SIM_SETTINGS_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#define MAX_DEVICES 8
#define MAX_FAILURES 8

struct failure {
	char call[64];
	uint64_t first, last, seen;
	CUresult code;
};

extern struct settings {
	int devices, driver, garbage;
	uint64_t memory;
	struct failure failures[MAX_FAILURES];
	int failure_count;
	/* These count down as operations run, and act at 1. Zero is never. */
	uint64_t stall_in, fault_in;
	CUresult fault_code;
	bool arithmetic, host_generator, eager, hold_events, abort;
	char *report;
} settings;

/* Dies on a malformed variable. */
void settings_read(void);
/* `name` lacks the prefix. Gives false if it is unknown or fixed at start-up, or if the value is malformed. */
bool settings_change(const char *name, const char *value);

#endif
