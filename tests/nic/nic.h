/*
 * Control of the NIC model, a stand-in for libibverbs and librdmacm that lives in one process.
 * Link libnic ahead of the real libraries, or preload it. Any thread may call any function.
 *
 *   rail 0:  nic_a0 192.0.2.1 <-> nic_b0 192.0.2.2
 *   rail 1:  nic_a1 192.0.2.5 <-> nic_b1 192.0.2.6
 *
 * A device has one port, and reaches itself and the other end of its rail, so each rail is a plane
 * of its own. The addresses exist only in the GID tables. A `device` argument is one of these
 * names, or NULL for all; an unknown name aborts.
 * NIC_PROFILE and NIC_SEED in the environment set the starting state.
 *
 * Beyond what hardware refuses, an empty SEND (which is dropped) and a needless ibv_fork_init count
 * as misuse. A destroy that would hang on an unacknowledged event fails after a second instead.
 *
 * RC and UD are modelled, and a QP's work runs in order, so a WRITE never overtakes a READ. A
 * target that is gone gives retry-exceeded at once. On-demand memory must be mapped when it is
 * touched. The iwarp and efa profiles are for discovery: they connect no QP.
 */
#ifndef NIC_H
#define NIC_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Takes a profile (rxe, mlx5, irdma, bnxt_re, ib, iwarp, efa; NULL for NIC_PROFILE, or else mlx5),
 * restores all devices and links, and clears limits, faults, violations and running totals.
 * Returns 0, -EINVAL for an unknown profile, or -EBUSY while a context or a cm id is open.
 */
int nic_reset(const char *profile);
const char *nic_profile(void);

/* A zero field keeps its present value. Set limits before the product opens the device. */
struct nic_limits {
	uint32_t max_qp_wr;
	uint32_t max_cqe;
	uint32_t max_msg_sz;
	uint32_t max_rd_atom;
	uint64_t max_mr_size;
	uint64_t memlock; /* bytes, for the whole process whatever `device` is */
	enum ibv_mtu mtu;
	uint32_t
		inline_cut; /* a QP that asks for more inline bytes silently gets this, as on hns */
	uint32_t part_id;   /* 0x1003 is a ConnectX-3: iova and address must agree mod 2 GiB */
	uint32_t gid_table; /* its length */
	uint32_t ece;       /* the options that it has */
	uint8_t speed;      /* as active_speed */
	bool no_dmabuf;
};

void nic_set_limits(const char *device, const struct nic_limits *limits);

/* ---- The host and its site. Set these before the product opens a device. ---- */

/* Up to 12, named and numbered as the first two are. */
void nic_set_rails(unsigned int count);

/* As udev may. The functions here still take the old name. */
void nic_rename(const char *device, const char *name);

/* Gives the directory that stands for the device's in sysfs. */
void nic_set_sysfs(const char *device, const char *path);

/*
 * Lists another IPv4 address, in host order, ahead of the device's own in its GID table. It leads
 * nowhere. With `own`, it is in the process's network namespace if the device is.
 */
void nic_add_gid(const char *device, uint32_t ip, bool own);

/* From the first call on, getifaddrs() lists only the addresses of adopted devices. */
void nic_adopt(const char *device);

/* What rdma_cm puts in each path. The P_Key table has the default partition, and one more. */
void nic_set_site(uint8_t traffic_class, uint8_t service_level, uint16_t pkey_index);

/* Registering any part of this range fails with EFAULT, as for some mapped files. */
void nic_refuse(const void *base, size_t length);

/* Called, with no lock held, by each verb that is a command to a real device's firmware. */
void nic_on_command(void (*hook)(const char *verb));

/* ---- Misuse and faults ---- */

#define NIC_VENDOR_ERR 0x81 /* in every completion that is an error */

/* Misuse gets the real error, and is printed and counted. The first 64 keep their text. */
unsigned int nic_violations(void);
const char *nic_violation(unsigned int index); /* "" past the end */
void nic_clear_violations(void);

/*
 * A link is a rail: naming either end affects both directions. A QP that talks to its own device
 * does not use the link. The zero value is a perfect link, on which work runs in the posting
 * thread.
 *
 * Delayed work touches local buffers late, until the local QP is stopped (ERR, RESET, destroyed).
 * A write is sent after half the delay; from then on it lands unless the target QP is stopped.
 */
struct nic_link {
	uint32_t delay_us;
	uint64_t bytes_per_s; /* 0: unlimited */
	bool drop;            /* nothing arrives or completes; live QPs resume when it is cleared */
	bool hold;            /* like drop, but writes are sent, and so outlive their QP */
	bool hold_strays;     /* writes that have outlived their QP wait until this is cleared */
	uint32_t visibility_us; /* a completed write is hidden this long, or until a READ, SEND or
				   atomic follows it on its QP into the same kind of memory: the
				   host's, or a dmabuf */
	uint32_t max_packet;    /* a switch drops longer ones. 0: unlimited */
};

void nic_set_link(const char *device, const struct nic_link *link);

/* Raises port events at both ends. Work on a link that is down fails with retry-exceeded. */
void nic_link_down(const char *device);
void nic_link_up(const char *device);

/* Raises DEVICE_FATAL and DEVICE_REMOVAL. Old contexts stay dead: their destroys free the object
 * but return EIO. */
