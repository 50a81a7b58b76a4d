// The stand-in's streams, events and graphs. Work runs only when something waits for it, and then no more of it than
// must, so that a missing wait shows.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "driver/driver.h"

// As on a card, a caller that gets this far ahead is held up.
enum { MAX_QUEUED = 1024 };

typedef struct {
  work *first, *last;
  int count;
} queue;

struct CUgraph_st {
  object object;
  queue nodes;
  bool is_relaxed, is_spoilt;
};

struct CUstream_st {
  object object;
  queue queued;
  bool follows_default;
  CUgraph capture;
};

struct CUevent_st {
  object object;
  bool has_timing, is_captured;
  uint64_t ticket; // Of its latest record, or 0.
  CUstream stream; // Until that has run.
  CUstream recorded_on;
  double time_ms;
};

static uint64_t tickets;
static _Thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// Each piece of work on the default stream runs at once, after all the streams that keep in order with it.
static struct CUstream_st default_stream;

static void append(queue *q, const work *item) {
  work *added = malloc(sizeof *added);
  if (!added) abort();
  *added = *item;
  added->next = NULL;
  added->ticket = ++tickets;
  *(q->first ? &q->last->next : &q->first) = added;
  q->last = added;
  q->count++;
}

static work *take_first(queue *q) {
  work *item = q->first;
  q->first = item->next;
  q->count--;
  return item;
}

static void run_until(CUstream stream, uint64_t ticket);

static void run(CUcontext context, work *item) {
  if (item->kind == WAIT) {
    run_until(item->wait.stream, item->wait.ticket);
  } else if (item->kind == RECORD && item->record->ticket == item->ticket) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    item->record->time_ms = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    item->record->stream = NULL;
  } else if (item->kind == COPY && !context_error(context)) {
    const size_t bytes = item->copy.bytes;
    memmove(copied_bytes(item->copy.to, bytes), copied_bytes(item->copy.from, bytes), bytes);
  } else if (item->kind == LAUNCH && !context_error(context)) {
    item->launch.arguments = item->arguments;
    const emu_fault fault = is_alive(FUNCTION, item->function)
                                ? emu_run(&item->launch)
                                : (emu_fault){EMU_ILLEGAL_INSTRUCTION, "a kernel was unloaded before it ran"};
    report_fault(context, &fault);
  }
}

static void run_until(CUstream stream, uint64_t ticket) {
  while (stream && stream->queued.first && stream->queued.first->ticket <= ticket) {
    work *item = take_first(&stream->queued);
    run(stream->object.context, item);
    free(item);
  }
}

void finish_all_work(void) {
  for (object *o = objects; o; o = o->next)
    if (o->kind == STREAM) run_until((CUstream)o, tickets);
}

static CUresult spoil_capture(CUstream stream, CUresult error, const char *what) {
  stream->capture->is_spoilt = true;
  return refuse(error, "%s while a stream is being captured", what);
}

CUresult check_no_capture(const char *function) {
  if (capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  for (object *o = objects; o; o = o->next) {
    CUstream stream = (CUstream)o;
    if (o->kind == STREAM && stream->capture && !stream->capture->is_relaxed)
      return spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, function);
  }
  return CUDA_SUCCESS;
}

static bool is_default(CUstream stream) { return !stream || stream == CU_STREAM_LEGACY; }

// Turns a handle into a stream that is about to be used.
static CUresult resolve(CUstream *stream) {
  if (!is_default(*stream)) return check_handle(STREAM, *stream);
  for (object *o = objects; o; o = o->next) {
    CUstream other = (CUstream)o;
    if (o->kind != STREAM || o->context != current_context() || !other->follows_default) continue;
    if (other->capture) return spoil_capture(other, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "using the default stream");
    run_until(other, tickets);
  }
  *stream = &default_stream;
  default_stream.object.context = current_context();
  return CUDA_SUCCESS;
}

static CUresult submit_resolved(CUstream stream, const work *item) {
  if (stream->capture && stream->capture->is_spoilt)
    return refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error spoilt the capture");
  if (stream->capture && item->kind == COPY && !(emu_is_global(item->copy.to) && emu_is_global(item->copy.from)))
    return spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a copy of the host's memory");
  append(stream->capture ? &stream->capture->nodes : &stream->queued, item);
  if (stream == &default_stream || stream->queued.count > MAX_QUEUED) run_until(stream, tickets);
  return CUDA_SUCCESS;
}

CUresult submit(CUstream stream, const work *item) {
  TRY(resolve(&stream));
  return submit_resolved(stream, item);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  *stream = create_object(STREAM, sizeof **stream);
  (*stream)->follows_default = !(flags & CU_STREAM_NON_BLOCKING);
  return CUDA_SUCCESS;
}

// Queued work may refer to a stream or an event, and so must be done before that goes.
static CUresult destroy(enum object_kind kind, void *handle) {
  ENTER(RELEASES);
  TRY(check_handle(kind, handle));
  if (kind == GRAPH) {
    for (queue *nodes = &((CUgraph)handle)->nodes; nodes->first;) free(take_first(nodes));
  } else {
    finish_all_work();
  }
  destroy_object(handle);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) { return destroy(STREAM, stream); }

