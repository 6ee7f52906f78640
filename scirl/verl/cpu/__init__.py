"""verl on a CPU: a platform, its FSDP2 engine, and a rollout server on transformers. Keep this free of imports."""
