/* One state of the allocator: its pools, its blocks, one address, and what has leaked into it. */
#include "repl/report/chart.h"
#include "repl/report/memory/page.h"

#define PICTURE_WIDTH 48

struct picture {
	char cells[PICTURE_WIDTH + 1];
};

/** A cell that mixes states is '+', so neither a small block nor a small hole is lost. */
static struct picture draw_segment(const json_t *segment)
{
	struct picture picture = { { 0 } };
	const json_t *layout = json_object_get(segment, "layout");
	double size = tcgd_json_get_real(segment, "reserved_bytes"), start = 0;
	memset(picture.cells, '?', PICTURE_WIDTH);
	for (size_t i = 0; size > 0 && i < json_array_size(layout); i++) {
		const char *state = json_string_value(json_array_get(json_array_get(layout, i), 0));
		double end = start + json_number_value(json_array_get(json_array_get(layout, i), 1));
		char mark = strcmp(state, "inactive") == 0 ? '.' : strcmp(state, "awaiting_free") == 0 ? '~' : '#';
		for (int cell = start < size ? (int)(start * PICTURE_WIDTH / size) : PICTURE_WIDTH;
		     cell < PICTURE_WIDTH && cell * size < end * PICTURE_WIDTH; cell++)
			picture.cells[cell] = picture.cells[cell] == '?' || picture.cells[cell] == mark ? mark : '+';
		start = end;
	}
	return picture;
}

static void draw_segment_svg(FILE *html, const json_t *segment, size_t place)
{
	double scale = 760 / (tcgd_json_get_real(segment, "reserved_bytes") ?: 1), left = 290, drawn = 0;
	fprintf(html, "<text x=\"0\" y=\"%zu\">", 18 * place + 12);
	html_text(html, label_of("%s  %s of %s", tcgd_json_get_text(segment, "address"),
				 bytes_at(segment, "active_bytes").text, bytes_at(segment, "reserved_bytes").text)
				.text);
	fprintf(html, "</text><rect x=\"290\" y=\"%zu\" width=\"760\" height=\"14\" style=\"fill:var(--rule)\"/>",
		18 * place);
	FOR_EACH_ITEM(i, item, json_object_get(segment, "layout")) {
		const char *state = json_string_value(json_array_get(item, 0));
		double width = scale * json_number_value(json_array_get(item, 1));
		if (strcmp(state, "inactive") != 0 && left + width > drawn) {
			drawn = left + (width < 1 ? 1 : width);
			fprintf(html,
				"<rect x=\"%.1f\" y=\"%zu\" width=\"%.1f\" height=\"14\" style=\"fill:var(--c%d)\"/>",
				left, 18 * place, drawn - left, strcmp(state, "awaiting_free") == 0);
		}
		left += width;
	}
}

static int compare_idleness(const void *a, const void *b)
{
	const json_t *x = *(const json_t *const *)a, *y = *(const json_t *const *)b;
	double first = tcgd_json_get_real(x, "reserved_bytes") - tcgd_json_get_real(x, "active_bytes"),
	       second = tcgd_json_get_real(y, "reserved_bytes") - tcgd_json_get_real(y, "active_bytes");
	return first != second ? (first < second ? 1 : -1)
			       : strcmp(tcgd_json_get_text(x, "address"), tcgd_json_get_text(y, "address"));
}

static void show_segments(const struct page *page, const json_t *segments)
{
	size_t count = json_array_size(segments), shown = count < page->view.limit ? count : page->view.limit;
	TCGD_AUTO_FREE const json_t **order = new_array(count, sizeof(void *));
	for (size_t i = 0; i < count; i++)
		order[i] = json_array_get(segments, i);
	if (shown < count)
		qsort(order, count, sizeof(void *), compare_idleness);
	if (page->html)
		fprintf(page->html, "<figure><svg viewBox=\"0 0 1060 %zu\" role=\"img\" aria-label=\"segments\">",
			18 * shown);
	for (size_t i = 0; i < shown; i++) {
		if (page->html)
			draw_segment_svg(page->html, order[i], i);
		else
			say(page->output, "      %s [%s] %10s of %s%s", tcgd_json_get_text(order[i], "address"),
			    draw_segment(order[i]).cells, bytes_at(order[i], "active_bytes").text,
			    bytes_at(order[i], "reserved_bytes").text,
			    tcgd_json_get_bool(order[i], "expandable") ? ", expandable" : "");
	}
	if (page->html)
		fputs("</svg></figure>\n", page->html);
	if (shown < count)
		page_say(page, STYLE_FAINT, "      %zu of %zu segments, the most idle first; --limit shows more", shown,
			 count);
}

