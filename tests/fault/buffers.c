/*
 * An actor's buffers. One that no op has is full of poison: a late write spoils that, and a late
 * read carries it to where the checker sees it. ASan is told too. On the actor's thread.
 */
#include <sanitizer/asan_interface.h>

#include "sim.h"

#define REST_MS 300 /* longer than any delay that is injected */
#define BUFFER_SIZE (SLOT_WORDS * WORD)
#define KIND_SIZE (BUFFERS / MEMORY_KINDS * BUFFER_SIZE)

static void shelve(struct shelf *shelf, struct buffer *buffer)
{
	buffer->next = NULL;
	*(shelf->first ? &shelf->last->next : &shelf->first) = buffer;
	shelf->last = buffer;
}

static const uint64_t poison[SLOT_WORDS] = { [0 ... SLOT_WORDS - 1] = POISON };

void buffer_return(struct buffers *buffers, struct buffer *buffer, bool suspect)
{
	memcpy(buffer->words, poison, buffer->count * WORD);
	ASAN_POISON_MEMORY_REGION(buffer->words, buffer->count * WORD);
	if (suspect)
		buffer->returned = now_ms();
	shelve(&(suspect ? buffers->resting : buffers->ready)[buffer->kind], buffer);
}

static void inspect(const struct buffer *buffer, uint32_t count)
{
	uint32_t at = 0;

	ASAN_UNPOISON_MEMORY_REGION(buffer->words, count * WORD);
	if (!memcmp(buffer->words, poison, count * WORD))
		return;
	while (buffer->words[at] == POISON)
		at++;
	breach(buffer->shared ? 5 : 2, "word %u of a buffer became %#jx after %s", at,
	       (uintmax_t)buffer->words[at], buffer->shared ? "it was revoked" : "its op's result");
}

static struct shelf *choose(struct buffers *buffers, enum memory_kind kind)
{
	const struct buffer *oldest = buffers->resting[kind].first;

	if (oldest && now_ms() - oldest->returned > REST_MS)
		return &buffers->resting[kind];
	for (size_t i = 0; i < MEMORY_KINDS; i++)
		if (buffers->ready[(kind + i) % MEMORY_KINDS].first)
			return &buffers->ready[(kind + i) % MEMORY_KINDS];
	while (!buffers->resting[kind].first)
		kind = (kind + 1) % MEMORY_KINDS;
	return &buffers->resting[kind];
}

struct buffer *buffer_take(struct buffers *buffers, enum memory_kind kind, uint32_t count)
{
	struct shelf *shelf = choose(buffers, kind);
	struct buffer *buffer = shelf->first;

	shelf->first = buffer->next;
	inspect(buffer, count > buffer->count ? count : buffer->count);
	ASAN_POISON_MEMORY_REGION(buffer->words, buffer->count * WORD);
	ASAN_UNPOISON_MEMORY_REGION(buffer->words, count * WORD);
	buffer->count = count;
	buffer->shared = false;
	return buffer;
}

void buffers_open(struct buffers *buffers, struct haul_engine *engine)
{
	struct haul_region *region;

	*buffers = (struct buffers){ .memory = { [IN_ARENA] = haul_alloc(engine, KIND_SIZE),
						 [IN_REGION] = pages_new(KIND_SIZE),
						 [IN_PLAIN] = pages_new(KIND_SIZE) } };
	if (!buffers->memory[IN_ARENA])
		die("haul_alloc: %s", haul_last_error());
	must(haul_register(engine, buffers->memory[IN_REGION], KIND_SIZE, &region));
	for (size_t i = 0; i < BUFFERS; i++) {
		struct buffer *buffer = &buffers->all[i];

		buffer->kind = i % MEMORY_KINDS;
		buffer->words = buffers->memory[buffer->kind] + i / MEMORY_KINDS * SLOT_WORDS;
		buffer->count = SLOT_WORDS;
		buffer_return(buffers, buffer, false);
	}
}

void buffers_inspect(struct buffers *buffers)
{
	for (size_t i = 0; i < BUFFERS; i++)
		inspect(&buffers->all[i], SLOT_WORDS);
}

void buffers_close(struct buffers *buffers)
{
	pages_free(buffers->memory[IN_REGION], KIND_SIZE);
	pages_free(buffers->memory[IN_PLAIN], KIND_SIZE);
}
