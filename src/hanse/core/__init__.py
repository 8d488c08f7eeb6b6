"""Every other package builds on these: errors, settings, stored files, seeds and workers."""
