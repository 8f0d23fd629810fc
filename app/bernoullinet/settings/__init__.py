"""Every options model: reading, births, training, prediction and the server."""

# Whether pydantic parses each class's source for its fields' docstrings, which only help text and OpenAPI show. A
# command that shows neither sets it to False before it imports any settings or reports.
read_docstrings = True
