/* Two connected ends on rail 0, and the steps that the model's own tests share. */
#ifndef NIC_FIXTURE_H
#define NIC_FIXTURE_H

#include "nic.h"

#include <check.h>
#include <errno.h>
#include <sched.h>
#include <string.h>

enum {
	DEPTH = 4,
	CQ_DEPTH = 8,
	BYTES = 4096,
	INLINE = 32,
	RD_ATOMIC = 4,
	PSN = 77,
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
		     IBV_ACCESS_REMOTE_ATOMIC,
};

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	_Alignas(BYTES) char memory[BYTES];
};

extern struct end a, b;

/* Check's timeout bounds the wait. */
#define WAIT_FOR(condition)                                                                        \
	while (!(condition))                                                                       \
	sched_yield()

void open_end(struct end *end, const char *device);
void open_ends(const char *profile);
void connect_ends(const char *profile);
void close_ends(void);
struct ibv_qp_init_attr qp_init(const struct end *end);
struct ibv_ah_attr address(struct ibv_context *from, struct ibv_context *to);
int bring_up(struct ibv_qp *qp, const struct ibv_qp *peer, uint32_t rq_psn, uint8_t rd_atomic);
void stop_qp(struct ibv_qp *qp);

/* A signaled WR from the start of a's memory to the start of b's, with its own SGE. */
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sge[2];
};

struct request request(enum ibv_wr_opcode opcode, uint32_t length);
int post_request(struct request *request);
int post(enum ibv_wr_opcode opcode, uint32_t length);
int post_receive(uint32_t length);
struct ibv_wc next_wc(const struct end *end);
enum ibv_event_type next_event(const struct end *end);
void expect_violation(const char *text);

void add_rule_tests(TCase *tests);
void add_fault_tests(TCase *tests);
void add_cm_tests(TCase *tests);
void add_datagram_tests(TCase *tests);

#endif
