"""Widgets. They hold no logic that a script could not call."""
