"""Secure two-party computation (MPC) by garbled circuits and oblivious transfer."""
