/* A folder of traces, under each analysis and in each form. */
#include "tests/fuzz/fuzz.h"

static const char *const questions[] = {
	"summary job",
	"validate job",
	"events job --args all --table events",
	"events job --args all --step @-1 --after aten::relu@0 --side device",
	"temporal job --time 5:900",
	"kernels job --short --operator aten::linear",
	"annotations job",
	"idle job",
	"overlap job --before forward",
	"launches job --table launches",
	"queue job --rank @0 --capacity 1 --overlay out.json",
	"bandwidth job --rank @0 --overlay out.json",
	"graphs job",
	"stacks job --table nodes",
	"stacks job --folded host",
	"sequences job --length 1 --rank @0 --overlay out.json",
	"stragglers job",
	"counters job",
	"collectives job",
	"memory job --table points",
	"memory job --name aten",
	"critical-path job --table path",
	"critical-path job --rank @0 --annotation Step --overlay out.json --save graph.json",
	"diff job job --short",
};

static const char *const forms[] = { "", "--hta --json", "--html page.html", "--hta-keep last-step,ns", "--csv" };

FUZZ_TARGET(trace)
{
	const size_t count = TCGD_LENGTH(questions) * TCGD_LENGTH(forms);
	struct session *session = fuzz_session();
	bool accepted = false;
	fuzz_folder("job", data, size);
	for (size_t i = 0; i < count; i++) {
		if (!fuzz_picks(size, i, count))
			continue;
		AUTO_LINE line = { 0 };
		size_t form = i % TCGD_LENGTH(forms);
		line_add(&line, "trace %s %s --force", questions[i / TCGD_LENGTH(forms)], forms[form]);
		/* CSV keeps control characters, unless it goes to a real terminal. */
		session->out.file = form + 1 == TCGD_LENGTH(forms) ? fuzz_sink() : fuzz_terminal();
		accepted |= fuzz_ok(command_execute(session, line_text(&line)));
	}
	session_destroy(session);
	return accepted;
}
