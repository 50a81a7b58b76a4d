// Layer norm and RMS norm. With n the normalized row, and g = grad_out * weight:
//
//   out = n * weight + bias        grad_x = scale * (g - mean(g) - n * mean(g * n))
//
// Each row takes several passes. If it fits in one load, it stays in registers between them.
#include "gpu/kernels/crews.h"

// n = (x - center) * scale + offset. The center is a first estimate of the mean, and the offset holds the rest of it,
// which one f32 could not.
typedef struct {
  float center, scale, offset;
} moments;

DEVICE float normalized(float x, moments m) { return fmaf(x - m.center, m.scale, m.offset); }

DEVICE void load_vector(const holding *held, const ad_gpu_operand *vector, float absent, float x[ROW_THREAD_ELEMENTS]) {
  FOR_HELD(i) x[i] = absent;
  if (vector->data) load_held(held, vector, vector->data, x);
}

// Finds a row's mean and variance, in two passes for layer norm and one for RMS norm. Leaves the row's last load in x.
DEVICE moments measure(const ad_gpu_norm_args *args, crew_member self, float x[ROW_THREAD_ELEMENTS]) {
  const float width = (float)args->crews.shape.columns;
  float center = 0, sums[2] = {0, 0};
  const int first_pass = args->centered ? 0 : 1;
  NO_UNROLL for (int pass = first_pass; pass < 2; pass++) {
    center = sums[0] / width;
    sums[0] = sums[1] = 0;
    NO_UNROLL for (int64_t load = 0; load < args->crews.loads; load++) {
      const holding held = hold(self, load);
      if (pass == first_pass || args->crews.loads > 1) load_held(&held, &args->x, own_row(self, &args->x), x);
      float d[ROW_THREAD_ELEMENTS], squares = 0;
      FOR_HELD(i) d[i] = is_held(&held, i) ? x[i] - center : 0.0f;
      FOR_HELD(i) squares = fmaf(d[i], d[i], squares);
      sums[0] += sum_held(d);
      sums[1] += squares;
    }
    combine_over_crew(self, BY_SUM, sums, 2);
  }
  const float rest = args->centered ? sums[0] / width : 0.0f, variance = sums[1] / width - rest * rest;
  const float scale = 1.0f / sqrtf((variance < 0 ? 0.0f : variance) + args->epsilon);
  const moments m = {center, scale, -rest * scale};
  return m;
}

KERNEL(norm_forward, ad_gpu_norm_args, ROW_THREADS, 3) {
  const crew_member self = join_crew(&args.crews, block_index());
  float x[ROW_THREAD_ELEMENTS] = {0};
  const moments m = measure(&args, self, x);
  NO_UNROLL for (int64_t load = args.crews.loads - 1; load >= 0; load--) {
    const holding held = hold(self, load);
    if (load < args.crews.loads - 1) load_held(&held, &args.x, own_row(self, &args.x), x);
    float vector[ROW_THREAD_ELEMENTS];
    load_vector(&held, &args.weight, 1.0f, vector);
    FOR_HELD(i) x[i] = normalized(x[i], m) * vector[i];
    load_vector(&held, &args.bias, 0.0f, vector);
    FOR_HELD(i) x[i] += vector[i];
    store_held(&held, &args.out, own_row(self, &args.out), x);
  }
}

// A crew's partial gradients of weight and bias. If a row is one load, they stay in registers until the crew's last
// row. Otherwise they are read from the workspace and written back for each load.
typedef struct {
  float weight[ROW_THREAD_ELEMENTS], bias[ROW_THREAD_ELEMENTS];
  int64_t part, row; // The crew's first row, and its present one.
  bool fetches, stores;
} share;

DEVICE void add_to_part(const ad_gpu_operand *parts, const share *own, const holding *held, const float terms[],
                        float sums[]) {
  if (!parts->data) return;
  char *row = parts->data + own->part * parts->row_bytes[0];
  ad_gpu_operand floats = *parts;
  floats.dtype = ANYDIM_F32; // Now a constant.
  if (own->fetches) load_held(held, &floats, row, sums);
  FOR_HELD(i) sums[i] = terms[i] + (own->row == own->part ? 0.0f : sums[i]);
  if (own->stores) store_held(held, &floats, row, sums);
}

DEVICE void backward_row(const ad_gpu_norm_args *args, crew_member self, share *own) {
  const float width = (float)args->crews.shape.columns;
  float n[ROW_THREAD_ELEMENTS] = {0}, g[ROW_THREAD_ELEMENTS] = {0}, sums[2] = {0, 0};
  const moments m = measure(args, self, n);
  NO_UNROLL for (int pass = 0; pass < (args->out.data ? 2 : 1); pass++) {
    NO_UNROLL for (int64_t load = 0; load < args->crews.loads; load++) {
      const holding held = hold(self, load);
      float other[ROW_THREAD_ELEMENTS];
      if (pass == 0 || args->crews.loads > 1) {
        if (args->crews.loads > 1) load_held(&held, &args->x, own_row(self, &args->x), n);
        load_held(&held, &args->grad_out, own_row(self, &args->grad_out), g);
        FOR_HELD(i) n[i] = is_held(&held, i) ? normalized(n[i], m) : 0.0f;
        if (pass == 0) {
          add_to_part(&args->bias_parts, own, &held, g, own->bias);
          FOR_HELD(i) other[i] = g[i] * n[i];
          add_to_part(&args->weight_parts, own, &held, other, own->weight);
        }
        load_vector(&held, &args->weight, 1.0f, other);
        FOR_HELD(i) g[i] *= other[i];
      }
      if (pass == 0) {
        FOR_HELD(i) other[i] = g[i] * n[i];
        sums[0] += args->centered ? sum_held(g) : 0.0f;
        sums[1] += sum_held(other);
      } else {
        const float mean_g = sums[0] / width, mean_gn = sums[1] / width;
        FOR_HELD(i) other[i] = fmaf(n[i], -mean_gn, g[i] - mean_g) * m.scale;
        store_held(&held, &args->out, own_row(self, &args->out), other);
      }
    }
    if (pass == 0) combine_over_crew(self, BY_SUM, sums, 2);
  }
}

KERNEL(norm_backward, ad_gpu_norm_args, ROW_THREADS, 2) {
  crew_member self = join_crew(&args.crews, block_index());
  const int64_t block_rows = ROW_THREADS / (unsigned)args.crews.crew_size, grid_rows = block_rows * grid_blocks();
  share own = {{0}, {0}, self.row, self.row, false, false};
  NO_UNROLL for (int64_t first = block_index() * block_rows; first < args.crews.shape.rows; first += grid_rows) {
    own.row = self.row;
    own.fetches = args.crews.loads > 1 && self.row != own.part;
    own.stores = args.crews.loads > 1 || self.row + grid_rows >= args.crews.shape.rows;
    backward_row(&args, self, &own);
    self.row += grid_rows;
  }
}
