"""Writes the healthy models with the real tools."""
