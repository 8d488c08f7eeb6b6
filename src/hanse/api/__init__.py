"""What the commands do, for use from Python. The package `hanse` gives each public name."""
