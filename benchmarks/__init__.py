"""Measurements of speed and quality. Each command here rewrites its file in results/."""
