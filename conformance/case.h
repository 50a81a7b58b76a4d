// What a table uses to build a case, call the library and judge the answer.
//
// A case makes its tensors on the host, points a copy of its arguments at the device with conf_to_device, lends the
// workspace, makes the call, and then calls conf_fetch and conf_expect_rows. The run owns all memory, and a failure
// leaves the case at once, so there are no error paths to write.
#ifndef CONFORMANCE_CASE_H
#define CONFORMANCE_CASE_H

#include <anydim/anydim.h>

#include "conformance/conformance.h"
#include "conformance/layout.h"
#include "reference/accuracy.h"
#include "reference/element.h"
#include "reference/random.h"

/// The part of a conf_table that describes an array of rows.
#define CONF_ROWS(array) .rows = (array), .row_bytes = sizeof(array)[0], .row_count = sizeof(array) / sizeof(array)[0]

anydim_context *conf_context(conf_run *run);

bool conf_on_gpu(const conf_run *run);

/// Whether this is a CPU that has a micro-kernel for the dtype besides the one on f32 vectors.
bool conf_has_own_microkernel(const conf_run *run, anydim_dtype dtype);

/// Whether that micro-kernel runs on a matrix unit, whose kernels' names end in MMA.
bool conf_has_matrix_unit(const conf_run *run, anydim_dtype dtype);

#define MMA "_mma"
#define WGMMA "_wgmma"

/// For a case that is drawn at random, or that sweeps sizes across several kernels.
#define CONF_ANY_KERNEL ""

/// Says which kernel a call is meant to reach, without the instruction set's suffix. A change to the planner then
/// cannot quietly leave a kernel untested. A GPU heeds only names that end in WGMMA.
void conf_expect_kernel(conf_run *run, const anydim_call_info *info, const char *kernel);

/// Leaves the case out, and does not return, if the device is an emulator. For the few largest cases.
void conf_skip_if_emulated(conf_run *run);

/// A GPU's multiprocessors, for a case that must fill them. An emulator with more than a few leaves the case out.
int64_t conf_wave(conf_run *run);

/// The case's own random numbers, seeded by its name.
ref_random *conf_random(conf_run *run);

/// Fails the case, and does not return.
__attribute__((format(printf, 2, 3))) _Noreturn void conf_fail(conf_run *run, const char *format, ...);

/// Sets the text that follows the reason of a failure: the shapes and options of a random case, say.
__attribute__((format(printf, 2, 3))) void conf_describe(conf_run *run, const char *format, ...);

/// Fails the case with the library's message unless `status` is ANYDIM_OK.
void conf_ok(conf_run *run, anydim_status status);

/// Zeroed host memory that lasts until the case ends.
void *conf_allocate(conf_run *run, size_t bytes);

/// Has `destroy(object)` called when the case ends, however it ends. The last deferred is the first destroyed.
void conf_defer(conf_run *run, void (*destroy)(void *object), void *object);

/// Lets go of all that the case has made so far, for a case that goes through many sizes.
void conf_release(conf_run *run);

/// A host tensor that the library may only read. Floats are standard normal, whatever the layout; booleans are true
/// three times in four, integers are 0, and the gaps between elements are NaN.
anydim_tensor conf_input(conf_run *run, const char *name, anydim_dtype dtype, conf_layout layout, int rank,
                         const int64_t *shape);

/// A host tensor of NaN that the library may write. To test an operation in place, ref_copy its input here.
anydim_tensor conf_output(conf_run *run, const char *name, anydim_dtype dtype, conf_layout layout, int rank,
                          const int64_t *shape);

/// The device's twin of a tensor made above, or of any view into one. The first call for a tensor uploads it, so set
/// its values before. A tensor that was left out stays so.
anydim_tensor conf_to_device(conf_run *run, anydim_tensor host);

/// Lends the context exactly `bytes` of NaN, as a query gave them.
void conf_lend_workspace(conf_run *run, size_t bytes);

/// Brings the outputs back into their host tensors. Fails if an input, or a gap between elements, has changed.
void conf_fetch(conf_run *run);

/// Computes one row of the right answer into `want`, and returns its squared terms (see ref_compare_row).
typedef double conf_oracle(const void *data, int64_t row, double *want);

/// Fails unless every row of the fetched tensor `got` is within `bound` of the oracle's.
void conf_expect_rows(conf_run *run, const char *name, const anydim_tensor *got, double bound, conf_oracle *oracle,
                      const void *data);

/// Fails unless two host tensors of one shape hold the same values to the bit, NaN apart.
void conf_expect_same(conf_run *run, const char *name, const anydim_tensor *got, const anydim_tensor *want);

/// False when conf_expect_rows will do nothing, so that a case need not prepare a costly oracle.
bool conf_uses_oracle(const conf_run *run);

#endif
