"""Measures schedules on a device, and writes tuning tables."""
