"""Knobs, restrictions, spaces of configs and tile configurations."""
