"""A client of SandboxFusion's protocol (`client`), and our own server of it (`server`)."""
