#include "settings.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base.h"

struct settings settings = {
	.devices = 2, .driver = 12080, .garbage = 0xa5, .arithmetic = true, .memory = (uint64_t)8 << 30
};

static bool take_number(const char **text, uint64_t *number)
{
	if (!isdigit((unsigned char)**text))
		return false;
	char *end;
	*number = strtoull(*text, &end, 10);
	*text = end;
	return true;
}

static bool take(const char **text, char wanted)
{
	if (**text != wanted)
		return false;
	++*text;
	return true;
}

static bool parse_number(const char *text, uint64_t *number)
{
	return take_number(&text, number) && !*text;
}

static bool parse_switch(const char *text, bool *on)
{
	*on = strcmp(text, "1") == 0;
	return *on || strcmp(text, "0") == 0;
}

static bool set_devices(const char *text)
{
	uint64_t devices;
	if (!parse_number(text, &devices) || devices > MAX_DEVICES)
		return false;
	settings.devices = (int)devices;
	return true;
}

static bool set_driver(const char *text)
{
	uint64_t version;
	if (!parse_number(text, &version) || version < 11000 || version > 13000)
		return false;
	settings.driver = (int)version;
	return true;
}

static bool set_seed(const char *text)
{
	uint64_t seed;
	if (!parse_number(text, &seed))
		return false;
	random_seed(seed);
	return true;
}

static bool set_memory(const char *text)
{
	uint64_t size;
	if (!take_number(&text, &size))
		return false;
	settings.memory = size << (take(&text, 'K') ? 10 : take(&text, 'M') ? 20 : take(&text, 'G') ? 30 : 0);
	return !*text;
}

/* CALL:FIRST[-LAST]:CODE */
static bool take_failure(const char **text, struct failure *failure)
{
	*failure = (struct failure){ .last = UINT64_MAX };
	size_t length = strcspn(*text, ":");
	if (length >= sizeof(failure->call))
		return false;
	memcpy(failure->call, *text, length);
	*text += length;
	uint64_t code;
	if (!take(text, ':') || !take_number(text, &failure->first) ||
	    (take(text, '-') && !take_number(text, &failure->last)) || !take(text, ':') || !take_number(text, &code))
		return false;
	failure->code = (CUresult)code;
	return true;
}

static bool set_failures(const char *text)
{
	for (settings.failure_count = 0; *text; settings.failure_count++)
		if (settings.failure_count == MAX_FAILURES ||
		    !take_failure(&text, &settings.failures[settings.failure_count]) || (*text && !take(&text, ',')))
			return false;
	return true;
}

static bool set_fault(const char *text)
{
	uint64_t code = CUDA_ERROR_ILLEGAL_ADDRESS;
	if (!take_number(&text, &settings.fault_in) || (take(&text, ':') && !take_number(&text, &code)))
		return false;
	settings.fault_code = (CUresult)code;
	return !*text;
}

static bool set_stall(const char *text)
{
	return parse_number(text, &settings.stall_in);
}

static bool set_arithmetic(const char *text)
{
	return parse_switch(text, &settings.arithmetic);
}

static bool set_host_generator(const char *text)
{
	return parse_switch(text, &settings.host_generator);
}

static bool set_garbage(const char *text)
{
	uint64_t byte;
	if (!parse_number(text, &byte) || byte > UINT8_MAX)
		return false;
	settings.garbage = (int)byte;
	return true;
}

static bool set_eager(const char *text)
{
	return parse_switch(text, &settings.eager);
}

static bool set_hold_events(const char *text)
{
	return parse_switch(text, &settings.hold_events);
}

static bool set_abort(const char *text)
{
	return parse_switch(text, &settings.abort);
}

static bool set_report(const char *text)
{
	free(settings.report);
	settings.report = duplicate(text, strlen(text) + 1);
	return true;
}

static const struct {
	const char *name;
	bool (*set)(const char *text);
	bool fixed;
} variables[] = {
	{ "DEVICES", set_devices, true },
	{ "DRIVER", set_driver, true },
	{ "SEED", set_seed, false },
	{ "MEMORY", set_memory, false },
	{ "FAIL", set_failures, false },
	{ "FAULT", set_fault, false },
	{ "STALL", set_stall, false },
	{ "ABORT", set_abort, false },
	{ "REPORT", set_report, false },
	{ "EAGER", set_eager, false },
	{ "HOLD_EVENTS", set_hold_events, false },
	{ "ARITHMETIC", set_arithmetic, true },
	{ "HOST_GENERATOR", set_host_generator, false },
	{ "GARBAGE", set_garbage, false },
};

void settings_read(void)
{
	for (size_t i = 0; i < LENGTH(variables); i++) {
		char name[32];
		snprintf(name, sizeof(name), "TCGD_SIM_%s", variables[i].name);
		const char *value = getenv(name);
		if (value && *value && !variables[i].set(value))
			die("%s=%s is malformed", name, value);
	}
}

bool settings_change(const char *name, const char *value)
{
	for (size_t i = 0; i < LENGTH(variables); i++)
		if (strcmp(name, variables[i].name) == 0)
			return !variables[i].fixed && variables[i].set(value);
	return false;
}
