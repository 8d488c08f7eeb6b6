"""How good a horizontal model is: its ROC curve, calibration, thresholds and intervals.

An algorithm takes part through `coordinator.validate` and `member.Validator`. Cross-validation and
the parties that only test are played around it by `stages`.
"""
