// What the lab and a worker say to each other: over a socket, a request and then a reply, each one line of JSON.
// Tensors never cross it. They lie in one file of shared memory, where a region is {"offset", "bytes"}.
//
//   open     Takes device, threads, isa, seed, and the implementation's variant, argument and function; or is_prober.
//            Gives peer: its version and settings.
//   prepare  Takes handle, title, workload, case, operands, headroom_bytes, and the regions inputs and outputs. Makes
//            the call once. Gives call_seconds, and what it knows of kernel, kernel_count, memory_bytes, isa, setup_ms,
//            registers and occupancy.
//   time     Takes handle. If `clears`, passes the outputs' poison, and the input that `changes`, on to any copies of
//            them. Makes at least warm_calls untimed calls, for at least warm_seconds. Then takes `samples` of
//            calls_per_sample calls each, after reading flush_bytes.
//            Gives call_seconds (of the untimed calls), times_ms, host_ms, and calls (in all).
//   repeat   Takes handle, and makes that many `calls` back to back.
//   fetch    Takes handle, and puts the latest call's outputs in their region.
//   release  Releases every prepared case.
//   ceiling  Takes dtype, read_bytes, written_bytes, flush_bytes and settles. Gives ceiling_tflops, ceiling_unit
//            and ceiling_gbs.
//            If either is null, why_not says why. Only C workers know this one.
//
// A `handle` is the number, below MOST_PREPARED_CASES, by which requests name one of the cases that a worker holds.
// Every reply has a "status", as records do, and unless that is "ok" a "reason".
#ifndef LAB_WORKERS_PROTOCOL_H
#define LAB_WORKERS_PROTOCOL_H

enum {
  CHANNEL_DESCRIPTOR = 3,
  MEMORY_DESCRIPTOR = 4,
  LIFELINE_DESCRIPTOR = 5,     // a worker only has to keep it open
  SAMPLES_FOR_A_HOST_TIME = 8, // on a GPU, where measuring the host's time takes an extra call
  MOST_PREPARED_CASES = 2,     // two sizes are ready at once while they are timed in pairs
};

// A record's status, as an index into RECORD_STATUSES.
typedef enum outcome {
  OUTCOME_OK,
  OUTCOME_WRONG,
  OUTCOME_FAILED,
  OUTCOME_UNSUPPORTED,
  OUTCOME_OUT_OF_MEMORY,
  OUTCOME_SKIPPED,
} outcome;

const char *outcome_name(outcome status);

// OUTCOME_FAILED for NULL or an unknown name.
outcome outcome_named(const char *name);

#endif
