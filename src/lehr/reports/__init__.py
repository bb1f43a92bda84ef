"""Comparing runs through their folders alone. Nothing here imports torch."""
