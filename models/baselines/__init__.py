"""The published models that serve as baselines for the default models."""
