"""Private set intersection (PSI), by which parties match their ids."""
