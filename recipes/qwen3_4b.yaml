# Qwen3-4B on one node of 8 GPUs.
defaults:
  - gpu
  - _self_

actor_rollout_ref:
  model:
    path: Qwen/Qwen3-4B-Instruct-2507
  rollout:
    tensor_model_parallel_size: 1
trainer:
  experiment_name: qwen3_4b
  n_gpus_per_node: 8
