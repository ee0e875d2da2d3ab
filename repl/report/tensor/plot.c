/* The plot of error by layer: one step's tensors from left to right, and their relative L2 distances on a log scale. */
#include <ctype.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "repl/formats/insist.h"
#include "repl/report/format.h"
#include "repl/report/tensor/tensors.h"
#include "runtime/base/names.h"

#define WIDTH 1060
#define LEFT 52
#define RIGHT 1040
#define MARKS 31 /* the baseline of the first mark's label */
#define TOP 52
#define BOTTOM 286 /* of the log scale */
#define FLOOR 304  /* where an error of 0 is drawn */
#define HEIGHT 332
#define MAX_COLUMNS 494
#define MAX_DECADES 12
#define MAX_MARKS 2
#define MAX_LABEL 18
#define LETTER_WIDTH 6.6

/** The tensors that share a place on the axis. It has the largest of each figure, so that no peak is lost. */
struct slot {
	const json_t *first, *worst, *owner; /* the last has the largest own error */
	double error, own, band;
	const char *mark; /* why it is ringed, or null */
};

struct plot {
	FILE *file;
	struct slot *slots;
	size_t count;
	int low, high; /* the scale's ends, as exponents of ten */
};

static double x_of(const struct plot *plot, double slot)
{
	return LEFT + (slot + 0.5) * (RIGHT - LEFT) / (double)plot->count;
}

static double y_of(const struct plot *plot, double error)
{
	double share = (log10(error) - plot->low) / (plot->high - plot->low);
	return error > 0 ? BOTTOM - fmax(0, fmin(share, 1)) * (BOTTOM - TOP) : FLOOR;
}

static bool is_same_in(const json_t *a, const json_t *b, const char *key)
{
	return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/** `jump` is the row at which the distance jumps, if that is in this step. */
static void fill_slots(struct plot *plot, const json_t *points, const json_t *jump)
{
	FOR_EACH_ITEM(i, point, points) {
		struct slot *slot = &plot->slots[i * plot->count / json_array_size(points)];
		double error = tcgd_json_get_real(point, "rel_l2"), own = tcgd_json_get_real(point, "own_rel_l2");
		const char *mark = json_string_value(json_object_get(point, "mark"));
		if (!mark && is_same_in(point, jump, "probe") && is_same_in(point, jump, "call"))
			mark = "the jump";
		if (!slot->first)
			*slot = (struct slot){ point, point, point, NAN, NAN, NAN, NULL };
		/* The band is that of the tensor that is drawn, and one with a mark always is. */
		if (!slot->mark && (mark || !(error <= slot->error))) {
			slot->worst = point;
			slot->error = error;
			slot->band = tcgd_json_get_real(point, "rounding_rel_l2");
			slot->mark = mark;
		}
		slot->owner = own > slot->own || isnan(slot->own) ? point : slot->owner;
		slot->own = fmax(slot->own, own);
	}
}

/** @return Whether there is an error to draw. */
static bool find_scale(struct plot *plot)
{
	double least = INFINITY, most = 0;
	bool has_error = false;
	for (const struct slot *slot = plot->slots; slot < plot->slots + plot->count; slot++) {
		const double values[] = { slot->error, slot->band };
		has_error |= slot->error > 0;
		for (size_t i = 0; i < TCGD_LENGTH(values); i++) {
			least = values[i] > 0 ? fmin(least, values[i]) : least;
			most = isfinite(values[i]) ? fmax(most, values[i]) : most;
		}
	}
	plot->high = most > 0 ? (int)floor(log10(most)) + 1 : 0;
	plot->low = most > 0 ? (int)floor(log10(least)) - 1 : -1;
	plot->low = MAX(plot->low, plot->high - MAX_DECADES);
	return has_error;
}

static void put_scale(const struct plot *plot)
{
	for (int exponent = plot->low - 1; exponent <= plot->high; exponent++) {
		double y = exponent < plot->low ? FLOOR : y_of(plot, pow(10, exponent));
		fprintf(plot->file,
			"<path class=\"grid\" d=\"M%d %.1fH%d\"/><text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">", LEFT,
			y, RIGHT, LEFT - 6, y + 4);
		if (exponent < plot->low || abs(exponent) <= 2)
			fprintf(plot->file, "%g</text>\n", exponent < plot->low ? 0 : pow(10, exponent));
		else
			fprintf(plot->file, "1e%d</text>\n", exponent);
	}
}

/** The layer that a probe is in: its first number with the name before that, as in "layers.3"; else its module. */
static void layer_of(const char *probe, char label[MAX_LABEL + 1])
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(probe, &length);
	const char *end = probe + length, *start = probe;
	if (role >= TCGD_ROLE_PARAM && role <= TCGD_ROLE_ATTR)
		end = memrchr(probe, '.', length) ?: end;
	for (const char *part = probe, *before = probe; part < end; part += strcspn(part, ".:") + 1) {
		bool is_number = isdigit((unsigned char)*part);
		start = is_number ? before : part;
		before = part;
		if (is_number)
			end = part + strcspn(part, ".:");
	}
	start = MAX(start, end - MIN(end - probe, MAX_LABEL));
	while ((*start & 0xc0) == 0x80 && start < end)
		start++;
	snprintf(label, MAX_LABEL + 1, "%.*s", (int)(end - start), start);
}

