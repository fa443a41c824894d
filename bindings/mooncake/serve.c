/* Answers the peers' calls, and keeps their notifications until the application takes them. */
#include <endian.h>

#include "layer.h"

#define NOTIFICATIONS_MAX (1U << 20)

int serve_begin(struct engine *engine)
{
	int error = haul_subscribe(engine->queues[0], HAUL_TOPIC_PEERS);

	for (enum method method = METHOD_FIND; method <= METHOD_NOTIFY && !error; method++)
		error = haul_subscribe(engine->queues[0], method);
	return error;
}

/* These three return the length of their answer, or -1 to refuse the call. */

static int serve_find(const struct engine *engine, const struct haul_message *call,
		      struct range told[FIND_MAX])
{
	const uint64_t *addresses = call->data;
	const size_t count = call->len / sizeof(*addresses);

	if (count > FIND_MAX)
		return -1;
	for (size_t i = 0; i < count; i++) {
		const struct range *range =
			ranges_overlapping(&engine->buffers, le64toh(addresses[i]), 1);

		if (range && ((const struct buffer *)range)->share)
			told[i] = (struct range){ htole64(range->base), htole64(range->length),
						  range->ticket };
	}
	return (int)(count * sizeof(*told));
}

static int serve_first(const struct engine *engine, uint64_t *first)
{
	if (!TAILQ_EMPTY(&engine->exposed))
		*first = htole64(TAILQ_FIRST(&engine->exposed)->range.base);
	return sizeof(*first);
}

static int serve_notify(struct engine *engine, const struct haul_message *call)
{
	const char *name = call->data;
	const size_t name_length = strnlen(name, call->len);

	if (name_length == call->len || engine->notification_count == NOTIFICATIONS_MAX)
		return -1;
	if (engine->notification_count == engine->notification_room) {
		const size_t room = 2 * engine->notification_room + 1;
		notify_msg_t *more = reallocarray(engine->notifications, room, sizeof(*more));

		if (!more)
			return -1;
		engine->notifications = more;
		engine->notification_room = room;
	}
	const notify_msg_t copy = { strdup(name),
				    strndup(name + name_length + 1, call->len - name_length - 1) };

	if (!copy.name || !copy.msg) {
		free(copy.name);
		free(copy.msg);
		return -1;
	}
	engine->notifications[engine->notification_count++] = copy;
	return 0;
}

static void serve_call(struct engine *engine, struct haul_message *call)
{
	struct range *answer = calloc(call->method == METHOD_FIND ? FIND_MAX : 1, sizeof(*answer));
	const int length = !answer                        ? -1
			   : call->method == METHOD_FIND  ? serve_find(engine, call, answer)
			   : call->method == METHOD_FIRST ? serve_first(engine, &answer->base)
							  : serve_notify(engine, call);
	const struct haul_op reply = { .kind = HAUL_OP_REPLY,
				       .user = answer,
				       .request = call,
				       .buf = answer,
				       .len = (uint64_t)length };

	if (length >= 0 && !haul_submit(engine->queues[0], &reply, 1))
		return;
	(void)haul_release(call);
	free(answer);
}

void serve(struct engine *engine, const struct haul_result *result)
{
	if (result->kind == HAUL_OP_REPLY)
		free(result->user);
	else if (result->kind == HAUL_GOT_CALL)
		serve_call(engine, result->message);
	else if (result->kind == HAUL_GOT_MESSAGE)
		(void)haul_release(result->message);
	else if (result->kind == HAUL_GOT_PEER_DOWN && result->user)
		segment_hang_up(engine, result->user, result);
}

notify_msg_t *getNotifsFromEngine(transfer_engine_t handle, int *count)
{
	LOCKED(engine, handle);

	if (count)
		*count = engine ? (int)engine->notification_count : 0;
	if (!count || !*count)
		return NULL;
	notify_msg_t *taken = engine->notifications;

	engine->notifications = NULL;
	engine->notification_count = engine->notification_room = 0;
	return taken;
}

int freeNotifsMsgBuf(notify_msg_t *notifications, int count)
{
	for (int i = 0; notifications && i < count; i++) {
		free(notifications[i].name);
		free(notifications[i].msg);
	}
	free(notifications);
	return 0;
}
