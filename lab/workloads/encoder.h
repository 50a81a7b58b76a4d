// The encoder stack of PyTorch's nn.TransformerEncoder: post-norm, ReLU, no dropout. A layer computes
//
//   y = norm1(x + attention(x·Winᵀ + bin)·Woutᵀ + bout)
//   z = norm2(y + relu(y·W1ᵀ + b1)·W2ᵀ + b2)
#ifndef LAB_WORKLOADS_ENCODER_H
#define LAB_WORKLOADS_ENCODER_H

#include "workloads/program.h"

// A layer's six pairs of a weight and a bias. A linear map's weight is [outputs, inputs].
typedef enum encoder_part { IN_PROJ, OUT_PROJ, LINEAR1, LINEAR2, NORM1, NORM2, ENCODER_PARTS } encoder_part;

typedef struct affine {
  anydim_tensor weight, bias;
} affine;

typedef struct encoder_layer {
  affine parts[ENCODER_PARTS];
  affine gradients[ENCODER_PARTS]; // written by the backward pass
  anydim_tensor hidden;            // optional, [tokens, ffn]: gets the ReLU's output, untimed, in the backward pass
} encoder_layer;

// Activations are [tokens, d_model], with the tokens of one sequence together.
typedef struct encoder {
  int64_t batch, seq, heads, layer_count;
  encoder_layer *layers;
  anydim_tensor x;
  anydim_tensor out;              // for the forward pass alone
  anydim_tensor grad_out, grad_x; // or for the backward pass
  anydim_dtype product_dtype;     // what products and attention take; the residual stream stays in x's
} encoder;

// Adds the forward pass, keeping nothing; or the backward pass, after an untimed forward one. Unless `fuses`, each
// bias, ReLU and residual is a kernel of its own, and attention is naive.
void program_encoder(program *calls, const encoder *model, bool fuses);

// The same in float64. Each tensor that the pass writes has its answer stored, in row-major order, in the zeros that
// `answer_for` gives. The backward pass takes its ReLU masks from `hidden`, since one flipped sign would swamp every
// rounding error.
typedef double *answer_place(void *user_data, const anydim_tensor *output);
void encoder_reference(const encoder *model, answer_place *answer_for, void *user_data);

#endif
