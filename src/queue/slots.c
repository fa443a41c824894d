/* A queue's slots for ops. On the queue's thread. */
#include "base/error.h"
#include "queue/queue.h"

int queue_grow(struct haul_queue *queue, size_t count)
{
	struct slots *slots = calloc_lines(sizeof(*slots) + count * sizeof(struct op));

	if (!slots)
		return fail(-ENOMEM, "out of memory for %zu ops", count);
	slots->count = count;
	slots->next = queue->slots;
	queue->slots = slots;
	queue->spare_count += count;
	queue->slot_count += count;
	while (count--) {
		struct op *op = &slots->ops[count];

		op_init(op, queue->worker);
		op->queue = &queue->shared;
		list_init(&op->by_user.node);
		op->handoff.next = queue->spare;
		queue->spare = &op->handoff;
	}
	return 0;
}

void queue_free_slots(struct haul_queue *queue)
{
	ASSERT(queue->spare_count == queue->slot_count && !queue->roomless);
	while (queue->slots) {
		struct slots *slots = queue->slots;

		queue->slots = slots->next;
		for (size_t i = 0; i < slots->count; i++)
			op_fini(&slots->ops[i]);
		free(slots);
	}
}
