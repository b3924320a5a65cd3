"""Benchmarks of the kernels beside their peers. Run them with `minikv bench`."""

__all__: list[str] = []
