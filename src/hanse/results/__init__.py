"""How a run's results are worded and laid out, declared as data that `reporting` draws."""