/** A tick where a layer starts, with its name if there is room; and the same at the top for each phase. */
static void put_layers(const struct plot *plot)
{
	char last[MAX_LABEL + 1] = "", label[MAX_LABEL + 1];
	const char *last_phase = "";
	double free_below = 0, free_above = 0;
	for (size_t i = 0; i < plot->count; i++) {
		const char *phase = tcgd_json_get_text(plot->slots[i].first, "phase");
		double x = x_of(plot, (double)i - 0.5);
		if (strcmp(phase, last_phase) != 0 && x >= free_above) {
			fprintf(plot->file,
				"<path class=\"grid\" d=\"M%.1f 6V%d\"/><text x=\"%.1f\" y=\"17\" "
				"font-style=\"italic\">%s</text>\n",
				x, FLOOR, x + 4, phase);
			free_above = x + LETTER_WIDTH * (double)strlen(phase) + 8;
			last_phase = phase;
		}
		layer_of(tcgd_json_get_text(plot->slots[i].first, "probe"), label);
		double end = x + LETTER_WIDTH * (double)strlen(label) + 10;
		if (*label && strcmp(label, last) != 0) {
			bool fits = x >= free_below && end <= WIDTH + 6;
			fprintf(plot->file, "<path class=\"grid\" d=\"M%.1f %dv%d\"/>", x, FLOOR, fits ? 22 : 6);
			if (fits) {
				fprintf(plot->file, "<text x=\"%.1f\" y=\"%d\">", x + 3, FLOOR + 20);
				html_text(plot->file, label);
				fputs("</text>\n", plot->file);
				free_below = end;
			}
			memcpy(last, label, sizeof(last));
		}
	}
}

/** @return Whether there is a band. */
static bool put_band(const struct plot *plot)
{
	bool any = false;
	fprintf(plot->file, "<path id=\"band\" fill=\"var(--c2)\" opacity=\"0.18\" d=\"M%d %d", LEFT, FLOOR);
	for (size_t i = 0; i < plot->count; i++) {
		any |= plot->slots[i].band > 0;
		fprintf(plot->file, "V%.1fH%.1f", y_of(plot, plot->slots[i].band), x_of(plot, (double)i + 0.5));
	}
	fprintf(plot->file, "V%dZ\"/>\n", FLOOR);
	return any;
}

static void put_dot(const struct plot *plot, size_t index, double error, double radius, const char *colour)
{
	fprintf(plot->file, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%.1f\" fill=\"var(%s)\"/>", x_of(plot, (double)index),
		y_of(plot, error), radius, colour);
}

/** @return Whether any tensor has an error of its own. */
static bool put_errors(const struct plot *plot)
{
	bool has_own = false;
	double radius = plot->count > 150 ? 1.6 : 2.8;
	fputs("<g id=\"own\">", plot->file);
	for (size_t i = 0; i < plot->count; i++) {
		if (!(plot->slots[i].own > 0))
			continue;
		has_own = true;
		fprintf(plot->file, "<path stroke=\"var(--c1)\" stroke-width=\"%.1f\" d=\"M%.1f %dV%.1f\"/>",
			fmin(10, fmax(2, 0.5 * (RIGHT - LEFT) / (double)plot->count)), x_of(plot, (double)i), FLOOR,
			y_of(plot, plot->slots[i].own));
	}
	fputs("</g>\n<path id=\"built-up\" fill=\"none\" stroke=\"var(--c0)\" stroke-linejoin=\"round\" d=\"",
	      plot->file);
	for (size_t i = 0, drawn = 0; i < plot->count; i++)
		if (!isnan(plot->slots[i].error))
			fprintf(plot->file, "%c%.1f %.1f", drawn++ ? 'L' : 'M', x_of(plot, (double)i),
				y_of(plot, plot->slots[i].error));
	fputs("\"/>\n", plot->file);
	for (size_t i = 0; i < plot->count; i++) {
		const struct slot *slot = &plot->slots[i];
		if (!isnan(slot->error))
			put_dot(plot, i, slot->error, radius, isinf(slot->error) ? "--ink" : "--c0");
	}
	return has_own;
}

