"""The commands of a standing federation."""
