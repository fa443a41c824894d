/*
 * Runs the client: opens its sessions, and has one trial for each op size. The main thread watches
 * each trial, for signals and for --interval. The hooks run on the trial's first runner.
 */
#include "client.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plot.h"
#include "reverse.h"
#include "side.h"
#include "signals.h"
#include "target.h"

#define STOP_NS NS_PER_S /* after a signal, how long the ops in flight have to end */
#define WATCH_NS (100 * NS_PER_MS)

/* What had been measured at some moment. */
struct snapshot {
	struct stats stats;
	struct reading reading;
};

struct client {
	const struct options *options;
	const char *address;
	struct haul_engine *engine;
	struct remote remotes[PEERS_MAX];
	struct plot plot;
	int signal;
	bool has_printed;
	/* The rest is for one trial. The hooks write it, before they set the flags. */
	struct report report;
	struct status at_start; /* zeros if the target is of version 0.1.0 */
	atomic_bool has_started, has_measured;
	struct snapshot last; /* at the end of the last interval */
};

/* ---- Hooks ---- */

static void check_transport(const struct client *client, struct stream *stream)
{
	const char *wanted = client->options->transport;
	struct haul_peer_info info;

	for (unsigned i = 0; wanted && i < client->options->peers; i++)
		if (!haul_peer_describe(client->engine, client->remotes[i].peer, &info,
					sizeof(info)) &&
		    info.transport && strcmp(wanted, haul_transport_name(info.transport)) != 0)
			stream_fail(stream,
				    "--transport is %s, but %s is in use, which HAUL_OPTIONS or -o "
				    "allows",
				    wanted, haul_transport_name(info.transport));
}

static void attached(struct trial *trial, struct stream *stream)
{
	const struct workload workload = reverse_workload(trial->options, trial->shape.size);
	struct status status;

	if (trial->options->bidirectional &&
	    !stream_ask_status(stream, METHOD_REVERSE, &workload, sizeof(workload), &status))
		stream_fail(stream, "the target is too old for --bidirectional");
}

static void ready(struct trial *trial, struct stream *stream)
{
	struct client *client = trial->owner;
	struct status *status = &client->at_start;
	const uint64_t notice_ns = now_ns() + NS_PER_S;
	bool noticed = false;

	check_transport(client, stream);
	while (stream_goes_on(stream) && stream_ask_status(stream, METHOD_START, NULL, 0, status) &&
	       status->pending) {
		if (!noticed && (noticed = now_ns() > notice_ns))
			complain("waiting for the target, and for any other clients that it "
				 "expects");
		stream_sleep_until(stream, now_ns() + POLL_NS);
	}
	if (!stream_goes_on(stream))
		return;
	stream_sleep_until(stream, now_ns() + MIN(status->delay_ns, NS_PER_S));
	report_take_reading(&client->report.before, stream);
	client->last.reading = client->report.before;
	atomic_store(&client->has_started, true);
	signals_wake();
}

/* Gives the target this side's figures, waits for any reverse run to end, and takes the target's.
 */
static void finish_with_target(struct client *client, struct trial *trial, struct stream *stream,
			       bool failed)
{
	struct report *report = &client->report;
	const struct status *start = &client->at_start;
	struct finish finish = { trial->options->op, trial->shape.size, failed, report->figures };
	struct status status;

	for (;;) {
		finish.stop |= atomic_load(&trial->stop);
		if (!stream_ask_status(stream, METHOD_FINISH, &finish, sizeof(finish), &status) ||
		    !status.pending)
			break;
		stream_sleep_until(stream, now_ns() + POLL_NS);
	}
	report->reverse = status.reverse;
	if (status.clock_ns && !trial->options->own_target)
		report->target_cpu_percent =
			percent(status.cpu_ns - start->cpu_ns,
				status.clock_ns - start->clock_ns - start->delay_ns);
}

static void measured(struct trial *trial, struct stream *stream)
{
	struct client *client = trial->owner;
	struct stats total;
	const bool failed = trial_sum_up(trial, &total);

	report_take_reading(&client->report.after, stream);
	client->report.figures = figures_of(&total);
	atomic_store(&client->has_measured, true);
	if (client->at_start.clock_ns)
		finish_with_target(client, trial, stream, failed);
	check_transport(client, stream);
	signals_wake();
}

/* ---- The main thread ---- */

static void print(struct client *client, const struct report *report)
{
	if (!client->has_printed)
		report_print_heading(client->options, client->engine, client->remotes[0].peer,
				     report);
	report_print(client->options, report, !client->has_printed);
	client->has_printed = true;
}

/*
 * Returns when the next interval ends. Lateness does not add up, and a missed one is left out. One
 * that ends with the run is extended, to take in the ops that are then in flight.
 */
static uint64_t interval_end(const struct client *client)
{
	const uint64_t start_ns = client->report.before.clock_ns;
	const uint64_t length = client->options->interval_ns,
		       duration = client->options->duration_ns;
	const uint64_t end = ((client->last.reading.clock_ns - start_ns) / length + 1) * length;

	return start_ns + end + (end == duration ? length : 0);
}

static void print_interval(struct client *client, const struct trial *trial,
			   const struct reading *reading)
{
	struct report report = report_new(trial->shape, client->report.before.clock_ns);
	struct snapshot now = { .reading = *reading };

	trial_observe(trial, &now.stats);

	struct stats part = now.stats;

	histogram_subtract(&part.latency, &client->last.stats.latency);
	part.ops -= client->last.stats.ops;
	part.errors -= client->last.stats.errors;
	part.start_ns = client->last.reading.clock_ns;
	part.end_ns = now.reading.clock_ns;
	report.figures = figures_of(&part);
	report.before = client->last.reading;
	report.after = now.reading;
	client->last = now;
	print(client, &report);
}

