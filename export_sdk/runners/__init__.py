"""Ways to run a model: named arrays in, named arrays out."""
