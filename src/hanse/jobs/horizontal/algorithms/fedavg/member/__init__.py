"""A member's side: its `handlers` answer requests, with each model checked as it is `received`."""