static void add_totals(struct line *line, const json_t *row)
{
	line_add(line, ": %s reserved, %s allocated", bytes_at(row, "reserved_bytes").text,
		 bytes_at(row, "allocated_bytes").text);
	if (tcgd_json_get_int(row, "awaiting_free_bytes"))
		line_add(line, ", %s awaiting free", bytes_at(row, "awaiting_free_bytes").text);
	line_add(line, ", %s inactive", bytes_at(row, "inactive_bytes").text);
	if (tcgd_json_get_int(row, "inactive_block_count") > 1)
		line_add(line, " in %jd blocks of at most %s", (intmax_t)tcgd_json_get_int(row, "inactive_block_count"),
			 bytes_at(row, "largest_inactive_block_bytes").text);
}

static void show_owners(const struct page *page, const json_t *pool)
{
	const json_t *graphs = json_object_get(pool, "graphs"), *stack = json_object_get(pool, "stack");
	size_t count = json_array_size(graphs), gone = 0;
	FOR_EACH_ITEM(i, graph, graphs) {
		json_auto_t *site = stack_cell(page, json_object_get(graph, "stack"));
		gone += tcgd_json_is(graph, "state", "gone");
		if (i < page->view.limit)
			page_say(page, STYLE_PLAIN, "    graph %jd (%s), captured at %s",
				 (intmax_t)tcgd_json_get_int(graph, "number"), tcgd_json_get_text(graph, "state"),
				 json_string_value(site));
	}
	if (count > page->view.limit)
		page_say(page, STYLE_FAINT, "    %zu of %zu graphs", page->view.limit, count);
	if (count && gone == count)
		page_say(page, STYLE_BAD, "    Its graphs are gone; %s.",
			 tcgd_json_get_int(pool, "active_bytes") ? "tensors that outlived them keep the pool"
								 : "torch.cuda.empty_cache() releases it");
	json_auto_t *site = stack_cell(page, stack);
	if (!count && json_array_size(stack))
		page_say(page, STYLE_PLAIN, "    allocated under %s", json_string_value(site));
}

static void show_pool(const struct page *page, const json_t *pool)
{
	const json_t *streams = json_object_get(pool, "streams");
	AUTO_LINE line = { 0 };
	line_add(&line, "  %s (%s)", pool_json_label(json_object_get(pool, "pool_id")).text,
		 tcgd_json_get_text(pool, "kind"));
	add_totals(&line, pool);
	page_say(page, STYLE_STRONG, "%s", line_text(&line));
	show_owners(page, pool);
	for (size_t i = 0; i < json_array_size(streams) && page->view.depth == TREE_STREAM; i++) {
		const json_t *stream = json_array_get(streams, i);
		line_clear(&line);
		line_add(&line, "    %s", stream_label(tcgd_json_get_int(stream, "stream")).text);
		if (json_array_size(streams) > 1)
			add_totals(&line, stream);
		page_say(page, STYLE_PLAIN, "%s", line_text(&line));
		show_segments(page, json_object_get(stream, "segments"));
	}
}

void report_pools(const struct page *page, const json_t *report)
{
	const json_t *devices = json_object_get(report, "devices"), *pools = json_object_get(report, "pools");
	FOR_EACH_ITEM(i, device, devices) {
		AUTO_LINE line = { 0 };
		line_add(&line, "device[%jd]", (intmax_t)tcgd_json_get_int(device, "device"));
		add_totals(&line, device);
		page_say(page, STYLE_STRONG, "%s", line_text(&line));
		if (tcgd_json_get_int(device, "total_bytes") >= 0)
			page_say(page, STYLE_PLAIN,
				 "  The device has %s free of %s; %s is in use outside this allocator.",
				 bytes_at(device, "free_bytes").text, bytes_at(device, "total_bytes").text,
				 bytes_at(device, "cuda_allocator_residual_bytes").text);
		for (size_t j = 0; j < json_array_size(pools) && page->view.depth >= TREE_POOL; j++)
			if (tcgd_json_get_int(json_array_get(pools, j), "device") ==
			    tcgd_json_get_int(device, "device"))
				show_pool(page, json_array_get(pools, j));
	}
	if (!json_array_size(pools))
		page_say(page, STYLE_PLAIN, "The allocator holds no memory.");
	else if (page->view.depth == TREE_STREAM)
		page_say(page, STYLE_FAINT,
			 page->html ? "Blue is allocated, orange awaiting free and grey inactive."
				    : "# allocated   ~ awaiting free   . inactive   + mixed");
	if (json_is_object(json_object_get(report, "oom"))) {
		page_heading(page, "The last failed request");
		report_oom(page, json_object_get(report, "oom"));
	}
}

static json_t *tensors_cell(const json_t *block)
{
	const json_t *tensors = json_object_get(block, "tensors");
	size_t count = json_array_size(tensors);
	return !count ? NULL
		      : tcgd_json_format("%s%s", tcgd_json_get_text(json_array_get(tensors, 0), "name"),
					 count > 1 ? label_of(" and %zu more", count - 1).text : "");
}

