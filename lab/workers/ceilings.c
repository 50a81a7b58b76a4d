// Measures the ceilings. Each is the best of a few short bursts: a disturbed burst can only be too slow.
#include "workers/ceilings.h"

#include "base/clock.h"
#include "base/memory.h"
#include "workloads/streams.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct scratch {
  char *data;
  size_t bytes;
  int sharing; // MAP_SHARED or MAP_PRIVATE
} scratch;

enum { OP_COUNT = STREAM_CHAIN + 1, SIZE_CLASSES = 64, ARRAY_ALIGNMENT = 256 };

struct prober {
  int threads;
  scratch arrays, flusher;
  stream_style styles[OP_COUNT][SIZE_CLASSES]; // by the power of two of the length; zeroed until first needed
};

prober *prober_create(int threads) {
  prober *self = allocate(1, sizeof *self);
  self->threads = threads;
  self->arrays.sharing = MAP_SHARED;   // as the tensors are, so that the pages are of their size
  self->flusher.sharing = MAP_PRIVATE; // which may have huge pages, and so covers the caches' sets evenly
  return self;
}

static void scratch_release(scratch *memory) {
  if (memory->data) munmap(memory->data, memory->bytes);
  *memory = (scratch){.sharing = memory->sharing};
}

void prober_destroy(prober *self) {
  if (!self) return;
  scratch_release(&self->arrays);
  scratch_release(&self->flusher);
  free(self);
}

static bool scratch_reserve(scratch *memory, size_t bytes) {
  if (bytes <= memory->bytes) return true;
  scratch_release(memory);
  bytes += bytes / 4; // so that a sweep of sizes does not start afresh at each
  void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, memory->sharing | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return false;
  if (memory->sharing == MAP_PRIVATE) madvise(data, bytes, MADV_HUGEPAGE);
  memset(data, 0x3f, bytes); // floats near 0.75: some CPUs move zeros faster than they move data
  *memory = (scratch){data, bytes, memory->sharing};
  return true;
}

// Lays the arrays of a pass of about `bytes` in all over the scratch memory.
static bool lay_out_pass(scratch *memory, stream_op op, double bytes, stream *pass) {
  const int inputs = stream_input_count(op);
  const int64_t count = 1 + (int64_t)(bytes / sizeof(float) / (inputs + (op != STREAM_READ)));
  const size_t array_bytes = ((size_t)count * sizeof(float) / ARRAY_ALIGNMENT + 1) * ARRAY_ALIGNMENT;
  const size_t out_bytes = op == STREAM_READ ? array_bytes / STREAM_ROW + ARRAY_ALIGNMENT : array_bytes;
  if (!scratch_reserve(memory, (size_t)inputs * array_bytes + out_bytes)) return false;
  *pass = (stream){.op = op, .dtype = ANYDIM_F32, .count = count, .out = memory->data + (size_t)inputs * array_bytes};
  for (int i = 0; i < inputs; i++) pass->inputs[i] = memory->data + (size_t)i * array_bytes;
  return true;
}

bool prober_flush(prober *self, size_t bytes) {
  stream pass;
  if (!lay_out_pass(&self->flusher, STREAM_READ, (double)bytes, &pass)) return false;
  stream_run(&pass, (stream_style){.threads = self->threads, .ways = 1});
  return true;
}

double prober_tflops(prober *self) {
  enum { BURSTS = 4 }; // the first also wakes the threads and the vector units
  double best = 0;
  for (int i = 0; i < BURSTS; i++) {
    const double start = clock_seconds(), operations = probe_multiply_adds(NULL, self->threads);
    best = fmax(best, operations / (clock_seconds() - start));
  }
  return best / 1e12;
}

// The pass whose share of writes is nearest: none, a quarter, a third, a half or all.
static stream_op nearest_op(double written_share) {
  if (written_share < 0.125) return STREAM_READ;
  if (written_share < 0.29) return STREAM_CHAIN;
  if (written_share < 0.42) return STREAM_TRIAD;
  return written_share < 0.75 ? STREAM_COPY : STREAM_WRITE;
}

static double cold_seconds(prober *self, const stream *pass, stream_style style, size_t flush_bytes) {
  if (!prober_flush(self, flush_bytes)) return NAN;
  const double start = clock_seconds();
  stream_run(pass, style);
  return clock_seconds() - start;
}

double prober_gbs(prober *self, double read_bytes, double written_bytes, size_t flush_bytes) {
  enum { LEAST_BURSTS = 3, MOST_BURSTS = 8 };
  const double bytes = read_bytes + written_bytes;
  stream pass;
  if (!lay_out_pass(&self->arrays, nearest_op(written_bytes / bytes), bytes, &pass)) return NAN;
  stream_style *style = &self->styles[pass.op][ilogb((double)pass.count)];
  if (!style->threads) *style = stream_fastest_style(&pass, self->threads);

  double least = NAN;
  const double deadline = clock_seconds() + 0.002;
  for (int i = 0; i < LEAST_BURSTS || (i < MOST_BURSTS && clock_seconds() < deadline); i++)
    least = fmin(least, flush_bytes ? cold_seconds(self, &pass, *style, flush_bytes) : stream_seconds(&pass, *style));
  return bytes / least / 1e9;
}
