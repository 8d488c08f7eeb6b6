"""Protocols that use secure sums to learn something of joint counts, and no more.

`heavy_hitters` finds the common texts, by a `sketch`. `hidden_counts` says whether counts are
small, and `hidden_auc` gives the AUC of histograms that nobody sees.
"""
