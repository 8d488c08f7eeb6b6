"""Kaplan-Meier curves by group on a grid of times, with a log-rank test."""