/* Prints an interval if one has ended. Returns how long to wait until the next. */
static uint64_t follow_intervals(struct client *client, const struct trial *trial)
{
	struct reading reading;

	if (!client->options->interval_ns || !atomic_load(&client->has_started) ||
	    atomic_load(&client->has_measured))
		return WATCH_NS;

	const uint64_t end_ns = interval_end(client), now = now_ns();

	if (now < end_ns)
		return MIN(end_ns - now, WATCH_NS);
	report_take_reading(&reading, &trial->runners[0].stream);
	print_interval(client, trial, &reading);
	return 0;
}

/* After a signal, ops that do not end soon are cancelled. */
static void watch(struct client *client, struct trial *trial)
{
	uint64_t hang_up_ns = UINT64_MAX;

	while (atomic_load(&trial->running)) {
		const uint64_t wait_ns = follow_intervals(client, trial);
		const bool ending =
			atomic_load(&client->has_measured) || atomic_load(&trial->abandoned);
		const int number = signals_wait(ending ? MIN(wait_ns, NS_PER_MS) : wait_ns);

		if (number && !client->signal) {
			client->signal = number;
			atomic_store(&trial->stop, true);
			hang_up_ns = now_ns() + STOP_NS;
		}
		for (unsigned i = 0; now_ns() > hang_up_ns && i < client->options->peers; i++)
			haul_peer_close(client->engine, client->remotes[i].peer);
	}
	trial_join(trial);
}

static bool conclude(struct client *client, const struct trial *trial)
{
	struct report *report = &client->report;
	const bool was_measured = !atomic_load(&trial->abandoned);
	struct stats total;
	const char *failure = trial_sum_up(trial, &total);

	if (was_measured) {
		if (client->options->interval_ns &&
		    report->after.clock_ns > client->last.reading.clock_ns)
			print_interval(client, trial, &report->after);
		report->beside_ops = total.beside_ops;
		report->beside_ns = total.beside_ns;
		report->verified = client->options->verify && !failure;
		report->interrupted = client->signal;
		print(client, report);
		plot_add(&client->plot, report);
	}
	if (failure)
		complain("%s: %s", client->address, failure);
	return was_measured && !failure;
}

static bool measure(struct client *client, uint64_t size)
{
	static const struct trial_hooks hooks = { attached, ready, measured };
	struct trial *trial = trial_new(client->options, client->engine, client->remotes, size);

	if (!trial)
		return false;
	client->report = report_new(trial->shape, 0);
	client->at_start = (struct status){ 0 };
	client->has_started = client->has_measured = false;
	memset(&client->last, 0, sizeof(client->last));
	trial->hooks = &hooks;
	trial->owner = client;
	trial_start(trial);
	watch(client, trial);

	const bool passed = conclude(client, trial);

	trial_free(trial);
	return passed;
}

/*
 * Opens the sessions for --idle. Each makes one round trip, so that its lanes are open. The round
 * trip is a lookup, because any engine answers one.
 */
static bool open_idle_sessions(struct haul_engine *engine, const char *address, uint32_t count)
{
	struct haul_queue *queue = side_open_queue(engine, 0, 1);
	struct haul_ticket ticket;
	bool opened = queue;

	for (haul_peer peer; opened && count; count--)
		opened = !haul_connect(engine, address, &peer) &&
			 haul_lookup(queue, peer, "nothing", &ticket) == -ENOENT;
	if (queue && !opened)
		complain("%s: %s", address, haul_last_error());
	haul_queue_close(queue, NULL, NULL);
	return opened;
}

static int open_sessions(struct client *client)
{
	const struct options *options = client->options;
	int error = 0;

	for (unsigned i = 0; !error && i < options->peers; i++)
		error = haul_connect(client->engine, client->address, &client->remotes[i].peer);
	if (error) {
		complain("%s", haul_last_error());
		return side_exit_status(error);
	}
	if (!options->idle)
		return EXIT_SUCCESS;
	signals_hold(false);

	const bool opened = open_idle_sessions(client->engine, client->address, options->idle);

	signals_hold(true);
	return opened ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int check_reactor(const struct options *options)
{
	if (options->reactor && options->bidirectional)
		complain("--bidirectional cannot be combined with --reactor");
	else if (options->reactor && options->threads > options->workers)
		complain("each reactor needs a worker, but HAUL_OPTIONS or -o leaves only %u",
			 options->workers);
	else
		return EXIT_SUCCESS;
	return EXIT_USAGE;
}

static int measure_all(struct client *client)
{
	const struct options *options = client->options;
	struct target *service =
		options->bidirectional ? target_start(options, client->engine) : NULL;
	int status = options->bidirectional && !service ? EXIT_FAILURE : open_sessions(client);

	for (unsigned i = 0; !status && !client->signal && i < options->size_count; i++)
		if (!measure(client, options->sizes[i]))
			status = EXIT_FAILURE;
	if (service)
		target_stop(service);
	return status;
}

int client_run(struct options *options, const char *address)
{
	struct client client = { .options = options, .address = address };
	int status = side_open(options, NULL, &client.engine);

	if (status)
		return status;
	status = check_reactor(options);
	if (!status)
		status = plot_open(&client.plot, options) ? measure_all(&client) : EXIT_FAILURE;
	if (!plot_close(&client.plot, options))
		status = EXIT_FAILURE;
	haul_engine_close(client.engine);
	return client.signal ? EXIT_SIGNAL + client.signal : status;
}
