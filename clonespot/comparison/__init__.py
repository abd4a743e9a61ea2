"""Replay stored jobs with candidate models or a candidate threshold, without changing them."""