void nic_remove_device(const char *device);
void nic_add_device(const char *device);

/* Removes a device but raises no event, as if every listener were slow to read it. */
void nic_remove_device_silently(const char *device);

enum nic_fault {
	NIC_FAULT_QP_ERROR_BEFORE,  /* a WR fails its QP, and none of its data lands */
	NIC_FAULT_QP_ERROR_PARTIAL, /* the first half of a READ or WRITE lands */
	NIC_FAULT_QP_ERROR_AFTER,   /* all of it takes effect */
	NIC_FAULT_FALSE_READ,  /* on rxe alone: a READ brings nothing, succeeds, and fails its QP */
	NIC_FAULT_LOST_RESULT, /* on rxe alone: an atomic succeeds, but its result is not written */
	NIC_FAULT_LOST_NAK,    /* the target refuses a key, and the sender gets retry-exceeded */
	NIC_FAULT_POST,        /* a post stops at this WR with ENOMEM (ibv_wr_*: posts none) */
	NIC_FAULT_POST_NO_BAD_WR, /* ibv_post_send queues all, yet fails with bad_wr NULL */
	NIC_FAULT_WITHHOLD_FLUSH, /* a QP that enters ERR never reports its flushes */
	NIC_FAULT_REG_MR,         /* these fail with ENOMEM */
	NIC_FAULT_ALLOC_MW,
	NIC_FAULT_ALLOC_PD,
	NIC_FAULT_CREATE_CQ,
	NIC_FAULT_CREATE_SRQ,
	NIC_FAULT_CREATE_QP,
	NIC_FAULT_CREATE_AH,
	NIC_FAULT_MODIFY_QP,     /* except to ERR or RESET */
	NIC_FAULT_DEREG_MR,      /* it fails with EIO on a live device, and the MR stays */
	NIC_FAULT_LOST_REQUEST,  /* an rdma_cm request from the device gets no answer */
	NIC_FAULT_LOST_ARP,      /* rdma_cm gets no answer from another device's address */
	NIC_FAULT_DATAGRAM_LOST, /* these are of those that the device sends */
	NIC_FAULT_DATAGRAM_DOUBLED,
	NIC_FAULT_DATAGRAM_LATE, /* so that later ones pass it */
	NIC_FAULT_KINDS,
};

/*
 * Both replace the device's earlier setting for that fault. QP errors and failed posts spare
 * window binds. nic_fail lets `skip` chances pass and takes the next `count`; nic_fail_randomly
 * takes one in `one_in`, drawn from the seed. A count or one_in of 0 turns the fault off.
 */
void nic_fail(const char *device, enum nic_fault fault, uint32_t skip, uint32_t count);
void nic_fail_randomly(const char *device, enum nic_fault fault, uint32_t one_in);
void nic_seed(uint64_t seed);

/*
 * Makes one byte unreachable, as when its page cannot be faulted in. A WR that covers it gets a
 * local protection error, or a remote operational error if it is the target's. NULL for none.
 */
void nic_spoil(const void *byte);

/* Flips one bit of this text the next time that it is moved, and reports nothing. */
void nic_flip(const char *mark);

/* Until the next reset, a bind keeps its window's key, as if the 8 bits had just gone round. */
void nic_fix_window_keys(void);

struct nic_datagram {
	uint32_t from_qp, to_qp;
	const char *bytes;
	uint32_t length;
};

/* Shows the tap each datagram that is sent. It may not call the model. */
void nic_on_datagram(void (*tap)(const struct nic_datagram *datagram));

/* Delivers a datagram, as if from a sender that knows the Q_Key. */
void nic_inject(const struct nic_datagram *datagram);

/* Moves a QP to ERR and raises QP_FATAL. Returns 0 or -ENOENT. Numbers are unique over devices. */
int nic_break_qp(uint32_t qp_num);

struct nic_counts {
	/* Live now. cm_ids and cm_channels are counted only when `device` is NULL. */
	uint64_t contexts, pds, tds, mrs, mws, channels, cqs, srqs, qps, cm_ids, cm_channels;
	uint64_t ud_qps, ahs; /* the first are among `qps` too */
	uint64_t pinned_bytes, relaxed_mrs;
	uint64_t pending; /* WRs not yet executed, and writes that have yet to land */
	uint64_t on_wire; /* delayed writes that have been sent and have yet to land */

	/* Totals since the reset. Work counts at the device that posted it. */
	uint64_t posts, doorbells, signaled, inlined;
	uint64_t writes, reads, sends, atomics, binds;
	uint64_t bytes;
	uint64_t rnr_waits;
	uint64_t overruns; /* datagrams that found no receive, at the device that dropped them */
	uint64_t registrations;
	uint64_t faults;
};

struct nic_counts nic_counts(const char *device);

struct nic_qp_info {
	const char *device;
	uint32_t qp_num;
	struct ibv_qp_attr attr; /* with the state and the capacities */
	bool extended;           /* made for ibv_wr_* */
	bool srq, ud;
	bool thread_domain;
	uint32_t ece;      /* the options that it uses */
	uint32_t receives; /* that wait in its queue, or its SRQ */
	uint64_t posts;
	uint64_t bytes;
};

/* Describes up to `max` live QPs, and returns how many there are. */
size_t nic_qps(const char *device, struct nic_qp_info *info, size_t max);

#endif
