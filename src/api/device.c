// Memory, copies and timing on a context's device.
#include <stdlib.h>

#include "backend.h"
#include "base/status.h"

anydim_status anydim_allocate(anydim_context *context, size_t bytes, void **data) {
  if (!data) return fail(ANYDIM_INVALID, "allocate: data is NULL");
  *data = NULL;
  if (!context) return fail(ANYDIM_INVALID, "allocate: context is NULL");
  return bytes ? context->backend->allocate(context, bytes, data) : ANYDIM_OK;
}

void anydim_free(anydim_context *context, void *data) {
  if (context && data) context->backend->free(context, data);
}

anydim_status anydim_copy(anydim_context *context, void *to, const void *from, size_t bytes) {
  if (!context) return fail(ANYDIM_INVALID, "copy: context is NULL");
  if (bytes == 0) return ANYDIM_OK;
  if (!to || !from) return fail(ANYDIM_INVALID, "copy: %s is NULL, with %zu bytes to copy", to ? "from" : "to", bytes);
  return context->backend->copy(context, to, from, bytes);
}

anydim_status anydim_synchronize(anydim_context *context) {
  if (!context) return fail(ANYDIM_INVALID, "synchronize: context is NULL");
  return context->backend->synchronize(context);
}

anydim_status anydim_event_create(anydim_context *context, anydim_event **event) {
  if (!event) return fail(ANYDIM_INVALID, "event_create: event is NULL");
  *event = NULL;
  if (!context) return fail(ANYDIM_INVALID, "event_create: context is NULL");
  *event = calloc(1, sizeof **event);
  if (!*event) return fail(ANYDIM_OUT_OF_MEMORY, "event_create: no memory for an event");
  (*event)->context = context;
  return ANYDIM_OK;
}

void anydim_event_destroy(anydim_event *event) {
  if (event && event->handle) event->context->backend->destroy_event(event);
  free(event);
}

anydim_status anydim_event_record(anydim_event *event) {
  if (!event) return fail(ANYDIM_INVALID, "event_record: event is NULL");
  TRY(event->context->backend->record_event(event));
  event->recorded = true;
  return ANYDIM_OK;
}

anydim_status anydim_event_elapsed(const anydim_event *start, const anydim_event *end, int64_t *elapsed_ns) {
  if (!start || !end) return fail(ANYDIM_INVALID, "event_elapsed: %s is NULL", start ? "end" : "start");
  if (!elapsed_ns) return fail(ANYDIM_INVALID, "event_elapsed: elapsed_ns is NULL");
  if (!start->recorded || !end->recorded)
    return fail(ANYDIM_INVALID, "event_elapsed: %s has not been recorded", start->recorded ? "end" : "start");
  if (start->context != end->context)
    return fail(ANYDIM_INVALID, "event_elapsed: start and end have different contexts");
  return start->context->backend->elapsed(start, end, elapsed_ns);
}
