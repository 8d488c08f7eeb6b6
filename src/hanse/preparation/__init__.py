"""This package turns a party's files into the rows, columns and categories that a job works on."""
