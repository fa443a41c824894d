/*
 * Promise 5: a write on a loan never lands in a later loan that has the same memory window. See
 * src/session/remote_engine.h and src/worker/grant/grant.c.
 *
 * Two workers of the holder each write to the loan at any time, while a third replies. Their lanes
 * may be lost, the call may time out, and the session may end because the holder restarts. The
 * later loan has the same key, as happens when its 8 bits have gone round.
 */
mtype = {
	PROMISE,     /* a reply frees the window only if it has FRAME_LOANS_ENDED */
	ASK,         /* after a time-out, the owner asks for the promise */
	REFUSE,      /* after the promise, a new op fails */
	USERS,       /* there is no promise while an op has a hold */
	HOLD_FIRST,  /* an op takes its hold before it looks for the promise */
	ANSWER_GATE, /* an answer waits for the fences of lost lanes */
	REPLY_GATE,  /* a reply looks at the gate after it has looked at the holds */
	SETTLE       /* the end of a session frees the window only once its lanes are destroyed */
}
#define has(guard) (WITHOUT != guard)

#define BIT (1 << _pid)

/* The holder. */
bool revoked;
byte users, gate;

/* Between the two. The sets have a bit for each writer's lane. */
bool replied, loans_ended, asked, promised;
byte on_wire, fences;

/* The owner. */
byte lanes = 3;
bool closed, reused;

active [2] proctype writer()
{
	bool stale;

	/* remote_engine_hold() */
	if
	:: has(HOLD_FIRST) -> users++; stale = revoked
	:: else -> stale = revoked; users++
	fi;
	if
	:: stale && has(REFUSE)
	:: else ->
end:		!gate;
		on_wire = on_wire | BIT;
		if
		:: !(on_wire & BIT)
		:: atomic { gate++; fences = fences | BIT } /* the lane is lost */
		fi
	fi;
	users--
}

active [2] proctype lane()
{
	byte self = 1 << (_pid - 2);

end:	do
	:: d_step { on_wire & lanes & self -> assert(!reused); on_wire = on_wire & ~self }
	:: d_step { fences & self -> lanes = lanes & ~self; fences = fences & ~self; gate-- }
	:: d_step { closed && lanes & self -> lanes = lanes & ~self } /* each on its own worker */
	od
}

/* remote_engine_revoked() */
inline revoke()
{
	revoked = true;
	idle = !users || !has(USERS)
}

/* outbox_write_frames(), and then outbox_number() */
active proctype reply()
{
	bool idle;

end:	!gate;
	revoke();
	loans_ended = idle && (!gate || !has(REPLY_GATE));
	replied = true
}

/* SERVICE_REVOKED. The owner asks again after each -EBUSY. */
active proctype service()
{
	bool idle;

end:	do
	:: asked && !idle -> revoke()
	:: idle -> break
	od;
	!gate || !has(ANSWER_GATE);
	promised = true
}

/* lend_close_one(), and what follows in grant.c. The window is unbound meanwhile. */
active proctype owner()
{
	if
	:: replied && (loans_ended || !has(PROMISE))
	:: !replied && !has(ASK)
	:: asked = true;
		promised || closed && (!lanes || !has(SETTLE))
	fi;
	reused = true
}

/* What the old holder has sent is still in the network. An eviction is the same to the owner. */
active proctype restart()
{
	closed = true
}
