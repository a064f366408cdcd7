"""Preparation of a decoded frame for inference."""
