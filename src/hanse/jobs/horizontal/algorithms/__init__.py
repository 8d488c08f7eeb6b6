"""The algorithms of horizontal jobs. `registry` lists them."""
