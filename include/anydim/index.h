/// Gather and scatter along one axis: embeddings, index_select, index_copy, and appending to a KV cache.
///
/// Both move elements between an indexed tensor, "the table", whose positions along `axis` are chosen by `index`, and
/// "the dense side", which has one position for each index: a gather's out, or a scatter's x. The two have the same
/// rank. They have either the same dtype, which may be any and is copied bit for bit, or two of f32, f16 and bf16.
///
/// `index` is i32 or i64. A vector lies along `axis`, and so picks whole rows, as in torch.index_select. Otherwise it
/// has the rank of the dense side and broadcasts to it, as in numpy.take_along_axis: [B, 1, T, 1] gives each sequence
/// of a [B, H, L, D] cache its own positions.
///
/// An index is out of range if it is negative, or not less than the table's size along `axis`. A CPU then refuses the
/// call and writes nothing. A GPU's indices cannot be read beforehand: there, a gather gives zeros for such an index,
/// and a scatter skips it.
#ifndef ANYDIM_INDEX_H
#define ANYDIM_INDEX_H

#include "context.h"
#include "tensor.h"

/// out[i, j, k] = x[i, index[i, j, k], k], for axis 1.
typedef struct anydim_gather_args {
  size_t struct_size;
  anydim_tensor x; ///< The table. On every axis but `axis` it has the size of out, or 1 to broadcast.
  anydim_tensor index;
  anydim_tensor out;
  int64_t axis; ///< A negative axis counts from the end. The default is 0.
} anydim_gather_args;

#define ANYDIM_GATHER_ARGS_INIT ANYDIM_INIT_(anydim_gather_args, )

ANYDIM_API anydim_status anydim_gather(anydim_context *context, const anydim_gather_args *args);
ANYDIM_API anydim_status anydim_gather_query(const anydim_context *context, const anydim_gather_args *args,
                                             anydim_call_info *info);

/// out[i, index[i, j, k], k] = x[i, j, k], for axis 1. The rest of out keeps its values. Where indices repeat, the one
/// with the greatest j wins, on every device.
typedef struct anydim_scatter_args {
  size_t struct_size;
  anydim_tensor x;
  anydim_tensor index;
  anydim_tensor out; ///< The table. On every axis but `axis` it has the size of x.
  int64_t axis;      ///< A negative axis counts from the end. The default is 0.
} anydim_scatter_args;

#define ANYDIM_SCATTER_ARGS_INIT ANYDIM_INIT_(anydim_scatter_args, )

ANYDIM_API anydim_status anydim_scatter(anydim_context *context, const anydim_scatter_args *args);
ANYDIM_API anydim_status anydim_scatter_query(const anydim_context *context, const anydim_scatter_args *args,
                                              anydim_call_info *info);

#endif
