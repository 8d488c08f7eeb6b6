"""What only a simulation does: dealing data out, dropouts and Byzantine members."""
