/* The layers-by-steps map: execution runs down each column, and the columns run to the right. */
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "repl/formats/insist.h"
#include "repl/report/format.h"
#include "repl/report/tensor/tensors.h"

#define WIDTH 1060
#define LEFT 370
#define TOP 20
#define MAX_CELL_WIDTH 70
#define MAX_ROW_HEIGHT 20
#define HEIGHT 400
#define TEXT_HEIGHT 12
#define MAX_LABEL 46
#define LETTER_WIDTH 7

/* As in a grid: empty, same, fine, unsure, bad and broken. */
static const char characters[] = " =~?x!";
static const char *const colours[] = { "", "--rule", "--c0", "--c1", "--c3", "--ink" };

struct picture {
	FILE *file;
	const struct map_legend *legend;
	const json_t *rows, *columns;
	double width, height; /* of a cell */
	double low, high;
	bool used[sizeof(characters)];
};

void add_layer(struct line *line, const json_t *row)
{
	const char *first = tcgd_json_get_text(row, "layer"), *last = tcgd_json_get_text(row, "through");
	size_t shared = 0;
	for (size_t i = 0; first[i] && first[i] == last[i]; i++)
		shared = first[i] == '.' || first[i] == ':' ? i : shared;
	line_add(line, "%s%s%s", first, *last ? " to " : "", last + shared);
}

void add_place(struct line *line, const json_t *row, bool with_rank)
{
	AUTO_LINE where = { 0 };
	if (with_rank)
		line_add(&where, ", rank %jd", (intmax_t)tcgd_json_get_int(row, "rank"));
	if (*tcgd_json_get_text(row, "point"))
		line_add(&where, ", point %s", tcgd_json_get_text(row, "point"));
	else if (tcgd_json_get_int(row, "step") >= 0)
		line_add(&where, ", step %jd", (intmax_t)tcgd_json_get_int(row, "step"));
	if (*tcgd_json_get_text(row, "phase"))
		line_add(&where, ", %s", tcgd_json_get_text(row, "phase"));
	if (tcgd_json_get_int(row, "call") > 0)
		line_add(&where, ", call %jd", (intmax_t)tcgd_json_get_int(row, "call"));
	line_add(line, "%s", *tcgd_json_get_text(row, "probe") ? tcgd_json_get_text(row, "probe") : "the tensor");
	if (where.length)
		line_add(line, " (%s)", line_text(&where) + 2);
}

