"""Composes a recipe, checks it, and runs its stages. verl, Ray and torch are only ever loaded in those stages."""
