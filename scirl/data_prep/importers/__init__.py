"""One module for each layout that other people's problems come in."""
