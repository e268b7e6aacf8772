"""Layouts as text, facts and pictures."""
