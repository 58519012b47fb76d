"""The adapter for Kubernetes, in which a job is a pod. It calls the API server directly."""
