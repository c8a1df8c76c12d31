"""Trying many settings, and ranking them."""
