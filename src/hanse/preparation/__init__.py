"""From a party's files to the rows, columns and categories that a job works on."""
