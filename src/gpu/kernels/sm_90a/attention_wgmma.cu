// Forward attention on wgmma, by its dtype and the width of its products. These are the consumers: see
// attention_wgmma.h. Each has 64 of a job's rows, and does this for tile j of the keys:
//
//   in its turn    start scores = Q·K[j]ᵀ, and then sums += weights·V[j - 1]
//   then           wait for the scores, and turn them into the next weights
//                  wait for the sums, and rescale them
//
// The two take turns, as in FlashAttention-3's ping-pong, so one's products keep the tensor cores busy during the
// other's softmax.
#include "gpu/kernels/sm_90a/attention_producer.h"
#include "gpu/tile/warp_store.h"

// A consumer's sums, scores and weights take up to 176 registers.
enum { CONSUMER_REGISTERS = 208, PRODUCER_REGISTERS = 3 * AD_WGMMA_REGISTERS - 2 * CONSUMER_REGISTERS };

// Named barriers, one of each for each consumer.
enum { TURN_BARRIER = 1, QUERIES_BARRIER = TURN_BARRIER + AD_CONSUMERS };

DEVICE void await_turn(int consumer) { named_barrier_wait(TURN_BARRIER + consumer, 2 * AD_WARPGROUP_THREADS); }
DEVICE void pass_turn(int consumer) { named_barrier_arrive(TURN_BARRIER + 1 - consumer, 2 * AD_WARPGROUP_THREADS); }

// A consumer's view of a job.
typedef struct {
  const ad_gpu_attention *p;
  ad_attention_shape shape;
  pipeline *kv_tiles;
  char *stage;
  int consumer;
} consumer_state;

// Waits for K and for the consumer's turn, and starts Q·Kᵀ. Returns K's stage.
DEVICE int start_scores(const consumer_state *c, accumulator scores[]) {
  const int stage = consumer_wait(c->kv_tiles);
  const panel_operand q = {queries_in(c->stage, c->shape, c->consumer), true, 0};
  const panel_operand k = {kv_tile_in(c->kv_tiles, stage, c->shape), true, 0};
  await_turn(c->consumer);
  begin_products(scores, scores_across(c->shape));
  start_product(scores, scores_across(c->shape), q, k, c->shape.width, false);
  commit_products();
  return stage;
}

// Waits for V, and starts sums += weights·V. Returns V's stage.
DEVICE int start_sums(const consumer_state *c, accumulator sums[], operand_a weights[]) {
  const int stage = consumer_wait(c->kv_tiles);
  pin_operands(weights, scores_across(c->shape));
  begin_products(sums, sums_across(c->shape));
  start_product_from_registers(sums, sums_across(c->shape), weights, kv_tile_in(c->kv_tiles, stage, c->shape));
  commit_products();
  return stage;
}

DEVICE void weigh_tile(const consumer_state *c, int key, softmax_row rows[], accumulator scores[],
                       float corrections[]) {
  const warp_tile at = warp_tile_at(c->shape, false, table_in(c->stage, c->shape), key, false, NULL);
  find_logits(c->p, &at, scores, NULL);
  remove_keys(c->p, &at, scores);
  weigh_scores(c->shape, rows, scores, NULL, c->p->logit_scale, corrections);
}

DEVICE void rescale_sums(ad_attention_shape shape, accumulator sums[], const float corrections[]) {
  UNROLL for (int n = 0; n < sums_across(shape); n++) {
    FOR_LANE_ROWS (i) {
      FOR_LANE_COLUMNS (j) sums[n].at[i][j] *= corrections[i];
    }
  }
}

DEVICE void round_weights(ad_attention_shape shape, operand_a weights[], const accumulator scores[]) {
  UNROLL for (int n = 0; n < scores_across(shape); n++) weights[n] = operand_of(shape.dtype, &scores[n]);
}

// The main loop, for at least one key. weights·V lags one tile behind, so the first iteration has none, and the last
// one follows the loop.
DEVICE void attend_to_keys(const consumer_state *c, short_range keys, softmax_row rows[], accumulator sums[]) {
  const ad_attention_shape shape = c->shape;
  accumulator scores[MOST_SCORES];
  operand_a weights[MOST_SCORES];
  float corrections[MOST_DOWN * LANE_ROWS];
  NO_UNROLL for (int key = keys.first; key < keys.end; key += shape.inner_rows) {
    const int k_stage = start_scores(c, scores);
    int v_stage = 0;
    if (key > keys.first) {
      v_stage = start_sums(c, sums, weights);
      pass_turn(c->consumer);
      await_products(1, scores, scores_across(shape));
    } else {
      pass_turn(c->consumer);
      await_products(0, scores, scores_across(shape));
    }
    consumer_release(c->kv_tiles, k_stage);
    weigh_tile(c, key, rows, scores, corrections);
    await_products(0, sums, sums_across(shape));
    if (key > keys.first) consumer_release(c->kv_tiles, v_stage);
    rescale_sums(shape, sums, corrections);
    round_weights(shape, weights, scores);
  }

  const int last_v_stage = start_sums(c, sums, weights);
  await_products(0, sums, sums_across(shape));
  consumer_release(c->kv_tiles, last_v_stage);
}

