"""Each module here reads one format. `data.sources` chooses among them."""
