/* Walks the served tree, without following links, and removes hidden files that nobody writes. */
#include "file/sweep.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#define DEPTH_MAX (FILE_PATH_MAX / 2) /* no client's path goes deeper */

/* A newer file may be so new that its writer has not yet marked it. */
static bool is_older(const struct stat *st, struct timespec start)
{
	return st->st_ctim.tv_sec != start.tv_sec ? st->st_ctim.tv_sec < start.tv_sec
						  : st->st_ctim.tv_nsec < start.tv_nsec;
}

static void sweep_directory(struct sweep *sweep, int parent, const char *path, unsigned depth)
{
	const int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (!dir) {
		if (fd >= 0)
			close(fd);
		return;
	}
	for (const struct dirent *item; !sweep->stopping && (item = readdir(dir));) {
		const char *name = item->d_name;
		struct stat st;

		if (aside_is_hidden_name(name)) {
			if (!fstatat(fd, name, &st, AT_SYMLINK_NOFOLLOW) &&
			    (S_ISREG(st.st_mode) || S_ISLNK(st.st_mode)) &&
			    is_older(&st, sweep->start))
				aside_clear(fd, name);
		} else if ((item->d_type == DT_DIR || item->d_type == DT_UNKNOWN) &&
			   file_name_valid(name) && depth < DEPTH_MAX) {
			sweep_directory(sweep, fd, name, depth + 1);
		}
	}
	closedir(dir);
}

static void *sweep_all(void *arg)
{
	struct sweep *sweep = arg;

	sweep_directory(sweep, sweep->store->root, ".", 0);
	return NULL;
}

int sweep_start(struct sweep *sweep, const struct store *store)
{
	sweep->store = store;
	clock_gettime(CLOCK_REALTIME_COARSE, &sweep->start); /* the clock that stamps files */

	const int error = pthread_create(&sweep->thread, NULL, sweep_all, sweep);
	const struct timespec limit = { sweep->start.tv_sec + 1, sweep->start.tv_nsec };

	sweep->running = !error && pthread_timedjoin_np(sweep->thread, NULL, &limit);
	return -error;
}

void sweep_stop(struct sweep *sweep)
{
	sweep->stopping = true;
	if (sweep->running)
		pthread_join(sweep->thread, NULL);
}
