"""Runs `scirl train` on several nodes: Slurm, Ray and a sandbox per node around the ordinary pipeline."""
