"""Finding services by their annotations in a Kubernetes cluster."""