DEVICE void store_rows(ad_attention_shape shape, const global_matrix *to, int row, accumulator sums[], char *scratch) {
  if (takes_whole_chunks(to, shape.dtype)) {
    store_warp_rows(to, shape.dtype, wide(row), 0, sums, sums_across(shape), scratch);
    return;
  }
  const shared_tile tile = piece_tile(scratch, sums_across(shape));
  NO_UNROLL for (int piece = 0; piece_column(tile, piece) < to->columns; piece++) {
    stage_next_piece(tile, sums, sums_across(shape));
    store_tile(to, wide(row + piece_row(piece)), piece_column(tile, piece), tile, PIECE_ROWS, opaque_team(warp_team()));
  }
}

DEVICE void consume_job(const ad_forward_task *task, ad_attention_shape shape, pipeline *kv_tiles, char *stage, job own,
                        int warp) {
  const consumer_state c = {&task->problem, shape, kv_tiles, stage, warp * FRAGMENT / AD_WARPGROUP_ROWS};
  softmax_row rows[MOST_DOWN * LANE_ROWS];
  accumulator sums[MOST_SUMS];
  FOR_LANE_ROWS (i) rows[i] = empty_row();
  clear_accumulators(sums, sums_across(shape));
  if (own.keys.first < own.keys.end) attend_to_keys(&c, own.keys, rows, sums);

  const block_info info = load_uniform_block_info(block_info_in(stage, shape));
  const global_matrix to = finish_sums(task, &info, own.part, shape, rows, sums);
  // The consumer's rows of Q become its warps' scratch, once all four are done with them.
  named_barrier_wait(QUERIES_BARRIER + c.consumer, AD_WARPGROUP_THREADS);
  char *scratch = queries_in(stage, shape, c.consumer).base + (warp & 3) * AD_WARP_SCRATCH_BYTES;
  store_rows(shape, &to, info.rows.first + warp * FRAGMENT, sums, scratch);
}

DEVICE void consume(const ad_forward_launch *launch, ad_attention_shape shape, attention_pipelines *pipelines,
                    int warp) {
  const bool goes_first = warp < AD_CONSUMER_WARPS / 2;
  if (!goes_first) pass_turn(1);
  for (;;) {
    const int stage = consumer_wait(&pipelines->jobs);
    const job own = load_job(job_in(stage_memory(&pipelines->jobs, stage), shape));
    if (warp_ballot(own.task == NO_MORE_JOBS)) break; // The vote shows ptxas that this exit is warp-uniform.
    pipelines->kv_tiles.next = uniform(pipelines->kv_tiles.next);
    pipelines->kv_tiles.phase = uniform(pipelines->kv_tiles.phase);
    consume_job(&launch->tasks[own.task], shape, &pipelines->kv_tiles, stage_memory(&pipelines->jobs, uniform(stage)),
                own, warp);
    warp_barrier();
    consumer_release(&pipelines->jobs, stage);
  }
  if (goes_first) await_turn(0); // Takes the last turn, so that no barrier is left with arrivals pending.
}

DEVICE void attend_on_wgmma(const ad_forward_launch *launch, anydim_dtype dtype, int width) {
  const ad_attention_shape shape = wgmma_prefill_shape(dtype, width);
  attention_pipelines pipelines = pipelines_of(shape);
  set_up_pipeline(&pipelines.jobs);
  set_up_pipeline(&pipelines.kv_tiles);
  block_barrier();
  const int warp = uniform(warp_index());
  if (warp >= AD_CONSUMER_WARPS) {
    shrink_registers(PRODUCER_REGISTERS);
    produce(launch, shape, &pipelines);
  } else {
    grow_registers(CONSUMER_REGISTERS);
    consume(launch, shape, &pipelines, warp);
  }
}

KERNEL(wgmma_prefill_f16_64, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_F16, 64); }
KERNEL(wgmma_prefill_f16_96, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_F16, 96); }
KERNEL(wgmma_prefill_f16_112, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_F16, 112); }
KERNEL(wgmma_prefill_f16_128, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_F16, 128); }
KERNEL(wgmma_prefill_f16_192, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_F16, 192); }
KERNEL(wgmma_prefill_f16_256, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_F16, 256); }
KERNEL(wgmma_prefill_bf16_64, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_BF16, 64); }
KERNEL(wgmma_prefill_bf16_96, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_BF16, 96); }
KERNEL(wgmma_prefill_bf16_112, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_BF16, 112); }
KERNEL(wgmma_prefill_bf16_128, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_BF16, 128); }
KERNEL(wgmma_prefill_bf16_192, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_BF16, 192); }
KERNEL(wgmma_prefill_bf16_256, ad_forward_launch, AD_WGMMA_THREADS, 1) { attend_on_wgmma(&args, ANYDIM_BF16, 256); }
