// The worker's side of the protocol, for implementations written in C.
#ifndef LAB_WORKERS_SERVE_H
#define LAB_WORKERS_SERVE_H

// The hidden command `anydim worker`, which the lab starts itself as. Answers requests until the lab hangs up, and
// returns the exit status.
int serve_requests(void);

#endif
