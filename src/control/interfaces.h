/*
 * The network interfaces that `tcp_interfaces` names. Each is described as a port, so that TCP
 * rails are paired, named and lost as RDMA rails are. On the control thread.
 */
#pragma once

struct control;

/* One that does not exist is down. Each later change is passed to `changed`. */
int interfaces_open(struct control *control, void (*changed)(struct control *control));
void interfaces_close(struct control *control);
