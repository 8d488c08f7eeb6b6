"""By features, each party's network maps its columns into one shared space."""
