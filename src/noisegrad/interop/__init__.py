"""Adapters for other frameworks. They convert at the border, and each imports its framework when used."""
