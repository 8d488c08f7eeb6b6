"""Two-party computation by garbled circuits and oblivious transfer."""
