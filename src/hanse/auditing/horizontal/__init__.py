"""The audits of horizontal jobs that train a model, with a `Case` for each family of models."""