static json_t *block_row(const struct page *page, const json_t *block)
{
	bool inactive = tcgd_json_is(block, "state", "inactive");
	return json_pack("{sO sO ss sO ss ss sO so* so}", "address", json_object_get(block, "address"), "device",
			 json_object_get(block, "device"), "pool",
			 pool_json_label(json_object_get(block, "pool_id")).text + strlen("pool"), "stream",
			 json_object_get(block, "stream"), "size", bytes_at(block, "size_bytes").text, "requested",
			 inactive ? "-" : bytes_at(block, "requested_bytes").text, "state",
			 json_object_get(block, "state"), "name", tensors_cell(block), "stack",
			 inactive ? json_null() : stack_cell(page, json_object_get(block, "stack")));
}

void report_blocks(const struct page *page, const json_t *report)
{
	page_list(page, json_object_get(report, "blocks"),
		  "<address,device,<pool,stream,size,requested,<state,<name,<stack", block_row);
}

static json_t *event_row(const struct page *page, const json_t *event)
{
	return json_pack("{sO sO ss so}", "action", json_object_get(event, "action"), "address",
			 json_object_get(event, "address"), "size", bytes_at(event, "size_bytes").text, "stack",
			 stack_cell(page, json_object_get(event, "stack")));
}

void report_whatis(const struct page *page, const json_t *report)
{
	const json_t *blocks = json_object_get(report, "blocks"), *events = json_object_get(report, "events");
	if (!json_array_size(blocks))
		page_say(page, STYLE_STRONG, "%s is in none of the allocator's segments.",
			 tcgd_json_get_text(report, "address"));
	FOR_EACH_ITEM(i, block, blocks) {
		int64_t offset = tcgd_json_get_int(block, "offset"),
			requested = tcgd_json_get_int(block, "requested_bytes");
		page_say(page, STYLE_STRONG, "%s is byte %jd of a block of %s (%s) in device[%jd]/%s/%s.",
			 tcgd_json_get_text(report, "address"), (intmax_t)offset, bytes_at(block, "size_bytes").text,
			 tcgd_json_get_text(block, "state"), (intmax_t)tcgd_json_get_int(block, "device"),
			 pool_json_label(json_object_get(block, "pool_id")).text,
			 stream_label(tcgd_json_get_int(block, "stream")).text);
		if (requested && offset >= requested)
			page_say(page, STYLE_BAD, "  That is past the %jd bytes that were requested.",
				 (intmax_t)requested);
		FOR_EACH_ITEM(j, tensor, json_object_get(block, "tensors")) {
			AUTO_LINE type = { 0 };
			if (json_object_get(tensor, "dtype"))
				add_tensor_type(&type, tensor);
			page_say(page, STYLE_PLAIN, "  It holds %s%s%s.", tcgd_json_get_text(tensor, "name"),
				 type.length ? ", " : "", line_text(&type));
		}
		page_stack(page, json_object_get(block, "stack"));
	}
	if (json_array_size(events)) {
		page_heading(page, "The last events at this address, the latest first");
		page_list(page, events, "<action,<address,size,<stack", event_row);
	}
}

static json_t *leak_row(const struct page *page, const json_t *leak)
{
	const json_t *rate = json_object_get(leak, "bytes_per_step");
	AUTO_LINE digits = { 0 };
	struct label plain = label_of("%.0f", json_number_value(rate));
	for (size_t i = 0, length = strlen(plain.text); i < length; i++)
		line_add(&digits, "%s%c", i && (length - i) % 3 == 0 ? "," : "", plain.text[i]);
	json_t *stack = json_object_get(leak, "stack");
	return json_pack("{ss* ss sO sO sO so}", "bytes per step", json_is_number(rate) ? line_text(&digits) : NULL,
			 "growth", change_at(leak, "growth_bytes").text, "new blocks",
			 json_object_get(leak, "growth_blocks"), "blocks now", json_object_get(leak, "block_count"),
			 "device", json_object_get(leak, "device"), "site", stack_cell(page, stack));
}

void report_leaks(const struct page *page, const json_t *report)
{
	const json_t *leaks = json_object_get(report, "leaks");
	AUTO_LINE range = { 0 };
	if (tcgd_json_get_int(report, "steps") > 0)
		line_add(&range, " over %s%s", count_at(report, "steps", "step").text,
			 tcgd_json_is(report, "steps_from", "recurrence") ? " (counted from what repeats in the trace)"
									  : "");
	if (*tcgd_json_get_text(report, "from"))
		line_add(&range, ", from '%s' to '%s'", tcgd_json_get_text(report, "from"),
			 tcgd_json_get_text(report, "to"));
	page_say(page, json_array_size(leaks) ? STYLE_BAD : STYLE_GOOD,
		 json_array_size(leaks) ? "Memory grows%s:" : "No site grows%s.", line_text(&range));
	if (json_array_size(leaks))
		page_list(page, leaks, "bytes per step,growth,new blocks,blocks now,device,<site", leak_row);
	page_held_by(page, report, "leaks", "growth_bytes");
	page_warnings(page, report);
}
