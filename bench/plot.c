/* Two panels, one above the other, that share a logarithmic axis of sizes. */
#include "plot.h"

#include <errno.h>
#include <string.h>

#define WIDTH 820
#define HEIGHT 640
#define LEFT 90
#define RIGHT 690 /* the legend follows */
#define PANEL 230 /* its height */
#define MARGIN 25 /* between the frame and the outer points */
#define LABEL_WIDTH 58
#define SERIES_MAX 3

struct series {
	const char *name;
	double values[SIZES_MAX];
};

struct panel {
	const char *title;
	int top;
	bool logarithmic;
	double low, high; /* the ends of its axis */
	unsigned count;
	struct series series[SERIES_MAX];
};

/* They differ in their dashes too, for print and for the colour-blind. */
static const struct {
	const char *colour, *dashes;
} styles[SERIES_MAX] = {
	{ "#0072b2", "none" },
	{ "#d55e00", "8 4" },
	{ "#009e73", "2 4" },
};

static double x_of(const struct plot *plot, unsigned i)
{
	const double first = log2((double)plot->points[0].size);
	const double range = log2((double)plot->points[plot->count - 1].size) - first;
	const double share = range > 0 ? (log2((double)plot->points[i].size) - first) / range : 0.5;

	return LEFT + MARGIN + share * (RIGHT - LEFT - 2 * MARGIN);
}

static double y_of(const struct panel *panel, double value)
{
	const double share = panel->logarithmic ? log(MAX(value, panel->low) / panel->low) /
							  log(panel->high / panel->low)
						: value / panel->high;

	return panel->top + PANEL * (1 - share);
}

/* Returns the first of 1, 2, 5, 10, 20 and so on, or their tenths, that is at least `value`. */
static double round_up(double value)
{
	const double power = pow(10, floor(log10(value)));

	return power * (value <= power ? 1 : value <= 2 * power ? 2 : value <= 5 * power ? 5 : 10);
}

static void draw_tick(FILE *out, const struct panel *panel, double value)
{
	const double y = y_of(panel, value);

	fprintf(out, "<path d='M%d %.1fH%d' stroke='#ddd'/>\n", LEFT, y, RIGHT);
	fprintf(out, "<text x='%d' y='%.1f' text-anchor='end'>%.10g</text>\n", LEFT - 8, y + 4,
		value);
}

/* Chooses the ends of the axis, and draws it. */
static void draw_values(const struct plot *plot, struct panel *panel)
{
	double least = INFINITY, most = 0;

	for (unsigned s = 0; s < panel->count; s++)
		for (unsigned i = 0; i < plot->count; i++) {
			const double value = panel->series[s].values[i];

			least = value > 0 ? MIN(least, value) : least;
			most = MAX(most, value);
		}
	if (!(most > 0))
		least = most = 1;
	if (panel->logarithmic) {
		const int first = (int)floor(log10(least)), last = (int)floor(log10(most)) + 1;

		panel->low = pow(10, first);
		panel->high = pow(10, last);
		for (int power = first; power <= last; power++)
			draw_tick(plot->file, panel, pow(10, power));
		for (int power = first; power < last && last - first < 4; power++) {
			draw_tick(plot->file, panel, 2 * pow(10, power));
			draw_tick(plot->file, panel, 5 * pow(10, power));
		}
	} else {
		const double step = round_up(most / 6);
		const int steps = (int)(most / step) + 1;

		panel->high = steps * step;
		for (int i = 0; i <= steps; i++)
			draw_tick(plot->file, panel, i * step);
	}
}

/* Leaves out a label that would touch the last one. */
static void draw_sizes(const struct plot *plot, const struct panel *panel)
{
	double free_from = 0;

	for (unsigned i = 0; i < plot->count; i++) {
		const double x = x_of(plot, i);
		char text[SIZE_TEXT];

		if (x < free_from)
			continue;
		free_from = x + LABEL_WIDTH;
		fprintf(plot->file, "<path d='M%.1f %dv%d' stroke='#ddd'/>\n", x, panel->top,
			PANEL);
		fprintf(plot->file, "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n", x,
			panel->top + PANEL + 18, size_text(text, plot->points[i].size));
	}
}

