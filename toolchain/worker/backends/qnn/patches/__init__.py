"""Workarounds for faults in ExecuTorch's QNN backend, one a module."""
