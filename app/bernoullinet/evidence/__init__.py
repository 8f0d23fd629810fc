"""Tests whether a chart predicts a label better than era, season, place and clock time do."""
