"""Scaled dot-product attention. docs/attention.md says what it computes, and how it is checked."""
