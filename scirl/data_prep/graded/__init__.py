"""Generated equation problems of graded difficulty: a system's textbook terms, plus some that no textbook has."""
