"""The one front end: from a model as it was trained to the part that runs at inference.

`find_subgraph` gives the endpoints and switches, `untrain` the inference graph, and `find_obstacles` what bars an
export. They raise only for a wrong option or a damaged file: what else to refuse is the caller's choice.
"""
