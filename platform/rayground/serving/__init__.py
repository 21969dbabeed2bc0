"""The HTTP interface, on Ray Serve."""
