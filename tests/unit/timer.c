/* Timers expire in order, however they were set and stopped. */
#include "base/timer.h"
#include "unit.h"

#define TIMERS 500
#define STEPS 200000

static struct timers timers;
static struct timer all[TIMERS];
static uint64_t expected[TIMERS]; /* when each should expire, or NEVER */
static uint64_t now, last_expired;
static unsigned expirations;

static void check_expiry(struct timer *timer)
{
	require(!timer_is_running(timer));
	require(timer->when == expected[timer - all]);
	require(last_expired <= timer->when && timer->when <= now);
	last_expired = timer->when;
	expected[timer - all] = NEVER;
	expirations++;
}

static void set_up(void (*expire)(struct timer *timer))
{
	timers_init(&timers);
	for (size_t i = 0; i < TIMERS; i++) {
		timer_init(&all[i], expire);
		expected[i] = NEVER;
	}
}

static uint64_t earliest(void)
{
	uint64_t first = NEVER;

	for (size_t i = 0; i < TIMERS; i++)
		first = MIN(first, expected[i]);
	return first;
}

START_TEST(timers_expire_in_order_however_they_were_set)
{
	unsigned seed = 1;

	set_up(check_expiry);
	for (unsigned step = 0; step < STEPS; step++) {
		const unsigned i = (unsigned)rand_r(&seed) % TIMERS;
		const uint64_t soon = now + 1 + (unsigned)rand_r(&seed) % 2000;

		switch (rand_r(&seed) % 6) {
		case 0:
			timer_stop(&all[i]);
			expected[i] = NEVER;
			break;
		case 1:
			timer_set(&timers, &all[i], expected[i] = step % 16 ? soon : NEVER);
			break;
		case 2:
			timer_set_by(&timers, &all[i], soon);
			expected[i] = MIN(expected[i], soon);
			break;
		case 3:
			timers_expire(&timers, now += soon % 16);
			require(earliest() > now);
			break;
		default:
			timer_set(&timers, &all[i], expected[i] = now + 1000);
		}
		require(timers_next(&timers) == earliest());
	}
	require(expirations > STEPS / 20);
}
END_TEST

START_TEST(one_long_timeout_does_not_send_later_timers_to_the_heap)
{
	set_up(check_expiry);
	timer_set(&timers, &all[0], 1000000);
	for (size_t i = 1; i < TIMERS; i++)
		timer_set(&timers, &all[i], i);
	require(timer_of(timers.heap.next) == &all[0] && list_empty(&all[0].children));
}
END_TEST

static void restart_and_stop_the_next(struct timer *timer)
{
	expirations++;
	timer_set(&timers, timer, 0);
	timer_stop(timer + 1);
}

START_TEST(a_handler_may_restart_its_timer_and_stop_another_that_is_due)
{
	set_up(restart_and_stop_the_next);
	timer_set(&timers, &all[0], 1);
	timer_set(&timers, &all[1], 2);
	timers_expire(&timers, 2);
	ck_assert_uint_eq(expirations, 1);
	require(timers_next(&timers) == 0 && !timer_is_running(&all[1]));
}
END_TEST

void timer_tests(TCase *tests)
{
	tcase_add_test(tests, timers_expire_in_order_however_they_were_set);
	tcase_add_test(tests, one_long_timeout_does_not_send_later_timers_to_the_heap);
	tcase_add_test(tests, a_handler_may_restart_its_timer_and_stop_another_that_is_due);
}
