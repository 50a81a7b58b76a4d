// The workspace of a context.
#ifndef AD_API_CONTEXT_H
#define AD_API_CONTEXT_H

#include "backend.h"

/// Gives `bytes` of scratch memory, aligned to a cache line: the lent workspace, or else memory from the caller's
/// allocator, or else the context's own workspace, which grows if need be.
anydim_status ad_context_workspace(anydim_context *context, int64_t bytes, void **workspace);

/// Releases the workspace after a call, even one that failed, since that may have queued some of its work.
anydim_status ad_context_workspace_done(anydim_context *context, int64_t bytes);

/// How much a caller must lend for `bytes` of workspace, allowing for the worst alignment.
size_t ad_bytes_to_lend(int64_t bytes);

#endif
