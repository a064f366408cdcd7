"""Model labels from a teacher: detection at three scales, and merging with the existing labels."""
