"""The fitted encoder, which converts numbers, categories, timestamps and births to one feature matrix."""