static void draw_series(const struct plot *plot, const struct panel *panel, unsigned s)
{
	const struct series *series = &panel->series[s];
	const int legend = panel->top + 16 + 22 * (int)s;
	FILE *out = plot->file;

	fprintf(out,
		"<path fill='none' stroke='%s' stroke-width='2' stroke-dasharray='%s' d='M%d %dh30",
		styles[s].colour, styles[s].dashes, RIGHT + 12, legend);
	for (unsigned i = 0; i < plot->count; i++)
		fprintf(out, " %c%.1f %.1f", i ? 'L' : 'M', x_of(plot, i),
			y_of(panel, series->values[i]));
	fprintf(out, "'/>\n<text x='%d' y='%d'>%s</text>\n", RIGHT + 48, legend + 4, series->name);
	for (unsigned i = 0; i < plot->count; i++)
		fprintf(out, "<circle cx='%.1f' cy='%.1f' r='3' fill='%s'/>\n", x_of(plot, i),
			y_of(panel, series->values[i]), styles[s].colour);
}

static void draw_panel(const struct plot *plot, struct panel *panel)
{
	draw_values(plot, panel);
	draw_sizes(plot, panel);
	fprintf(plot->file,
		"<rect x='%d' y='%d' width='%d' height='%d' fill='none' stroke='#888'/>\n", LEFT,
		panel->top, RIGHT - LEFT, PANEL);
	fprintf(plot->file, "<text x='%d' y='%d' font-weight='bold'>%s</text>\n", LEFT,
		panel->top - 8, panel->title);
	for (unsigned s = 0; s < panel->count; s++)
		draw_series(plot, panel, s);
}

static void draw_caveats(const struct plot *plot, const struct options *options, uint64_t errors)
{
	fprintf(plot->file, "<text x='%d' y='41' fill='#a00'>%s%s%s%s%s</text>\n", LEFT,
		options->rate ? "The load was set by --rate. " : "",
		options->limit ? "Held to --limit. " : "",
		options->verify ? "Includes --verify. " : "", errors ? "Some ops failed. " : "",
		plot->interrupted ? "Interrupted." : "");
}

static void draw(const struct plot *plot, const struct options *options)
{
	struct panel rates = {
		.title = "Rate, in MiB/s",
		.top = 70,
		.count = 1 + options->bidirectional,
		.series = { { .name = op_names[options->op] }, { .name = "reverse" } },
	};
	struct panel times = {
		.title = "Latency of the client's ops, in microseconds",
		.top = 358,
		.logarithmic = true,
		.count = 3,
		.series = { { .name = "p50" }, { .name = "p99" }, { .name = "p99.9" } },
	};
	uint64_t errors = 0;

	for (unsigned i = 0; i < plot->count; i++) {
		const struct point *point = &plot->points[i];

		rates.series[0].values[i] = mib_per_s(&point->figures, point->size);
		rates.series[1].values[i] = mib_per_s(&point->reverse, point->size);
		times.series[0].values[i] = us(point->figures.p50);
		times.series[1].values[i] = us(point->figures.p99);
		times.series[2].values[i] = us(point->figures.p999);
		errors += point->figures.errors + point->reverse.errors;
	}
	fprintf(plot->file,
		"<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d "
		"%d' "
		"font-family='sans-serif' font-size='13'>\n"
		"<rect width='100%%' height='100%%' fill='white'/>\n"
		"<text x='%d' y='24' font-size='17'>haul-bench: %s over %s</text>\n",
		WIDTH, HEIGHT, WIDTH, HEIGHT, LEFT, op_names[options->op],
		haul_transport_name(plot->transport));
	draw_caveats(plot, options, errors);
	draw_panel(plot, &rates);
	draw_panel(plot, &times);
	fprintf(plot->file,
		"<text x='%d' y='%d' text-anchor='middle'>Size of an op</text>\n</svg>\n",
		(LEFT + RIGHT) / 2, HEIGHT - 12);
}

static bool succeeded(bool success, const struct options *options)
{
	if (!success)
		complain("cannot write %s: %s", options->plot, strerror(errno));
	return success;
}

bool plot_open(struct plot *plot, const struct options *options)
{
	return !options->plot || succeeded((plot->file = fopen(options->plot, "ae")), options);
}

void plot_add(struct plot *plot, const struct report *report)
{
	unsigned i = plot->count++;

	for (; i && plot->points[i - 1].size > report->shape.size; i--)
		plot->points[i] = plot->points[i - 1];
	plot->points[i] = (struct point){ report->shape.size, report->figures, report->reverse };
	plot->interrupted = report->interrupted;
	plot->transport = report_transport(report);
}

bool plot_close(struct plot *plot, const struct options *options)
{
	bool sound = true;

	if (!plot->file)
		return true;
	if (plot->count) {
		sound = !ftruncate(fileno(plot->file), 0) ||
			errno == EINVAL; /* a pipe gives that */
		draw(plot, options);
		sound &= !ferror(plot->file);
	}
	return succeeded(!fclose(plot->file) && sound, options);
}
