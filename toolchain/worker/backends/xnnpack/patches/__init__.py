"""Workarounds for faults in ExecuTorch's XNNPACK backend, one a module."""
