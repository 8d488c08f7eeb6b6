"""Cells that are not what they seem: codes among numbers, and numbers or dates among words."""
