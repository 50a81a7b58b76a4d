// What the lab and a worker say to each other: over a socket, a request and then a reply, each one line of JSON.
// Tensors never cross it. They lie in one file of shared memory, where a region is {"offset", "bytes"}.
//
//   op       the request has                              the reply has
//   open     device, threads, isa, and the                peer (its version and settings)
//            implementation's variant, argument, function
//   prepare  slot, workload, case, operands, and the      kernel, kernel_count, memory_bytes, call_seconds
//            regions inputs and outputs                   (it has run the call once); from Python, isa
//   time     slot, samples, calls_per_sample, flush_bytes, times_ms and host_ms (a call's, in each sample),
//            and first, untimed, at least warm_calls      call_seconds (of the untimed calls), calls (in all)
//            calls that take at least warm_seconds
//   fetch    slot                                         (the latest call's outputs are in their region)
//   release                                               (every slot is empty)
//   ceiling  read_bytes, written_bytes, flush_bytes       ceiling_tflops, ceiling_gbs (only C workers)
//
// Every reply has a "status", as records do, and unless that is "ok" a "reason".
#ifndef LAB_WORKERS_PROTOCOL_H
#define LAB_WORKERS_PROTOCOL_H

enum {
  CHANNEL_DESCRIPTOR = 3,
  MEMORY_DESCRIPTOR = 4,
  LIFELINE_DESCRIPTOR = 5, // a worker only has to keep it open
  SLOT_COUNT = 2,          // two sizes are ready at once while they are timed in pairs
};

// A record's status.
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
