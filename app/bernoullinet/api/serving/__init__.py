"""Model serving: the registry of loaded models, request parsing, batching and responses."""
