/* A report to archive or, if it has a run's outcome, a record to render. */
#include <string.h>

#include "repl/analysis/history/history.h"
#include "repl/formats/memory/memory.h"
#include "runtime/bundle/format.h"
#include "tests/fuzz/fuzz.h"

#define ARCHIVE "history archive --report report.json --history runs --revision 91311e0 --profile p --performance-valid"
#define RENDER "history render --history runs"

/** What a status file can list. */
static const char listed[] = "{\"format_version\": 1, \"result\": \"match\", \"counts\": {}}";

/** A checksum is no signature, so a record can hold anything. The second makes a trend with the first. */
static bool render(json_t *record)
{
	static const char *const names[] = { "a", "b" };
	for (size_t i = 0; i < TCGD_LENGTH(names); i++) {
		json_object_set_new(record, "run_id", json_string(names[i]));
		json_object_set_new(record, CHECKSUM_KEY, tcgd_manifest_checksum(record));
		TCGD_AUTO_FREE char *text = json_dumps(record, 0);
		AUTO_LINE path = { 0 };
		line_add(&path, "runs/records/%s.json", names[i]);
		fuzz_file(line_text(&path), text, strlen(text));
	}
	return fuzz_commands(RENDER, NULL);
}

FUZZ_TARGET(history)
{
	json_auto_t *json = json_loadb((const char *)data, size, 0, NULL);
	if (json_object_get(json, "outcome"))
		return render(json);
	fuzz_file("unsigned/records/a.json", data, size);
	fuzz_commands("history render --history unsigned", NULL);
	fuzz_file("listed.json", listed, strlen(listed));
	fuzz_file("report.json", data, size);
	if (!fuzz_commands(ARCHIVE " --run-id a", NULL))
		return false;
	/* What was archived must read back as the same. */
	FUZZ_EXPECT(fuzz_commands(ARCHIVE " --run-id a --json", RENDER, NULL));
	return true;
}
