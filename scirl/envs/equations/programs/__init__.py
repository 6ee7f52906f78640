"""Programs that are sent to the sandbox as text. They may import numpy and scipy, but not scirl."""
