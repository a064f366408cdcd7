"""Inference on exported models: `Detector`, its result type `Faces`, box operations and backends."""
