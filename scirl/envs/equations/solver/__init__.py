"""A search for the law with no language model. All but `policy` is sent to the sandbox, and may not import scirl."""
