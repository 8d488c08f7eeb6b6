"""What every other package builds on: errors, settings, stored files, seeds and workers."""
