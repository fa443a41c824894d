/* Protection and thread domains, regions, windows, and the keys that open them. Any thread. */
#include "model.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* A key is a device number, an index and an 8-bit tag, so that it opens nothing elsewhere. */
enum {
	TAG_BITS = 8,
	DEVICE_SHIFT = 26,
	CONNECTX_3 = 0x1003,
	ACCESS_MODIFIES = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

struct mr {
	struct ibv_mr ibv;
	struct key key;
	LIST_ENTRY(mr) entry; /* among the dmabufs */
	unsigned int windows;
	uint64_t pinned;
	void *map; /* the model's own view of a dmabuf */
	size_t map_length;
};

struct mw {
	struct ibv_mw ibv;
	struct key key;
	struct mr *mr;
};

static LIST_HEAD(, mr) dmabufs;
static atomic_uint dmabuf_count;

static uint32_t key_index(uint32_t value)
{
	return (value >> TAG_BITS) % MAX_KEYS;
}

/* Takes the lowest free index, so that a stale key soon differs from a live one only by its tag. */
static int key_insert(struct ibv_pd *pd, struct key *key, enum nic_fault fault)
{
	struct device *device = device_of(pd->context);
	uint32_t index = device->first_free_key;

	while (index < MAX_KEYS && device->keys[index])
		index++;
	const int error = index == MAX_KEYS ? ENOMEM : context_admit(pd->context, fault);

	if (error)
		return error;
	key->value = (device->index + 1) << DEVICE_SHIFT | index << TAG_BITS | device->next_tag++;
	key->root = ((struct pd *)pd)->root;
	device->keys[index] = key;
	device->first_free_key = index + 1;
	((struct pd *)pd)->users++;
	return 0;
}

static int key_remove(struct ibv_pd *pd, const struct key *key)
{
	struct device *device = device_of(pd->context);

	wire_reveal_all();
	device->keys[key_index(key->value)] = NULL;
	device->first_free_key = MIN(device->first_free_key, key_index(key->value));
	((struct pd *)pd)->users--;
	return context_release(pd->context);
}

static bool key_covers(const struct key *key, uint64_t addr, uint64_t length)
{
	return addr >= key->iova && length <= key->length &&
	       addr - key->iova <= key->length - length;
}

bool key_translate(const struct device *device, const struct pd *root, uint32_t value,
		   uint64_t addr, uint64_t length, unsigned int access, char **host)
{
	const struct key *key = device->keys[key_index(value)];

	if (!key || key->value != value || key->root != root || (key->access & access) != access)
		return false;
	if ((key->window && !(access & ACCESS_REMOTE)) || !key_covers(key, addr, length))
		return false;
	*host = (char *)(key->host + (addr - key->iova));
	return true;
}

static struct ibv_pd *new_pd(struct ibv_context *context, struct pd *root, struct td *td)
{
	EXCLUSIVE();
	const int error = context_admit(context, NIC_FAULT_ALLOC_PD);

	if (error)
		return fail_null(error);
	struct pd *pd = zalloc(sizeof(*pd));

