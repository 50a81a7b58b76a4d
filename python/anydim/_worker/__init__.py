"""The lab's worker process for PyTorch and for users' Python kernels. lab/workers/protocol.h describes its requests.

These files are embedded in the `anydim` command, so they import nothing from the package around them.
"""
