"""A package that is sent to the sandbox as text. It may import numpy and scipy, but not scirl."""
