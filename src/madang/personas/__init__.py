"""A persona's documents, and the commands that add and check personas."""
