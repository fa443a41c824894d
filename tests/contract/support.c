/* Time, patterns, sockets and threads for the tests. Any thread. */
#include <arpa/inet.h>
#include <dirent.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include "harness.h"

#define THREADS_MAX 32

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

void nap_us(unsigned microseconds)
{
	const struct timespec length = { microseconds / 1000000, microseconds % 1000000 * 1000L };

	nanosleep(&length, NULL);
}

uint32_t draw(uint32_t *seed, uint32_t below)
{
	return (uint32_t)rand_r(seed) % below;
}

static uint64_t pattern(uint64_t seed, size_t offset)
{
	const uint64_t mixed = ((seed << 40) + offset + 1) * UINT64_C(0x9e3779b97f4a7c15);

	/* No byte is zero, so that even one shows against fresh memory. */
	return (mixed ^ mixed >> 47) | UINT64_C(0x0101010101010101);
}

void fill(void *bytes, size_t length, uint64_t seed)
{
	uint64_t word;
	size_t at = 0;

	for (; at + sizeof(word) <= length; at += sizeof(word)) {
		word = pattern(seed, at);
		memcpy((char *)bytes + at, &word, sizeof(word));
	}
	word = pattern(seed, at);
	memcpy((char *)bytes + at, &word, length - at);
}

bool holds(const void *bytes, size_t length, uint64_t seed)
{
	uint64_t word;
	size_t at = 0;

	for (; at + sizeof(word) <= length; at += sizeof(word)) {
		memcpy(&word, (const char *)bytes + at, sizeof(word));
		if (word != pattern(seed, at))
			return false;
	}
	word = pattern(seed, at);
	return !memcmp((const char *)bytes + at, &word, length - at);
}

bool is_all(const void *bytes, size_t length, uint8_t value)
{
	const uint8_t *first = bytes;

	return !length || (*first == value && !memcmp(first, first + 1, length - 1));
}

void *map(size_t length)
{
	void *bytes =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	check(bytes != MAP_FAILED);
	return bytes;
}

void remap(void *bytes, size_t length)
{
	check(mmap(bytes, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		   -1, 0) == bytes);
}

void unmap(void *bytes, size_t length)
{
	check(!munmap(bytes, length));
}

const char *text(const char *format, ...)
{
	static _Thread_local char buffers[8][1024];
	static _Thread_local unsigned turn;
	char *out = buffers[turn++ % COUNT(buffers)];
	va_list args;

	va_start(args, format);
	vsnprintf(out, sizeof(buffers[0]), format, args);
	va_end(args);
	return out;
}

const char *own_host(void)
{
	const unsigned id = (unsigned)getpid();

	return text("127.%u.%u.%u", 1 + (id >> 15), id >> 7 & 0xff, 1 + (id & 0x7f));
}

int bound_socket(char address[HAUL_ADDRESS_MAX])
{
	struct sockaddr_in name = { .sin_family = AF_INET };
	socklen_t size = sizeof(name);
	const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	check(inet_pton(AF_INET, own_host(), &name.sin_addr) == 1);
	check(!bind(fd, (struct sockaddr *)&name, size));
	check(!getsockname(fd, (struct sockaddr *)&name, &size));
	snprintf(address, HAUL_ADDRESS_MAX, "%s:%u", own_host(), ntohs(name.sin_port));
	return fd;
}

int connected_socket(const char *address)
{
	struct sockaddr_in name = { .sin_family = AF_INET };
	const char *colon = strchr(address, ':');
	const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	check(inet_pton(AF_INET, text("%.*s", (int)(colon - address), address), &name.sin_addr) ==
	      1);
	name.sin_port = htons((uint16_t)atoi(colon + 1));
	if (!connect(fd, (struct sockaddr *)&name, sizeof(name)))
		return fd;
	close(fd);
	return -1;
}

const char *temporary_file(const char *content)
{
	static char paths[16][32];
	static unsigned count;
	const int fd = memfd_create("file", MFD_CLOEXEC);

	check(count < COUNT(paths) && !fchmod(fd, S_IRUSR | S_IWUSR));
	check_int(write(fd, content, strlen(content)), ==, strlen(content));
	snprintf(paths[count], sizeof(paths[count]), "/proc/self/fd/%d", fd);
	return paths[count++];
}

unsigned open_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	unsigned count = 0;

	check(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

size_t resident_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	size_t pages;

	check(file && fscanf(file, "%*u %zu", &pages) == 1);
	fclose(file);
	return pages * (size_t)getpagesize();
}

struct task {
	pthread_t thread;
	void (*body)(unsigned index);
	unsigned index;
};

static void *run_task(void *arg)
{
	const struct task *task = arg;

	task->body(task->index);
	return NULL;
}

void in_threads(unsigned count, void (*body)(unsigned index))
{
	struct task tasks[THREADS_MAX];

	check(count <= THREADS_MAX);
	for (unsigned i = 0; i < count; i++) {
		tasks[i] = (struct task){ .body = body, .index = i };
		check(!pthread_create(&tasks[i].thread, NULL, run_task, &tasks[i]));
	}
	for (unsigned i = 0; i < count; i++)
		pthread_join(tasks[i].thread, NULL);
}
