"""minikv."""
