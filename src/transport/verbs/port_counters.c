/* Reads a port's counters from sysfs, where each driver has its own names for them. Any thread. */
#include "transport/verbs/port_counters.h"

#include <glob.h>

#include "base/units.h"
#include "transport/verbs/adapter.h"

/* Of InfiniBand's standard counters, each of which costs a command, only one is about delays. */
#define COUNTER_FILES "{hw_counters/*,counters/port_xmit_wait}"

static const char *port_counter_kind(const char *name)
{
	/* Each has the names of rxe, mlx5, bnxt_re and irdma, in that order. */
	static const struct {
		const char *kind, *names;
	} kinds[] = {
		{ "resends", "completer_retry_err|duplicate_request|"
			     "local_ack_timeout_err|roce_adp_retrans|"
			     "to_retransmits|dup_req|"
			     "RetransSegs|tcpRetransSegs" },
		{ "out_of_sequence", "out_of_seq_request|rcvd_seq_err|"
				     "out_of_sequence|packet_seq_err|implied_nak_seq_err|"
				     "oos_drop_count|res_oos_drop_count|seq_err_naks_rcvd" },
		{ "rnr", "rcvd_rnr_err|send_rnr_err|retry_rnr_exceeded_err|"
			 "rnr_nak_retry_err|out_of_buffer|req_rnr_retries_exceeded|"
			 "rnr_naks_rcvd|rx_out_of_buffer" },
		{ "congestion",
		  "np_cnp_sent|np_ecn_marked_roce_packets|rp_cnp_handled|rp_cnp_ignored|"
		  "port_xmit_wait|"
		  "rx_cnp_pkts|tx_cnp_pkts|rx_ecn_marked_pkts|"
		  "cnpSent|cnpHandled|cnpIgnored|RxECNMrkd" },
	};

	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		if (span_choice((struct span){ name, strlen(name) }, kinds[i].names) >= 0)
			return kinds[i].kind;
	return "other";
}

static int port_counter_read(const glob_t *files, unsigned index, struct haul_port_counter *reading)
{
	char line[SYSFS_LINE_MAX];

	for (size_t i = 0, left = index; i < files->gl_pathc; i++) {
		const char *path = files->gl_pathv[i];
		const char *name = strrchr(path, '/') + 1;

		if (!strcmp(name, "lifespan") || left--) /* that one is a setting */
			continue;
		if (!sysfs_read(line, "%s", path))
			return fail(-EIO, "cannot read %s", path);
		text_format(reading->name, sizeof(reading->name), "%s", name);
		text_format(reading->kind, sizeof(reading->kind), "%s", port_counter_kind(name));
		reading->value = strtoull(line, NULL, 10);
		return 0;
	}
	return fail(-ENOENT, "the port has no counter with index %u", index);
}

int verbs_counter(struct transport *transport, unsigned port, unsigned index,
		  struct haul_port_counter *reading)
{
	struct verbs *verbs = verbs_of(transport);
	char pattern[PATH_MAX];
	glob_t files = { 0 };

	pthread_mutex_lock(&verbs->lock);
	const struct adapter *adapter = ports_find_listed(verbs, &port);

	pthread_mutex_unlock(&verbs->lock);
	if (!adapter)
		return -ENOENT;
	text_format(pattern, sizeof(pattern), "%s/ports/%u/" COUNTER_FILES, adapter->sysfs,
		    port + 1);
	const int error = glob(pattern, GLOB_BRACE, NULL, &files) == GLOB_NOSPACE
				  ? fail(-ENOMEM, "out of memory for a list of counters")
				  : port_counter_read(&files, index, reading);

	globfree(&files);
	return error;
}
