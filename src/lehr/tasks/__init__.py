"""The model families, one folder each. They use only what a model of your own can use."""
