"""Other projects' names and signatures, as thin adapters over minikv.

These take raw index tensors, so each call checks them on the host and waits for the device. To
launch without waiting, build a `minikv.kernels.Batch` once and call `minikv.kernels` directly.
"""

__all__: list[str] = []
