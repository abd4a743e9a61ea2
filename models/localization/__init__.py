"""Stage 2: from proposals to findings with source and target masks."""
