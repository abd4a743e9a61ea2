"""Training inputs: source photos, and shards of generated examples."""
