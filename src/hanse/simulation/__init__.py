"""What only a simulation does: dealing one data set out, dropouts, and Byzantine members."""