static int by_size(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/** The least tenth of the cells share the faintest shade. Otherwise one tiny error would give all others one shade. */
static void find_range(struct picture *picture)
{
	TCGD_AUTO_FREE double *values = NULL;
	size_t count = 0;
	FOR_EACH_ITEM(i, row, picture->rows)
		FOR_EACH_ITEM(j, cell, json_object_get(row, "cells"))
			if (json_number_value(cell) > 0)
				*APPEND(values, count) = json_number_value(cell);
	if (values) {
		qsort(values, count, sizeof(*values), by_size);
		picture->low = values[count / 10];
		picture->high = values[count - 1];
	}
	if (picture->legend->least > 0) {
		picture->low = picture->legend->least;
		picture->high = fmax(picture->high, 100 * picture->low);
	}
}

static double opacity(const struct picture *picture, int mark, const json_t *cell)
{
	if (characters[mark] != '~' && characters[mark] != 'x')
		return 1;
	double faintest = characters[mark] == 'x' ? 0.3 : 0.15;
	double share = log(json_number_value(cell) / picture->low) / log(picture->high / picture->low);
	return faintest + (1 - faintest) * (share > 0 ? fmin(share, 1) : picture->high > picture->low ? 0 : 1);
}

static void add_column(struct line *line, const json_t *column)
{
	line_add(line, "%s", tcgd_json_get_text(column, "first"));
	if (!tcgd_json_is(column, "last", tcgd_json_get_text(column, "first")))
		line_add(line, " to %s", tcgd_json_get_text(column, "last"));
}

static void put_cell(struct picture *picture, size_t row_index, size_t column, const char *layer)
{
	const json_t *row = json_array_get(picture->rows, row_index),
		     *cell = json_array_get(json_object_get(row, "cells"), column);
	int mark = (int)(strchr(characters, tcgd_json_get_text(row, "marks")[column]) - characters);
	if (!mark)
		return;
	picture->used[mark] = true;
	AUTO_LINE tip = { 0 };
	line_add(&tip, "%s at ", layer);
	add_column(&tip, json_array_get(picture->columns, column));
	line_add(&tip, ": %s", picture->legend->marks[mark]);
	if (json_number_value(cell) > 0)
		line_add(&tip, ", %s %.3g", picture->legend->quantity, json_number_value(cell));
	fprintf(picture->file,
		"<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"var(%s)\" opacity=\"%.2f\"><title>",
		LEFT + (double)column * picture->width, TOP + (double)row_index * picture->height, picture->width - 1,
		picture->height - 1, colours[mark], opacity(picture, mark, cell));
	html_text(picture->file, line_text(&tip));
	fputs("</title></rect>\n", picture->file);
}

/** The end of a long text is kept, since that is where names differ. */
static void put_text(FILE *file, double x, double y, const char *attributes, const char *text, size_t limit)
{
	const char *start = strlen(text) > limit ? text + strlen(text) - limit + 1 : text;
	while ((*start & 0xc0) == 0x80 && start > text)
		start++;
	fprintf(file, "<text x=\"%.1f\" y=\"%.1f\" %s>%s", x, y, attributes, start == text ? "" : "&#8230;");
	html_text(file, start);
	fputs("</text>\n", file);
}

static void put_row(struct picture *picture, size_t index, bool is_start)
{
	const json_t *row = json_array_get(picture->rows, index);
	const char *phase = tcgd_json_get_text(row, "phase");
	double top = TOP + (double)index * picture->height, baseline = top + picture->height / 2 + 3.5;
	AUTO_LINE layer = { 0 };
	add_layer(&layer, row);
	if (*phase && (!index || !tcgd_json_is(json_array_get(picture->rows, index - 1), "phase", phase))) {
		fprintf(picture->file, "<path class=\"grid\" d=\"M0 %.1fH%d\"/>", top - 0.5, LEFT);
		put_text(picture->file, 0, baseline, "font-style=\"italic\"", phase, MAX_LABEL);
	}
	put_text(picture->file, LEFT - 8, baseline,
		 is_start ? "text-anchor=\"end\" font-weight=\"700\" style=\"fill:var(--bad)\"" : "text-anchor=\"end\"",
		 line_text(&layer), MAX_LABEL);
	for (size_t column = 0; column < json_array_size(picture->columns); column++)
		put_cell(picture, index, column, line_text(&layer));
}

static void put_axis(const struct picture *picture)
{
	size_t longest = 0;
	FOR_EACH_ITEM(i, column, picture->columns)
		longest = MAX(longest, strnlen(tcgd_json_get_text(column, "first"), 16));
	size_t every = (size_t)ceil((double)(longest + 2) * LETTER_WIDTH / picture->width);
	for (size_t i = 0; i < json_array_size(picture->columns); i += every)
		put_text(picture->file, LEFT + ((double)i + 0.5) * picture->width, TOP - 7, "text-anchor=\"middle\"",
			 tcgd_json_get_text(json_array_get(picture->columns, i), "first"), longest);
}

static void put_legend(const struct picture *picture, bool has_start)
{
	FILE *file = picture->file;
	for (size_t mark = 1; mark < TCGD_LENGTH(colours); mark++)
		if (picture->used[mark])
			fprintf(file, "<span class=\"key\"><i style=\"background:var(%s)\"></i>%s</span>",
				colours[mark], picture->legend->marks[mark]);
	if (has_start)
		fprintf(file, "<span class=\"key\"><i style=\"outline:2px solid var(--bad)\"></i> %s</span>",
			picture->legend->start);
	if (picture->high > picture->low)
		fprintf(file, "<span class=\"key faint\">faint to strong: %s from %.2g to %.2g</span>",
			picture->legend->quantity, picture->low, picture->high);
}

void html_map(FILE *file, const json_t *map, const struct map_legend *legend)
{
	struct picture picture = { .file = file,
				   .legend = legend,
				   .rows = json_object_get(map, "rows"),
				   .columns = json_object_get(map, "columns") };
	const json_t *start = json_object_get(map, "start");
	size_t rows = json_array_size(picture.rows);
	if (!rows)
		return;
	picture.width = fmin(MAX_CELL_WIDTH, (WIDTH - LEFT - 20) / (double)json_array_size(picture.columns));
	picture.height = fmin(MAX_ROW_HEIGHT, HEIGHT / (double)rows);
	find_range(&picture);
	fprintf(file,
		"<figure id=\"map\"><figcaption>%s</figcaption>\n<svg class=\"%s\" role=\"img\" aria-label=\"%s\" "
		"viewBox=\"0 0 %d "
		"%.0f\">\n",
		legend->title, picture.height < TEXT_HEIGHT ? "tight" : "", legend->title, WIDTH,
		TOP + (double)rows * picture.height + 6);
	put_axis(&picture);
	for (size_t i = 0; i < rows; i++)
		put_row(&picture, i, tcgd_json_get_int(start, "row") == (int64_t)i);
	if (start)
		fprintf(file,
			"<rect id=\"start\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" rx=\"3\" "
			"fill=\"none\" stroke=\"var(--bad)\" stroke-width=\"2.5\"/>\n",
			LEFT + (double)tcgd_json_get_int(start, "column") * picture.width - 3,
			TOP + (double)tcgd_json_get_int(start, "row") * picture.height - 3, picture.width + 5,
			picture.height + 5);
	fputs("</svg>\n", file);
	put_legend(&picture, start);
	fputs("</figure>\n", file);
}
