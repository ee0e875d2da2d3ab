/* Who holds the tensors that a line of the program has allocated. */
#include "repl/report/memory/page.h"

#define MAX_SITES 5
/* A holder is named if it has at least this part of what the largest one of its site has. */
#define MINOR_HOLDER 4
/* The same for a site, against the first. */
#define MINOR_SITE 20

static void say_holder(const struct page *page, const json_t *site, const json_t *holder)
{
	AUTO_LINE line = { 0 };
	json_auto_t *where = site_cell(site);
	const char *function = tcgd_json_get_text(holder, "function"), *owner = tcgd_json_get_text(holder, "class"),
		   *path = tcgd_json_get_text(holder, "path");
	bool is_garbage = tcgd_json_is(holder, "kind", "garbage");
	line_add(&line, "  ");
	if (json_object_get(site, "held_at"))
		line_add(&line, "At '%s', ", tcgd_json_get_text(site, "held_at"));
	line_add(&line, "%s", bytes_at(holder, "size_bytes").text);
	if (json_is_string(json_object_get(site, "site")))
		line_add(&line, " from %s", json_string_value(where));
	line_add(&line, " is %s `%s`",
		 tcgd_json_get_bool(holder, "saved") ? "saved for the backward pass of" : "held by", path);
	if (*function)
		line_add(&line, " in %s()", function);
	if (*owner && strncmp(path, owner, strlen(owner)) != 0)
		line_add(&line, ", through an instance of %s", owner);
	if (is_garbage)
		line_add(&line, ", which is garbage in a reference cycle");
	else if (tcgd_json_is(holder, "kind", "native"))
		line_add(&line, ", to which no variable leads: native code or an unfinished expression has it");
	page_say(page, is_garbage ? STYLE_BAD : STYLE_PLAIN, "%s.", line_text(&line));
}

void page_held_by(const struct page *page, const json_t *report, const char *list, const char *weight)
{
	const json_t *sites = json_object_get(report, list), *garbage = json_object_get(report, "garbage");
	int64_t largest = tcgd_json_get_int(json_array_get(sites, 0), weight);
	bool has_garbage = tcgd_json_get_int(garbage, "size_bytes") > largest / MINOR_SITE;
	FOR_EACH_ITEM(i, site, sites) {
		if (i == MAX_SITES || tcgd_json_get_int(site, weight) < largest / MINOR_SITE)
			break;
		const json_t *holders = json_object_get(site, "held_by");
		int64_t most = tcgd_json_get_int(json_array_get(holders, 0), "size_bytes");
		FOR_EACH_ITEM(j, holder, holders) {
			if (tcgd_json_get_int(holder, "size_bytes") < most / MINOR_HOLDER)
				break;
			say_holder(page, site, holder);
			has_garbage |= garbage && tcgd_json_is(holder, "kind", "garbage");
		}
	}
	if (has_garbage)
		page_say(page, STYLE_PLAIN,
			 "  Only Python's garbage collector could free %s, and %s. Break the cycle, or call "
			 "gc.collect().",
			 bytes_at(garbage, "size_bytes").text,
			 tcgd_json_get_bool(garbage, "collector_enabled") ? "it takes no heed of GPU memory"
									  : "it has been turned off");
}
