/* Passes a TLS handshake to and fro between the poller and a job thread. On the control thread. */
#include "control/securing.h"

#include <poll.h>
#include <unistd.h>

#include "base/error.h"
#include "base/tls.h"
#include "control/conn.h"
#include "control/control.h"

struct securing {
	struct control *control;
	struct watch watch; /* in the poller while it waits for the other end */
	bool working;       /* the job thread has the job, or its mail is on the way */
	bool begun;
	struct list node;       /* in control->unbegun */
	securing_done_fn *done; /* NULL once it is abandoned */
	void *owner;

	/* The job's. */
	struct job job;
	struct key key;
	struct tls_terms terms;
	struct tls *tls;
	int result; /* of tls_handshake() */
	char why[HAUL_TEXT_MAX];
};

static void securing_free(struct securing *securing)
{
	tls_free(securing->tls);
	if (securing->watch.fd >= 0)
		close(securing->watch.fd);
	explicit_bzero(&securing->key, sizeof(securing->key));
	free(securing);
}

static bool securing_is_deserted(const struct securing *securing)
{
	return poll(&(struct pollfd){ securing->watch.fd, POLLRDHUP, 0 }, 1, 0) > 0;
}

static void securing_run(struct job *job)
{
	struct securing *securing = container_of(job, struct securing, job);
	int result = 0;

	if (!securing->tls && securing_is_deserted(securing))
		result = fail(-ECONNRESET, "the other end closed the connection");
	else if (!securing->tls)
		result = tls_new(securing->control->tls, securing->watch.fd, &securing->terms,
				 &securing->tls);
	securing->result = result ? result : tls_handshake(securing->tls);
	if (securing->result < 0)
		text_format(securing->why, sizeof(securing->why), "%s", error_text());
}

static void securing_work(struct securing *securing)
{
	securing->working = securing->begun = true;
	securing->control->tls_jobs++;
	(void)job_thread_add(&securing->control->tls_thread, &securing->job); /* it has started */
}

/* The job thread gets one job in reserve, so that it need not wait for this thread. */
static void securing_begin_more(struct control *control)
{
	while (control->tls_jobs < 2 && !list_empty(&control->unbegun)) {
		struct securing *newest = list_first(&control->unbegun, struct securing, node);

		list_remove(&newest->node);
		securing_work(newest);
	}
}

static void securing_take_turn(struct securing *securing)
{
	if (securing->begun) {
		securing_work(securing);
		return;
	}
	list_prepend(&securing->control->unbegun, &securing->node);
	securing_begin_more(securing->control);
}

static void securing_ready(struct watch *watch, uint32_t events)
{
	struct securing *securing = container_of(watch, struct securing, watch);

	(void)events;
	poller_remove(&securing->control->poller, watch);
	securing_take_turn(securing);
}

void securing_abandon(struct securing *securing)
{
	if (!securing)
		return;
	securing->done = NULL;
	list_remove(&securing->node);
	poller_remove(&securing->control->poller, &securing->watch);
	shutdown(securing->watch.fd, SHUT_RDWR); /* a forked child may still have the socket open */
	if (!securing->working)
		securing_free(securing);
}

static void securing_on_mail(struct mail *mail, uint32_t bits)
{
	struct securing *securing = container_of(mail, struct securing, job.done);
	int result = securing->result;

	(void)bits;
	securing->working = false;
	securing->control->tls_jobs--;
	securing_begin_more(securing->control);
	if (!securing->done) {
		securing_free(securing);
		return;
	}
	if (result < 0)
		fail(result, "%s", securing->why);
	if (!result)
		result = poller_add(&securing->control->poller, &securing->watch,
				    EPOLLIN | (tls_unsent(securing->tls) ? EPOLLOUT : 0));
	if (result < 0) {
		securing->done(securing->owner, result, NULL);
		securing_abandon(securing);
	} else if (result) {
		securing->done(securing->owner, securing->watch.fd, securing->tls);
		securing->watch.fd = -1;
		securing->tls = NULL;
		securing_free(securing);
	}
}

int securing_start(struct control *control, struct conn *conn,
		   const struct securing_request *request, struct securing **out)
{
	struct securing *securing = conn->out_length ? NULL : malloc(sizeof(*securing));

	if (!securing) {
		conn_close(conn);
		return fail(-ENOMEM, "out of memory for TLS, or for a new socket's first record");
	}
	*securing = (struct securing){
		.control = control,
		.watch = { conn_release(conn), securing_ready },
		.done = request->done,
		.owner = request->owner,
		.job = { .reply_to = &control->shared->control, .run = securing_run },
		.key = *request->key,
		.terms = { request->client, request->bulk, securing->key.id, securing->key.secret,
			   request->key->length },
	};
	mail_init(&securing->job.done, securing_on_mail);
	list_init(&securing->node);
	const int error =
		request->client ? 0 : poller_add(&control->poller, &securing->watch, EPOLLIN);

	if (error) {
		securing_abandon(securing);
		return error;
	}
	if (request->client)
		securing_take_turn(securing);
	*out = securing;
	return 0;
}
