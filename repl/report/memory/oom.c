/* A failed request and what is to blame, and the stops that are about memory. */
#include "repl/report/memory/page.h"

#define MAX_ROWS 5

static const struct cause {
	const char *key, *name, *finding, *advice;
} causes[] = {
	{ "live_tensors", "live tensors", "is allocated",
	  "Hold less: a smaller batch, checkpointing, or tensors let go sooner; `leaks` shows what grows." },
	{ "fragmentation", "fragmentation",
	  "is inactive, in segments that cannot be released and in no block that serves the request",
	  "Try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or allocate what lives long first." },
	{ "private_pools", "idle private pools", "is inactive in pools that only their own graphs or MemPool can use",
	  "Let graphs share a pool, or delete those that are done with, along with their outputs." },
	{ "pending_frees", "pending frees", "has been freed but awaits another stream, or the end of a capture",
	  "Synchronise the streams given to record_stream() sooner." },
	{ "other_processes", "other processes",
	  "is in use outside this allocator, by other processes, the CUDA context or other libraries",
	  "nvidia-smi lists the processes on the device." },
	{ "request", "the request itself", "It is larger than all the memory that this process had or could get.",
	  "Check the shape that is asked for." },
	{ "limit", "a limit", "The device had room for it.",
	  "See torch.cuda.set_per_process_memory_fraction(); or another process has freed memory since." },
};

static void show_cause(const struct page *page, const json_t *oom)
{
	const json_t *amounts = json_object_get(oom, "bytes_by_cause");
	AUTO_LINE shares = { 0 };
	for (const struct cause *cause = causes; cause < causes + TCGD_LENGTH(causes); cause++) {
		bool has_amount = tcgd_json_get_int(amounts, cause->key) >= 0;
		if (has_amount)
			line_add(&shares, "%s%s %s", shares.length ? ", " : "", cause->name,
				 bytes_at(amounts, cause->key).text);
		if (!tcgd_json_is(oom, "cause", cause->key))
			continue;
		if (has_amount)
			page_say(page, STYLE_BAD, "  The cause is %s: %s %s.", cause->name,
				 bytes_at(amounts, cause->key).text, cause->finding);
		else
			page_say(page, STYLE_BAD, "  The cause is %s. %s", cause->name, cause->finding);
		page_say(page, STYLE_PLAIN, "  %s", cause->advice);
	}
	page_say(page, STYLE_PLAIN, "  In all: %s.%s", line_text(&shares),
		 tcgd_json_get_int(oom, "total_bytes") < 0 ? " A snapshot does not say what other processes held."
							   : "");
}

static json_t *place_row(const struct page *page, const json_t *place)
{
	(void)page;
	return json_pack("{so ss ss ss}", "place",
			 json_sprintf("%s/%s", pool_json_label(json_object_get(place, "pool_id")).text,
				      stream_label(tcgd_json_get_int(place, "stream")).text),
			 "inactive", bytes_at(place, "inactive_bytes").text, "largest usable block",
			 bytes_at(place, "largest_usable_block_bytes").text, "serves the request",
			 tcgd_json_get_bool(place, "serves_request") ? "yes" : "no");
}

static json_t *pinned_row(const struct page *page, const json_t *segment)
{
	const json_t *smallest = json_object_get(segment, "smallest_block");
	json_t *name = json_object_get(json_array_get(json_object_get(smallest, "tensors"), 0), "name");
	return json_pack("{sO ss ss sI ss sO* so}", "pinned segment", json_object_get(segment, "address"), "size",
			 bytes_at(segment, "reserved_bytes").text, "active", bytes_at(segment, "active_bytes").text,
			 "blocks", (json_int_t)tcgd_json_get_int(segment, "block_count"), "smallest",
			 bytes_at(smallest, "size_bytes").text, "name", name, "its stack",
			 stack_cell(page, json_object_get(smallest, "stack")));
}

void report_oom(const struct page *page, const json_t *oom)
{
	struct page brief = *page;
	brief.view.limit = page->view.limit == MEMORY_DEFAULT_LIMIT ? MAX_ROWS : page->view.limit;
	json_auto_t *site = stack_cell(page, json_object_get(oom, "stack"));
	page_say(page, STYLE_PLAIN,
		 "  %s%s was requested on device %jd at %s; that needed a new segment of %s, and the device had %s "
		 "free.",
		 tcgd_json_get_bool(oom, "request_is_exact") ? "" : "Up to ", bytes_at(oom, "request_bytes").text,
		 (intmax_t)tcgd_json_get_int(oom, "device"), json_string_value(site),
		 bytes_at(oom, "segment_bytes").text, bytes_at(oom, "free_bytes").text);
	if (tcgd_json_get_int(oom, "limit_bytes") >= 0)
		page_say(page, STYLE_PLAIN,
			 "  That is within the %s to which set_per_process_memory_fraction() limits this process.",
			 bytes_at(oom, "limit_bytes").text);
	show_cause(page, oom);
	if (json_array_size(json_object_get(oom, "places")))
		page_list(page, json_object_get(oom, "places"),
			  "<place,inactive,largest usable block,<serves the request", place_row);
	if (tcgd_json_is(oom, "cause", "fragmentation") && json_array_size(json_object_get(oom, "pinned_segments")))
		page_list(&brief, json_object_get(oom, "pinned_segments"),
			  "<pinned segment,size,active,blocks,smallest,<name,<its stack", pinned_row);
	else if (json_array_size(json_object_get(oom, "holders")))
		page_holders(&brief, oom);
}

bool is_about_memory(const json_t *stop)
{
	return tcgd_json_is(stop, "reason", "oom") || tcgd_json_is(stop, "reason", "memory");
}

void add_memory_headline(struct line *line, const json_t *stop)
{
	line_add(line, "Stop %jd, %s: device %jd ", (intmax_t)tcgd_json_get_int(stop, "number"),
		 tcgd_json_get_text(stop, "reason"), (intmax_t)tcgd_json_get_int(stop, "device"));
	if (tcgd_json_is(stop, "reason", "oom"))
		line_add(line, "is out of memory");
	else
		line_add(line, "meets rule %jd, `%s`, at the point '%s'", (intmax_t)tcgd_json_get_int(stop, "rule"),
			 tcgd_json_get_text(stop, "rule_text"),
			 tcgd_json_get_text(json_object_get(stop, "memory"), "point"));
}

static struct label fact_label(const char *name, const json_t *value)
{
	return strstr(name, "_bytes") ? bytes_label(json_integer_value(value))
				      : label_of("%jd", (intmax_t)json_integer_value(value));
}

void report_memory_stop(const struct output *output, const json_t *stop)
{
	const struct page page = { output,
				   NULL,
				   { MEMORY_DEFAULT_LIMIT, MEMORY_DEFAULT_STACK_DEPTH, TREE_STREAM, false } };
	const json_t *memory = json_object_get(stop, "memory");
	if (json_is_object(json_object_get(stop, "oom")))
		report_oom(&page, json_object_get(stop, "oom"));
	FOR_EACH_MEMBER(name, value, json_object_get(memory, "values")) {
		const json_t *before = json_object_get(json_object_get(memory, "previous"), name);
		say(output, "  %s is %s%s%s.", name, fact_label(name, value).text,
		    before ? ", and a step ago was " : "", before ? fact_label(name, before).text : "");
	}
}
