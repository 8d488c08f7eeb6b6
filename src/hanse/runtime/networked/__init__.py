"""The networked backend, which plays one party whose peers are on other machines."""
