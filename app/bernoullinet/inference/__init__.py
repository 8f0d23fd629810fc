"""A trained model, and the scoring and explanation of rows."""
