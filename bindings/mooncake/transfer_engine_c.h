/*
 * The C interface of Mooncake's transfer engine, on haul. Both ends must use it. haul-bindings(7)
 * describes it. Any thread may call any function, and each failure is explained on stderr.
 *
 * The names, layouts and numbers are Mooncake's, up to the last section.
 */
#ifndef HAUL_TRANSFER_ENGINE_C_H
#define HAUL_TRANSFER_ENGINE_C_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* ---- Engines ---- */

typedef void *transfer_engine_t;
typedef void *transport_t;

/* `metadata` must be "P2PHANDSHAKE", and `name` is HOST or HOST:PORT. The rest is not used. */
transfer_engine_t createTransferEngine(const char *metadata, const char *name, const char *host,
				       uint64_t port, int discover);

/* Cancels every transfer, and ends the peers' access. No other call may be under way. */
void destroyTransferEngine(transfer_engine_t engine);

/* Stores the name by which peers reach this engine. */
int getLocalIpAndPort(transfer_engine_t engine, char *text, size_t size);

/* haul finds its devices and chooses its transports itself, so these change nothing. */
int discoverTopology(transfer_engine_t engine);
transport_t installTransport(transfer_engine_t engine, const char *protocol, void **args);
int uninstallTransport(transfer_engine_t engine, const char *protocol);

/* ---- Memory ---- */

typedef struct buffer_entry {
	void *addr;
	size_t length;
} buffer_entry_t;

/* `location` is "*" or "cpu:N". The first batch call registers all of its buffers or none. */
int registerLocalMemory(transfer_engine_t engine, void *addr, size_t length, const char *location,
			int remote_accessible);
int unregisterLocalMemory(transfer_engine_t engine, void *addr);
int registerLocalMemoryBatch(transfer_engine_t engine, buffer_entry_t *buffers, size_t count,
			     const char *location);
int unregisterLocalMemoryBatch(transfer_engine_t engine, void **addrs, size_t count);

/* ---- Segments. Each stands for a peer ---- */

typedef int32_t segment_id_t;
typedef int32_t segment_handle_t;

#define LOCAL_SEGMENT 0

/* Returns -1 unless the peer answers. An id lasts as long as the engine. */
segment_id_t openSegment(transfer_engine_t engine, const char *name);
segment_id_t openSegmentNoCache(transfer_engine_t engine, const char *name);
int closeSegment(transfer_engine_t engine, segment_id_t segment);
int warmupEfaSegment(transfer_engine_t engine, const char *name);

/* These forget what is known of one peer's memory, or of every peer's. That is never needed. */
int removeLocalSegment(transfer_engine_t engine, const char *name);
int syncSegmentCache(transfer_engine_t engine);

/* ---- Notifications ---- */

typedef struct notify_msg {
	char *name;
	char *msg;
} notify_msg_t;

/* Waits until the peer's engine has it. */
int genNotifyInEngine(transfer_engine_t engine, uint64_t segment, notify_msg_t notification);

/* Takes all that have arrived, or returns NULL. Pass them to freeNotifsMsgBuf(). */
notify_msg_t *getNotifsFromEngine(transfer_engine_t engine, int *count);
int freeNotifsMsgBuf(notify_msg_t *notifications, int count);

/* ---- Transfers ---- */

typedef uint64_t batch_id_t;

#define INVALID_BATCH UINT64_MAX

#define OPCODE_READ 0
#define OPCODE_WRITE 1

typedef struct transfer_request {
	int opcode;
	void *source; /* the local buffer, for a read too */
	segment_id_t target_id;
	uint64_t target_offset; /* an address in the peer's process */
	uint64_t length;
} transfer_request_t;

/* haul reports only WAITING, COMPLETED and FAILED. */
#define STATUS_WAITING 0
#define STATUS_PENDING 1
#define STATUS_INVALID 2
#define STATUS_CANCELED 3
#define STATUS_COMPLETED 4
#define STATUS_TIMEOUT 5
#define STATUS_FAILED 6

typedef struct transfer_status {
	int status;
	uint64_t transferred_bytes;
} transfer_status_t;

/* A batch takes up to `size` requests. They are its tasks, numbered from 0. */
batch_id_t allocateBatchID(transfer_engine_t engine, size_t size);
int submitTransfer(transfer_engine_t engine, batch_id_t batch, transfer_request_t *requests,
		   size_t count);

/* If all of these requests succeed, the peer of the first then gets the notification. */
int submitTransferWithNotify(transfer_engine_t engine, batch_id_t batch,
			     transfer_request_t *requests, size_t count, notify_msg_t notification);
int getTransferStatus(transfer_engine_t engine, batch_id_t batch, size_t task,
		      transfer_status_t *status);

/* Fails while any task is waiting. */
int freeBatchID(transfer_engine_t engine, batch_id_t batch);

/* ---- haul's own. Mooncake has the like only in C++ ---- */

/* As createTransferEngine(), with settings in the form of haul_config_parse(3). */
transfer_engine_t haul_mooncake_open(const char *metadata, const char *name, const char *settings);

/* Returns 0 if the peer answers, and stores the address of its oldest buffer, or 0. */
int haul_mooncake_probe(transfer_engine_t engine, const char *name, uint64_t *first);

/* Waits up to timeout_ms until no task is waiting. Returns the status of the batch as a whole. */
int haul_mooncake_wait(transfer_engine_t engine, batch_id_t batch, uint32_t timeout_ms);

/* Makes the tasks that are waiting end soon. They may still succeed. */
int haul_mooncake_cancel(transfer_engine_t engine, batch_id_t batch);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
