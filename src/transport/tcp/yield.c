/* Sizes a lane's window from its socket's rate and round trip. On the lane's worker. */
#include "transport/tcp/yield.h"

#include <linux/tcp.h>
#include <netinet/in.h>

#include "base/clock.h"

#define WINDOW_MIN (64 * KIB) /* so that it is never starved */
#define QUEUE_TIME (500 * MICROSECOND)
#define INTERVAL_MIN (2 * MILLISECOND)

uint64_t yield_window(struct yield *yield, int socket, uint64_t now)
{
	if (now < yield->next)
		return yield->window;
	struct tcp_info info = { 0 };
	socklen_t size = sizeof(info);

	(void)getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
	const uint64_t round_trip = MIN(info.tcpi_min_rtt * MICROSECOND, SECOND);
	const uint64_t moved = info.tcpi_bytes_acked + info.tcpi_bytes_received;
	const double rate = (double)(moved - yield->moved) / (double)(now - yield->measured);
	/* The extra quarter lets it grow on a long path too. */
	const uint64_t time = round_trip + round_trip / 4 + QUEUE_TIME;

	yield->window = MAX((uint64_t)(rate * (double)time), WINDOW_MIN);
	yield->measured = now;
	yield->moved = moved;
	yield->next = now + MAX(2 * round_trip, INTERVAL_MIN);
	return yield->window;
}