	*pd = (struct pd){ .ibv.context = context, .root = root ?: pd, .td = td };
	if (root)
		root->users++;
	if (td)
		td->users++;
	device_of(context)->counts.pds++;
	return &pd->ibv;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return new_pd(context, NULL, NULL);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	if (!attr->pd || attr->pd->context != context || (attr->td && attr->td->context != context))
		return fail_null(
			violation(EINVAL, "a parent domain needs a PD of its own context"));
	return new_pd(context, (struct pd *)attr->pd, (struct td *)attr->td);
}

int ibv_dealloc_pd(struct ibv_pd *ibv)
{
	struct ibv_context *context = ibv->context;
	struct pd *pd = (struct pd *)ibv;
	EXCLUSIVE();

	if (pd->users)
		return violation(EBUSY, "ibv_dealloc_pd with %u objects left", pd->users);
	if (pd->root != pd)
		pd->root->users--;
	if (pd->td)
		pd->td->users--;
	device_of(context)->counts.pds--;
	free(pd);
	return context_release(context);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	EXCLUSIVE();
	const int error = attr->comp_mask ? EINVAL : context_admit(context, NIC_FAULT_KINDS);

	if (error)
		return fail_null(error);
	struct td *td = zalloc(sizeof(*td));

	td->ibv.context = context;
	device_of(context)->counts.tds++;
	return &td->ibv;
}

static int dealloc_td(struct ibv_td *ibv)
{
	struct ibv_context *context = ibv->context;
	EXCLUSIVE();

	if (((struct td *)ibv)->users)
		return violation(EBUSY, "ibv_dealloc_td before its parent domain");
	device_of(context)->counts.tds--;
	free(ibv);
	return context_release(context);
}

static uint64_t page_size(void)
{
	return (uint64_t)sysconf(_SC_PAGESIZE);
}

static int check_region(const struct device *device, const struct key *key)
{
	const bool on_demand = key->access & IBV_ACCESS_ON_DEMAND;

	if (on_demand && !has(HAS_ODP))
		return EOPNOTSUPP;
	if ((key->access & ACCESS_MODIFIES) && !(key->access & IBV_ACCESS_LOCAL_WRITE))
		return violation(EINVAL, "remote write and atomic rights need LOCAL_WRITE");
	if (on_demand && !key->host && key->length == SIZE_MAX)
		return 0;
	if (!key->length || key->length > device->limits.max_mr_size)
		return violation(EINVAL, "an MR of %zu bytes is empty or over max_mr_size",
				 (size_t)key->length);
	if (key->host + key->length < key->host || (key->host - key->iova) % page_size())
		return EINVAL;
	if (device->limits.part_id == CONNECTX_3 && !key->dmabuf &&
	    (key->host - key->iova) % (UINT64_C(1) << 31))
		return violation(EINVAL, "an iova that a page of 2 GiB would misplace");
	return key->host < model.refused_end && key->host + key->length > model.refused ? EFAULT
											: 0;
}

static int pin(struct mr *mr)
{
	const uintptr_t start = mr->key.host - mr->key.host % page_size();

	if (mr->map || (mr->key.access & IBV_ACCESS_ON_DEMAND))
		return 0;
	mr->pinned = roundup(mr->key.host + mr->key.length - start, page_size());
	if (model.pinned > model.memlock || mr->pinned > model.memlock - model.pinned)
		return ENOMEM;
	/* This fails on a hole, and touches nothing. */
	return msync((void *)start, mr->pinned, MS_ASYNC) ? EFAULT : 0;
}

static void free_mr(struct mr *mr)
{
	if (mr->map)
		munmap(mr->map, mr->map_length);
	free(mr);
}

static struct ibv_mr *register_mr(struct ibv_pd *pd, struct mr *mr)
{
	struct device *device = device_of(pd->context);
	COMMAND();
	int error = check_region(device, &mr->key) ?: pin(mr);

	if (!error)
		error = key_insert(pd, &mr->key, NIC_FAULT_REG_MR);
	if (error) {
		free_mr(mr);
		return fail_null(error);
	}
	mr->ibv.context = pd->context;
	mr->ibv.pd = pd;
	mr->ibv.length = mr->key.length;
	mr->ibv.lkey = mr->ibv.rkey = mr->key.value;
	if (mr->map) {
		LIST_INSERT_HEAD(&dmabufs, mr, entry);
		dmabuf_count++;
	}
	model.pinned += mr->pinned;
	device->counts.pinned_bytes += mr->pinned;
	device->counts.mrs++;
	device->counts.relaxed_mrs += !!(mr->key.access & IBV_ACCESS_RELAXED_ORDERING);
	device->counts.registrations++;
	return &mr->ibv;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	struct mr *mr = zalloc(sizeof(*mr));

	mr->ibv.addr = addr;
	mr->key = (struct key){
		.access = access, .iova = iova, .length = length, .host = (uintptr_t)addr
	};
	return register_mr(pd, mr);
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
			       int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned int)access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned int)access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
				 int fd, int access)
{
	const int allowed = IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_RELAXED_ORDERING;
	struct stat file;

	if (!has(HAS_DMABUF) || device_of(pd->context)->limits.no_dmabuf)
		return fail_null(EOPNOTSUPP);
	if (access & ~allowed)
		return fail_null(
			violation(EINVAL, "a dmabuf cannot take access %#x", access & ~allowed));
	if (fstat(fd, &file))
		return NULL;
	const size_t size = (size_t)file.st_size;

	if (!S_ISREG(file.st_mode) || offset > size || length > size - offset)
		return fail_null(EINVAL);
	void *map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (map == MAP_FAILED)
		return fail_null(EINVAL);
	struct mr *mr = zalloc(sizeof(*mr));

	mr->ibv.addr = (void *)(uintptr_t)offset;
	mr->map = map;
	mr->map_length = size;
	mr->key = (struct key){ .access = (unsigned int)access,
				.iova = iova,
				.length = length,
				.host = (uintptr_t)map + offset,
				.dmabuf = true };
	return register_mr(pd, mr);
}

bool key_is_dmabuf(const struct device *device, uint32_t value)
{
	const struct key *key = device ? device->keys[key_index(value)] : NULL;

	return key && key->dmabuf;
}

