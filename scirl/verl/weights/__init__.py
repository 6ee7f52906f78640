"""A model's weights, read and written one tensor at a time, so that the export never holds the whole model."""
