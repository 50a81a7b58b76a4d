// Two implementations of anydim_parallel_for.
#include "support/pools.h"

#include <pthread.h>
#include <stdlib.h>

void run_backwards(void *user_data, int count, void (*work)(void *, int), void *work_data) {
  (void)user_data;
  for (int index = count - 1; index >= 0; index--) work(work_data, index);
}

typedef struct worker {
  pthread_t thread;
  void (*work)(void *work_data, int index);
  void *work_data;
  int index;
} worker;

static void *start_worker(void *data) {
  const worker *self = data;
  self->work(self->work_data, self->index);
  return NULL;
}

void run_on_new_threads(void *user_data, int count, void (*work)(void *, int), void *work_data) {
  (void)user_data;
  worker *workers = calloc((size_t)count, sizeof *workers);
  if (!workers) abort();
  for (int index = 0; index < count; index++) {
    workers[index] = (worker){.work = work, .work_data = work_data, .index = index};
    if (pthread_create(&workers[index].thread, NULL, start_worker, &workers[index]) != 0) abort();
  }
  for (int index = 0; index < count; index++) pthread_join(workers[index].thread, NULL);
  free(workers);
}
