"""Many runs from one command: grids and searches, on this machine or on a cluster."""
