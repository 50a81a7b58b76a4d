// The lab's handle on a worker process. The process starts at the first request, and again after it has died.
#ifndef LAB_WORKERS_WORKER_H
#define LAB_WORKERS_WORKER_H

#include "workers/cores.h"
#include "workers/protocol.h"

#include <jansson.h>
#include <stdbool.h>

typedef struct worker worker;

typedef struct worker_launch {
  json_t *argv, *environment; // arrays of strings, the latter "NAME=value"
  json_t *greeting;           // the "open" request
  int memory;                 // the descriptor of the shared memory
  const core_list *cores;     // that its threads are kept on while it is timed
  double timeout_seconds;
  bool is_wrapped; // under a profiler, whose output goes to our standard error and which takes a while to finish
  bool is_on_gpu;  // where one fault spoils every later call of the process
  worker **seat;   // NULL, or shared by the workers of an exclusive GPU, and points to the one that is running
} worker_launch;

// Takes over the JSON values.
worker *worker_create(worker_launch launch);

// Accepts NULL.
void worker_destroy(worker *self);

// Starts the process, unless that has been tried before, and leaves it paused. `*opened`, if asked for, is the reply to
// "open", which stays the worker's.
outcome worker_open(worker *self, const json_t **opened);

// Takes over `request`, and waits for the reply, which is valid until the next request. Unless the outcome is ok, the
// error message is the reason. A worker that hangs, or is at work when the run is interrupted, is killed.
outcome worker_ask(worker *self, json_t *request, const json_t **reply);

// The same for a request that is timed: on a CPU, each of the threads has a core to itself meanwhile. `*lost_share`, if
// asked for, is the share of the time for which one was kept from running, or NaN if that cannot be told.
outcome worker_ask_timed(worker *self, json_t *request, const json_t **reply, double *lost_share);

// Stops the process until the next request, since idle threads spin and would slow whatever is timed next. One
// under a profiler is left running.
void worker_pause(worker *self);

// Releases its prepared cases, if it is running, and pauses it.
void worker_release(worker *self);

// The start of what the process has printed, the first time that there is any; otherwise NULL.
const char *worker_first_output(worker *self);

#endif
