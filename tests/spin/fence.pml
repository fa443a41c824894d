/*
 * Promise 4: an abandoned write cannot take effect once a later op has started, or a fence op has
 * succeeded. See src/control/fence.h.
 *
 * Two workers of one engine each submit two ops to one target. An op has a lane of its own, and the
 * replay of a lost write counts as a later op. The control connection is lost once, and the target
 * restarts once. No worker may wait at the gate for ever.
 */
mtype = {
	GATE,       /* an op waits until the gate is open */
	CLOSE,      /* a lost lane closes the gate before it releases its writes */
	CANCEL,     /* a cancelled write keeps the gate closed until it ends */
	COUNT,      /* the gate opens only when every closing is undone */
	DESTROY,    /* the target destroys its end of the lane before it confirms */
	PER_ENGINE, /* a new session with the same engine has the same gate */
	RESEND      /* a new connection is sent every unconfirmed fence */
}
#define has(guard) (WITHOUT != guard)

#define LANES 4
#define BIT (1 << lane)

bit instance;       /* of the target */
byte gate[2];       /* remote_engine.fences, for each instance */
bit target[LANES];  /* the instance that each op is for */

/* Sets of lanes. */
byte running;       /* its write has been submitted, and has no result */
byte cancelled;
byte on_wire;       /* its write is in the network */
byte far_ends;      /* the target has its end */
byte fences;        /* unconfirmed */
byte asks, answers; /* on the control connection */
byte abandoned;     /* for the check: as far as the application knows */
byte forbidden;     /* for the check: its write may no longer land */

inline release_gate()
{
	gate[target[lane]] = (has(COUNT) && gate[target[lane]] -> gate[target[lane]] - 1 : 0)
}

#define may_pass (!gate[target[lane]] || !has(GATE))
#define is_stale (target[lane] != instance)

/* The two halves of worker_on_lane_lost(). */
inline close_gate()
{
	atomic { gate[target[lane]]++; fences = fences | BIT; asks = asks | BIT }
}

inline end_write()
{
	atomic {
		running = running & ~BIT;
		abandoned = abandoned | BIT;
		if
		:: cancelled & BIT && has(CANCEL) -> release_gate()
		:: else
		fi
	}
}

inline submit()
{
	earlier = abandoned; target[lane] = instance
}

inline write_op()
{
	atomic { submit(); running = running | BIT }
	if
	:: cancelled & BIT || is_stale -> end_write()
	:: may_pass ->
		atomic {
			forbidden = forbidden | earlier;
			on_wire = on_wire | BIT;
			far_ends = (is_stale -> far_ends : far_ends | BIT)
		}
		if
		:: !(on_wire & BIT) -> end_write()
		/* The lane is lost, or is retired after the stop time. */
		:: has(CLOSE) -> close_gate(); end_write()
		:: !has(CLOSE) -> end_write(); close_gate()
		fi
	fi
}

inline fence_op()
{
	atomic { submit() }
	if
	:: is_stale
	:: atomic { may_pass -> forbidden = forbidden | earlier }
	fi
}

active [2] proctype worker()
{
	byte lane = 2 * _pid, earlier;

	write_op();
	lane++;
	if
	:: write_op()
	:: fence_op()
	fi
}

/* What happens to one lane's op away from its worker. */
active [LANES] proctype elsewhere()
{
	byte lane = _pid - 2;

end:	do
	:: d_step { /* haul_cancel(), once */
		running & BIT && !cancelled ->
		cancelled = BIT;
		abandoned = abandoned | BIT;
		gate[target[lane]] = gate[target[lane]] + has(CANCEL)
	}
	:: d_step { /* the write lands */
		on_wire & far_ends & BIT ->
		assert(!(forbidden & BIT));
		on_wire = on_wire & ~BIT
	}
	:: d_step { /* control_lane_gone_there(), at the target */
		asks & BIT && !is_stale ->
		asks = asks & ~BIT;
		far_ends = (has(DESTROY) -> far_ends & ~BIT : far_ends);
		answers = answers | BIT
	}
	:: d_step { /* fence_confirm() */
		answers & fences & BIT ->
		answers = answers & ~BIT;
		fences = fences & ~BIT;
		release_gate()
	}
	od
}

active proctype reconnect()
{
	d_step {
		answers = 0;
		asks = (has(RESEND) -> fences : 0);
		gate[instance] = (has(PER_ENGINE) -> gate[instance] : 0)
	}
}

active proctype restart()
{
	d_step { instance = 1; far_ends = 0 }
}
