"""Evaluation of saved models on new labelled rows."""
