/* Draws the progress bar: percentage, bytes, rate and time left. Runs on the main thread. */
#include "cli/progress.h"

#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "cli/cli.h"

#define INTERVAL_NS (NS_PER_S / 5)
#define SMOOTHING 0.1     /* the weight of the latest interval */
#define STALL_NS NS_PER_S /* without progress, after which the rate is 0 */
#define COLUMNS_DEFAULT 80
#define BAR_MIN 5
#define BAR_MAX 50
#define SECONDS_MAX (100 * 3600)

static void draw(const struct progress *progress)
{
	const uint64_t total = MAX(progress->total, progress->done);
	const double share = total ? (double)progress->done / (double)total : 0;
	const double left = (double)(total - progress->done);
	char done[SIZE_TEXT], all[SIZE_TEXT], rate[SIZE_TEXT], time[32] = "-:--:--";
	char pace[sizeof("waiting for ") + HAUL_ADDRESS_MAX], text[sizeof(pace) + 64];
	struct winsize window;

	if (left < progress->rate * SECONDS_MAX) {
		const unsigned seconds = (unsigned)(left / progress->rate + 0.5);

		snprintf(time, sizeof(time), "%u:%02u:%02u", seconds / 3600, seconds / 60 % 60,
			 seconds % 60);
	}

	if (progress->awaited)
		snprintf(pace, sizeof(pace), "waiting for %s", progress->awaited);
	else
		snprintf(pace, sizeof(pace), "%10s/s %s left", size_text(rate, progress->rate),
			 time);

	const int length = snprintf(text, sizeof(text), "%3d%% %10s of %s %s", (int)(100 * share),
				    size_text(done, (double)progress->done),
				    size_text(all, (double)total), pace);
	const bool known = !ioctl(STDERR_FILENO, TIOCGWINSZ, &window) && window.ws_col;
	const int columns = (known ? window.ws_col : COLUMNS_DEFAULT) - 1;
	const int bar = MIN(columns - length - (int)sizeof("[]"), BAR_MAX);

	fputc('\r', stderr);
	if (bar >= BAR_MIN) {
		fputc('[', stderr);
		for (int i = 0; i < bar; i++)
			fputc(i < (int)(share * bar) ? '#' : '-', stderr);
		fputs("] ", stderr);
	}
	fprintf(stderr, "%.*s\033[K", columns, text);
	fflush(stderr);
}

void progress_update(struct progress *progress, uint64_t now)
{
	if (!progress->enabled || now - progress->drawn_at < INTERVAL_NS)
		return;

	/* It goes down when a file has to be copied again. */
	const uint64_t moved = progress->done - MIN(progress->drawn_done, progress->done);

	if (moved)
		progress->moved_at = now;
	if (progress->awaited || now - progress->moved_at >= STALL_NS) {
		progress->rate = 0;
	} else if (progress->drawn_at) {
		const double rate = (double)moved * NS_PER_S / (double)(now - progress->drawn_at);

		progress->rate += (rate - progress->rate) * (progress->rate > 0 ? SMOOTHING : 1);
	}
	progress->drawn_at = now;
	progress->drawn_done = progress->done;
	progress->shown = true;
	draw(progress);
}

void progress_clear(struct progress *progress)
{
	if (!progress->shown)
		return;
	progress->shown = false;
	fputs("\r\033[K", stderr);
	fflush(stderr);
}
