/*
 * Promise 4: once an eviction has succeeded, no write from that dialler's handle takes effect,
 * in any of its sessions. See src/session/history.h.
 *
 * Two diallers write to one listener, which evicts a session of the first at any time. The second
 * must not be harmed. Lanes and INTROs are lost, sessions time out, and the listener restarts once.
 * The listener's history is taken to be large enough. The evicted session is one that its dialler
 * came up on: a handle that has had no INTRO yet names no session, and so has no kin.
 */
mtype = {
	REMEMBER, /* a session leaves a trace, unless its dialler closed it */
	KIN,      /* an eviction also ends the other sessions of the same handle */
	BAR,      /* the listener refuses a dialler that names an evicted session */
	RECHECK,  /* it does so in the same step that makes the new session kin */
	SETTLE,   /* an eviction waits until the lanes are destroyed */
	INSTANCE  /* a ticket opens nothing after a restart */
}
#define has(guard) (WITHOUT != guard)

#define SESSIONS 4
#define SUSPECT 0
#define BIT(session) (1 << session)

byte last;                 /* session. They count from 1, and this is also their wire id */
bool restarted, evicted;
byte kin[SESSIONS + 1];    /* for each, a set that includes itself */

/* Sets of sessions. */
byte open, traced, barred;
byte lanes;                /* the listener has its end of a lane */
byte on_wire;              /* a write is in the network */
byte suspects;             /* those on which the first dialler has come up */

#define is_barred(session) (has(BAR) && traced & barred & BIT(session))

/* session_accept() */
inline accept()
{
	last++;
	offered = last;
	open = open | BIT(last);
	traced = traced | BIT(last);
	kin[last] = BIT(last) | (has(KIN) && traced & BIT(wire_id) -> kin[wire_id] : 0);
	for (i : 1 .. SESSIONS) {
		kin[i] = (kin[last] & BIT(i) -> kin[last] : kin[i])
	}
	i = 0
}

active [2] proctype dialler()
{
	byte wire_id, offered, i;

end:	do
	:: is_barred(wire_id) -> break
	:: !is_barred(wire_id) && !(open & BIT(wire_id)) -> /* session_resume() finds none */
end_full:	atomic {
			last < SESSIONS;
			if
			:: is_barred(wire_id) && has(RECHECK) -> break
			:: else -> accept()
			fi;
			if
			:: wire_id = offered; suspects = suspects | (_pid == SUSPECT) << wire_id
			:: skip /* the listener's INTRO is lost */
			fi;
			offered = 0
		}
	:: d_step { /* it writes, over a new lane if need be */
		open & BIT(wire_id) ->
		lanes = lanes | BIT(wire_id);
		on_wire = on_wire | BIT(wire_id)
	}
	od;
	assert(_pid == SUSPECT)
}

active [SESSIONS] proctype listener()
{
	byte session = _pid - 1;

end:	do
	:: d_step { /* a write lands. Its ticket is from the first instance */
		on_wire & lanes & BIT(session) && !(restarted && has(INSTANCE)) ->
		assert(!(evicted && suspects & BIT(session)));
		on_wire = on_wire & ~BIT(session)
	}
	:: d_step { /* a lane is destroyed */
		lanes & BIT(session) ->
		lanes = lanes & ~BIT(session);
		on_wire = on_wire & ~BIT(session)
	}
	:: d_step { /* the session times out, or the listener has no memory to set it up */
		open & BIT(session) ->
		open = open & ~BIT(session);
		traced = (has(REMEMBER) -> traced : traced & ~BIT(session))
	}
	od
}

/* evict_op_check() */
active proctype evict()
{
	byte session, ended;

end:	atomic {
		select (session : 1 .. SESSIONS);
end_unused:	suspects & BIT(session) && !restarted;
		ended = (traced & BIT(session) -> kin[session] : 0);
		open = open & ~ended;
		barred = barred | ended;
		session = 0
	}
end_wait: d_step { !restarted && (!(lanes & ended) || !has(SETTLE)) -> evicted = true }
}

active proctype restart()
{
	d_step { restarted = true; open = 0; traced = 0; lanes = 0; on_wire = 0 }
}
