"""The lab's worker for PyTorch and for users' own kernels. lab/workers/protocol.h describes what it is asked.

The `anydim` command carries these files inside it, so they import nothing of the package around them.
"""