static CUresult resolve_to_wait(CUstream *stream) {
  TRY(resolve(stream));
  if ((*stream)->capture) return spoil_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "waiting for it");
  return check_no_capture("waiting for a stream");
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  TRY(resolve_to_wait(&stream));
  run_until(stream, tickets);
  return context_error(current_context());
}

CUresult cuCtxSynchronize(void) {
  ENTER(RELEASES);
  for (object *o = objects; o; o = o->next)
    if (o->kind == STREAM && ((CUstream)o)->capture)
      return spoil_capture((CUstream)o, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "waiting for the whole context");
  finish_all_work();
  return context_error(current_context());
}

CUresult cuStreamQuery(CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  TRY(resolve_to_wait(&stream));
  return stream->queued.first ? refuse(CUDA_ERROR_NOT_READY, "work is queued") : CUDA_SUCCESS;
}

// Events.

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  *event = create_object(EVENT, sizeof **event);
  (*event)->has_timing = !(flags & CU_EVENT_DISABLE_TIMING);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) { return destroy(EVENT, event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_handle(EVENT, event));
  TRY(resolve(&stream));
  event->is_captured = stream->capture;
  if (stream->capture) return CUDA_SUCCESS;
  event->stream = event->recorded_on = stream;
  event->ticket = tickets + 1;
  return submit_resolved(stream, &(work){.kind = RECORD, .record = event});
}

static CUresult check_event(CUevent event) {
  TRY(check_handle(EVENT, event));
  return event->is_captured ? refuse(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture") : CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_event(event));
  TRY(resolve(&stream));
  if (flags) return refuse(CUDA_ERROR_INVALID_VALUE, "the stand-in has no flags for a wait");
  if (stream->capture) return spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "waiting for outside work");
  return submit_resolved(stream, &(work){.kind = WAIT, .wait = {event->stream, event->ticket}});
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_event(event));
  TRY(check_no_capture("waiting for an event"));
#ifdef EMU_HIP
  // ROCm 6 reads the stream here without asking whether it is alive.
  CUstream read = event->recorded_on;
  if (read && read != &default_stream && check_handle(STREAM, read) != CUDA_SUCCESS) abort();
#endif
  run_until(event->stream, event->ticket);
  return context_error(current_context());
}

#ifndef EMU_HIP
// From CUDA 12.8 the header renames this to a second version, which the drivers before that lack.
#undef cuEventElapsedTime
__attribute__((visibility("default"))) CUresult cuEventElapsedTime(float *elapsed_ms, CUevent start, CUevent end);
#endif

CUresult cuEventElapsedTime(float *elapsed_ms, CUevent start, CUevent end) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_event(start));
  TRY(check_event(end));
  if (!start->ticket || !end->ticket || !start->has_timing || !end->has_timing)
    return refuse(CUDA_ERROR_INVALID_HANDLE, "an event has no time");
  if (start->stream || end->stream) return refuse(CUDA_ERROR_NOT_READY, "an event has not been reached");
  *elapsed_ms = (float)(end->time_ms - start->time_ms);
  return CUDA_SUCCESS;
}

// Graphs, of one stream's work.

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  const CUstreamCaptureMode previous = capture_mode;
  capture_mode = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER(NEEDS_CONTEXT);
  if (is_default(stream)) return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
  TRY(check_handle(STREAM, stream));
  if (stream->capture) return refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
  stream->capture = create_object(GRAPH, sizeof *stream->capture);
  stream->capture->is_relaxed = mode == CU_STREAM_CAPTURE_MODE_RELAXED;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  ENTER(NEEDS_CONTEXT);
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (is_default(stream)) return CUDA_SUCCESS;
  TRY(check_handle(STREAM, stream));
  if (!stream->capture) return CUDA_SUCCESS;
  *status = stream->capture->is_spoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_handle(STREAM, stream));
  if (!stream->capture) return refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
  *graph = stream->capture;
  stream->capture = NULL;
  if (!(*graph)->is_spoilt) return CUDA_SUCCESS;
  while ((*graph)->nodes.first) free(take_first(&(*graph)->nodes));
  destroy_object(*graph);
  *graph = NULL;
  return refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an error spoilt the capture");
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_handle(GRAPH, graph));
  *count = (size_t)graph->nodes.count;
  return nodes ? refuse(CUDA_ERROR_INVALID_VALUE, "the stand-in only counts nodes") : CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_handle(GRAPH, graph));
  if (flags) return refuse(CUDA_ERROR_INVALID_VALUE, "the stand-in has no flags for a graph");
  CUgraph copy = create_object(GRAPH, sizeof *copy);
  for (const work *node = graph->nodes.first; node; node = node->next) append(&copy->nodes, node);
  *executable = (CUgraphExec)copy;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_handle(GRAPH, executable));
  for (const work *node = ((CUgraph)executable)->nodes.first; node; node = node->next) TRY(submit(stream, node));
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy(GRAPH, graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy(GRAPH, executable); }
