// An element-wise region on integers. These make positions and masks, which are small, so a thread takes one element.
#include "gpu/kernels/vecs.h"
#include "gpu/region.h"
#include "problems/exact.h"

KERNEL(region_exact, ad_gpu_region_args, REGION_THREADS, 3) {
  const ad_gpu_shape *shape = &args.formula.shape;
  const ad_program *program = &args.formula.program;
  const thread_coord own = find_thread_coord(REGION_THREADS, shape->columns);
  if (own.row >= shape->rows) return;

  int64_t slots[AD_SLOT_COUNT], x = 0; // Indexed at run time, so in local memory.
  NO_UNROLL for (int k = 0; k < program->input_count; k++) {
    const ad_gpu_operand *input = &args.formula.inputs[k];
    slots[k] = global_load_integer(input->dtype, element_address(shape, input, own));
  }
  NO_UNROLL for (int k = 0; k < program->constant_count; k++) {
    slots[AD_FIRST_CONSTANT + k] = (int)program->constants[k];
  }
  NO_UNROLL for (int next = 0; next < program->instruction_count - 1; next++) {
    const ad_instruction instruction = program->instructions[next];
    if (instruction.opcode == AD_OP_KEEP)
      slots[instruction.a] = x;
    else
      x = operate_exactly(instruction.opcode, x, slots[instruction.a], slots[instruction.b]);
  }
  global_store_integer(args.out.dtype, element_address(shape, &args.out, own), x);
}