/** A ring, with a line up to its label. Each label has a row of its own above the scale. */
static void put_mark(const struct plot *plot, size_t index, int row)
{
	const struct slot *slot = &plot->slots[index];
	double x = x_of(plot, (double)index), y = y_of(plot, slot->error), baseline = MARKS + 14 * row;
	bool is_right = x > WIDTH / 2.0;
	fprintf(plot->file,
		"\n<g class=\"mark\" fill=\"none\" stroke=\"var(--bad)\"><circle cx=\"%.1f\" cy=\"%.1f\" r=\"6\" "
		"stroke-width=\"2\"/><path d=\"M%.1f %.1fV%.1f\"/><text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\" "
		"font-weight=\"700\" stroke=\"none\" style=\"fill:var(--bad)\">%s: ",
		x, y, x, baseline - 9, fmax(y - 6, baseline - 9), x + (is_right ? -9 : 9), baseline,
		is_right ? "end" : "start", slot->mark);
	html_text(plot->file, tcgd_json_get_text(slot->worst, "probe"));
	fputs("</text></g>\n", plot->file);
}

/** A strip that shows the figures when the pointer is over it. */
static void put_tip(const struct plot *plot, size_t index)
{
	const struct slot *slot = &plot->slots[index];
	AUTO_LINE tip = { 0 };
	line_add(&tip, "%s", tcgd_json_get_text(slot->worst, "probe"));
	if (!isnan(slot->error))
		line_add(&tip, isinf(slot->error) ? ": NaN or Inf" : ": built up %.2g", slot->error);
	if (slot->band > 0)
		line_add(&tip, ", rounding explains %.2g", slot->band);
	if (slot->own > 0)
		line_add(&tip, "; own %.2g%s%s", slot->own, slot->owner == slot->worst ? "" : " in ",
			 slot->owner == slot->worst ? "" : tcgd_json_get_text(slot->owner, "probe"));
	fprintf(plot->file, "<rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\" opacity=\"0\"><title>",
		x_of(plot, (double)index - 0.5), TOP, (RIGHT - LEFT) / (double)plot->count, FLOOR - TOP + 4);
	html_text(plot->file, line_text(&tip));
	fputs("</title></rect>\n", plot->file);
}

static void put_key(FILE *file, bool shown, const char *style, const char *meaning)
{
	if (shown)
		fprintf(file, "<span class=\"key\"><i style=\"%s\"></i>%s</span>", style, meaning);
}

bool html_plot(FILE *file, const json_t *answer)
{
	const json_t *profile = json_object_get(answer, "profile"), *jump = json_object_get(answer, "jump");
	const json_t *points = json_object_get(profile, "points"), *place = json_object_get(profile, "place");
	size_t count = MIN(json_array_size(points), MAX_COLUMNS);
	TCGD_AUTO_FREE struct slot *slots = new_array(count, sizeof(*slots));
	struct plot plot = { .file = file, .slots = slots, .count = count };
	fill_slots(&plot, points, is_same_in(place, jump, "step") && is_same_in(place, jump, "rank") ? jump : NULL);
	if (!find_scale(&plot))
		return false;
	AUTO_LINE title = { 0 };
	line_add(&title, "Error by layer, as %srelative L2",
		 tcgd_json_get_int(answer, "estimated") > 0 ? "estimated " : "");
	if (*tcgd_json_get_text(place, "point"))
		line_add(&title, ", at point %s", tcgd_json_get_text(place, "point"));
	else if (tcgd_json_get_int(place, "step") >= 0)
		line_add(&title, ", in step %jd", (intmax_t)tcgd_json_get_int(place, "step"));
	if (json_array_size(json_object_get(answer, "ranks")) > 1)
		line_add(&title, " of rank %jd", (intmax_t)tcgd_json_get_int(place, "rank"));
	fputs("<figure id=\"plot\"><figcaption>", file);
	html_text(file, line_text(&title));
	fprintf(file, "</figcaption>\n<svg role=\"img\" aria-label=\"Error by layer\" viewBox=\"0 0 %d %d\">\n", WIDTH,
		HEIGHT);
	bool has_band = put_band(&plot), has_nonfinite = false;
	put_scale(&plot);
	put_layers(&plot);
	bool has_own = put_errors(&plot);
	for (size_t i = 0, marks = 0; i < count; i++) {
		has_nonfinite |= isinf(slots[i].error) != 0;
		if (slots[i].mark && marks < MAX_MARKS)
			put_mark(&plot, i, (int)marks++);
	}
	for (size_t i = 0; i < count; i++)
		put_tip(&plot, i);
	fputs("</svg>\n", file);
	put_key(file, true, "background:var(--c0)", "built up: the tensor against the reference's");
	put_key(file, has_own, "background:var(--c1)", "own: what it adds to the largest error before it");
	put_key(file, has_band, "background:var(--c2);opacity:0.3", "what rounding explains");
	put_key(file, has_nonfinite, "background:var(--ink)", "NaN or Inf");
	fputs("</figure>\n", file);
	return true;
}
