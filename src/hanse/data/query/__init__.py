"""A party's own SQL: what it does with each column, how those are typed, and running it."""