bool is_device_memory(uint64_t addr)
{
	const struct mr *mr;
	bool found = false;

	if (!atomic_load_explicit(&dmabuf_count, memory_order_relaxed))
		return false;
	lock_shared();
	LIST_FOREACH (mr, &dmabufs, entry)
		found |= key_covers(&mr->key, addr, 1);
	unlock_shared();
	return found;
}

static void unbind(struct mw *mw)
{
	if (mw->mr)
		mw->mr->windows--;
	mw->mr = NULL;
	mw->key.access = 0;
	mw->key.length = 0;
}

int ibv_dereg_mr(struct ibv_mr *ibv)
{
	struct nic_counts *counts = &device_of(ibv->context)->counts;
	struct mr *mr = (struct mr *)ibv;
	COMMAND();

	if (fault_hits(device_of(ibv->context), NIC_FAULT_DEREG_MR))
		return EIO;
	if (mr->windows && !to_context(ibv->context)->dead)
		return violation(EBUSY, "ibv_dereg_mr with %u windows bound", mr->windows);
	/* A dead device cannot unbind, so its windows just let go. */
	for (size_t i = 0; mr->windows; i++) {
		struct key *key = device_of(ibv->context)->keys[i];

		if (key && key->window && container_of(key, struct mw, key)->mr == mr)
			unbind(container_of(key, struct mw, key));
	}
	const int error = key_remove(ibv->pd, &mr->key);

	if (mr->map) {
		LIST_REMOVE(mr, entry);
		dmabuf_count--;
	}
	model.pinned -= mr->pinned;
	counts->pinned_bytes -= mr->pinned;
	counts->mrs--;
	counts->relaxed_mrs -= !!(mr->key.access & IBV_ACCESS_RELAXED_ORDERING);
	free_mr(mr);
	return error;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	if (type != IBV_MW_TYPE_1)
		return fail_null(EOPNOTSUPP);
	struct mw *mw = zalloc(sizeof(*mw));
	COMMAND();
	const int error = key_insert(pd, &mw->key, NIC_FAULT_ALLOC_MW);

	if (error) {
		free(mw);
		return fail_null(error);
	}
	mw->key.window = true;
	mw->ibv = (struct ibv_mw){
		.context = pd->context, .pd = pd, .rkey = mw->key.value, .type = type
	};
	device_of(pd->context)->counts.mws++;
	return &mw->ibv;
}

static int dealloc_mw(struct ibv_mw *ibv)
{
	struct mw *mw = (struct mw *)ibv;
	COMMAND();
	const int error = key_remove(ibv->pd, &mw->key);

	unbind(mw);
	device_of(ibv->context)->counts.mws--;
	free(mw);
	return error;
}

static const char *check_bind(const struct qp *qp, const struct key *region, const struct wqe *wqe)
{
	if (!region || region->window || region->value != wqe->mr_key ||
	    region->root != qp->pd->root)
		return "a bind to an MR that is gone, or of another PD";
	if (!(region->access & IBV_ACCESS_MW_BIND))
		return "a bind to an MR without MW_BIND";
	if ((wqe->mw_access & ACCESS_MODIFIES) && !(region->access & IBV_ACCESS_LOCAL_WRITE))
		return "a writable window on an MR without LOCAL_WRITE";
	return key_covers(region, wqe->remote_addr, wqe->mw_length) ? NULL
								    : "a bind outside its MR";
}

/* Executes a bind. Returns what is wrong with it, or NULL. */
const char *window_bind(const struct qp *qp, const struct wqe *wqe)
{
	struct key *key = qp->device->keys[key_index(wqe->rkey)];
	struct key *region = qp->device->keys[key_index(wqe->mr_key)];

	if (!key || !key->window || key->root != qp->pd->root)
		return "a bind of a window that is gone, or of another PD";
	const char *misuse = wqe->mw_length ? check_bind(qp, region, wqe) : NULL;
	struct mw *mw = container_of(key, struct mw, key);

	if (misuse)
		return misuse;
	wire_reveal_all();
	unbind(mw);
	key->value = wqe->rkey;
	if (!wqe->mw_length)
		return NULL;
	mw->mr = container_of(region, struct mr, key);
	mw->mr->windows++;
	key->access = wqe->mw_access;
	key->iova = wqe->remote_addr;
	key->length = wqe->mw_length;
	key->host = region->host + (key->iova - region->iova);
	return NULL;
}

void memory_install(struct verbs_context *verbs)
{
	if (has(HAS_MW)) {
		verbs->context.ops.alloc_mw = alloc_mw;
		verbs->context.ops.dealloc_mw = dealloc_mw;
	}
	if (has(HAS_TD)) {
		verbs->alloc_td = alloc_td;
		verbs->dealloc_td = dealloc_td;
		verbs->alloc_parent_domain = alloc_parent_domain;
	}
}
