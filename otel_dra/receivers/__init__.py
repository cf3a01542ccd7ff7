"""Receivers read subjects, and know nothing of pods."""
