"""The one front end: from a model as it was trained to the part that runs at inference."""
